"""LIBSVM's text: on each line some leading numbers, then `index:value` pairs that ascend.

A `qid:` before the pairs, which groups rows for ranking, is skipped.
Column j of a parsed matrix is index j, so column 0 is usually empty.
"""

import codecs
import itertools
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from scipy import sparse

from dualfit.files.sources import PathLike, opened
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.jit import integer, strict_jit, strict_leaf

LARGEST_INDEX = 2**31 - 2
LONGEST_LINE = 2**28
BLOCK_BYTES = 2**22
EXACT_DIGITS = 2**53  # a smaller integer times an exact power of ten is rounded just once
_POWERS = np.array([float(10**k) for k in range(23)])
_TAB, _LINE_FEED, _RETURN, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E = (
    b"\t\n\r #+-.0:e"
)
_Q, _I, _D = b"qid"
_NOT_NUMBER, _NOT_PAIR, _BAD_VALUE, _TOO_LARGE, _DISORDER, _TOO_FEW = range(1, 7)
_CAUSES = {
    _NOT_NUMBER: "the line must start with a finite number, not {!r}",
    _NOT_PAIR: "{!r} is not of the form index:value",
    _BAD_VALUE: "the value in {!r} is not a finite number",
    _TOO_LARGE: f"the index in {{!r}} is beyond the limit of {LARGEST_INDEX:,}",
    _DISORDER: "indices must ascend, but that of {!r} does not",
    _TOO_FEW: "the line has too few coefficients",
}


class Lines(NamedTuple):
    leading: Array  # a row for each line; in a data file, its one column is the label
    X: Matrix
    numbers: Array  # of the lines in the file


@strict_leaf
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@strict_leaf
def _ends_word(byte: int) -> bool:
    is_blank = (byte == _SPACE) | (byte == _TAB)
    return is_blank | (byte == _LINE_FEED) | (byte == _RETURN) | (byte == _HASH)


@strict_leaf
def _number(text: Array, at: int) -> tuple[float, int]:
    """The value, or NaN if it has too many digits to be exact here, and its end, or −1."""
    sign = -1.0 if text[at] == _MINUS else 1.0
    at += (text[at] == _MINUS) | (text[at] == _PLUS)
    digits = mantissa = exponent = 0
    in_fraction = False
    while _is_digit(text[at]) or (text[at] == _POINT and not in_fraction):
        if text[at] == _POINT:
            in_fraction = True
        else:
            mantissa = min(10 * mantissa + integer(text[at]) - _ZERO, EXACT_DIGITS)
            digits, exponent = digits + 1, exponent - in_fraction
        at += 1
    if digits and text[at] | 32 == _E:
        direction, power = -1 if text[at + 1] == _MINUS else 1, 0
        at += 1 + ((text[at + 1] == _MINUS) | (text[at + 1] == _PLUS))
        digits = 1 if _is_digit(text[at]) else 0
        while _is_digit(text[at]):
            power, at = min(10 * power + integer(text[at]) - _ZERO, EXACT_DIGITS), at + 1
        exponent += direction * power
    if not (digits and _ends_word(text[at])):
        return 0.0, -1
    if mantissa == EXACT_DIGITS or abs(exponent) >= len(_POWERS):
        return np.nan, at
    size = mantissa * _POWERS[exponent] if exponent > 0 else mantissa / _POWERS[-exponent]
    return sign * size, at


@strict_leaf
def _end_of_qid(text: Array, at: int) -> int:
    """The end of a word such as qid:7 that starts here, or −1."""
    if not (text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D):
        return -1
    return _number(text, at + 4)[1] if text[at + 3] == _COLON else -1


@strict_jit
def _scan(
    text: Array, leading: int, values: Array, words: Array, rows: Array
) -> tuple[int, int, int, int, int]:
    """Give each number its `values` entry, and its index (−1 if leading), start and end in `words`.

    Give each of the `rows` its line and its first word. Return a fault's code or 0, its position,
    and the counts of lines, rows and words. The text must end with a line feed.
    """
    at = line = row = count = first = 0
    previous = -1
    while at < len(text):
        byte, start = text[at], at
        if byte == _LINE_FEED or (byte == _RETURN and text[at + 1] != _LINE_FEED):
            if 0 < count - first < leading:
                return _TOO_FEW, at, line, row, count
            if count > first:
                rows[0, row], rows[1, row] = line, first
                row += 1
            at, line, first, previous = at + 1, line + 1, count, -1
        elif byte == _HASH:
            while text[at] != _LINE_FEED and text[at] != _RETURN:
                at += 1
        elif _ends_word(byte):
            at += 1
        elif count - first == leading and _end_of_qid(text, at) >= 0:
            at = _end_of_qid(text, at)
        else:
            index = -1
            if count - first >= leading:
                index = 0
                while _is_digit(text[at]):
                    index, at = min(10 * index + integer(text[at]) - _ZERO, 2**40), at + 1
                if at == start or text[at] != _COLON:
                    return _NOT_PAIR, start, line, row, count
                if not previous < index <= LARGEST_INDEX:
                    return _TOO_LARGE if previous < index else _DISORDER, start, line, row, count
                at, previous = at + 1, index
            values[count], end = _number(text, at)
            if end < 0:
                return _NOT_NUMBER if index < 0 else _BAD_VALUE, start, line, row, count
            words[0, count], words[1, count], words[2, count] = index, at, end
            at, count = end, count + 1
    return 0, at, line, row, count


def _parse(text: bytes, leading: int, first_line: int, name: PathLike) -> tuple[Lines, int]:
    most = len(text) // 2 + 1
    values, words, rows = (
        np.empty(most),
        np.empty((3, most), np.int32),
        np.empty((2, most), np.int32),
    )
    fault, at, lines, n, count = _scan(np.frombuffer(text, np.uint8), leading, values, words, rows)
    values, (indices, starts, ends) = values[:count], words[:, :count]
    if not fault:
        long = np.isnan(values).nonzero()[0]
        spans = map(slice, starts[long].tolist(), ends[long].tolist())
        values[long] = list(map(float, map(text.__getitem__, spans)))
        if np.isinf(values).any():
            word = np.isinf(values).argmax()
            fault, at, lines = _BAD_VALUE, starts[word], rows[0, (rows[1, :n] <= word).sum() - 1]
    if fault and b"\0" in text[at : at + 40]:
        raise ValueError(f"{name}, line {first_line + lines}: it is not text in ASCII or UTF-8.")
    if fault:
        shown = b"".join(text[at : at + 40].split()[:1]).decode(errors="replace")
        raise ValueError(f"{name}, line {first_line + lines}: {_CAUSES[fault].format(shown)}.")
    is_pair = indices >= 0
    edges = np.append(rows[1, :n], count) - leading * np.arange(n + 1)
    shape = (n, int(indices.max(initial=0)) + 1)
    X = sparse.csr_array((values[is_pair], indices[is_pair], edges.astype(np.int32)), shape)
    return Lines(
        values[~is_pair].reshape(n, leading), X, first_line + rows[0, :n].astype(int)
    ), lines


def blocks(
    file: IO[bytes], name: PathLike, leading: int = 1, line: int = 1, must_end_line: bool = False
) -> Iterator[Lines]:
    """The rest of the `file`, which is at that `line`, some megabytes at a time."""
    while text := file.read(BLOCK_BYTES):
        text = text.removeprefix(codecs.BOM_UTF8) + file.readline(LONGEST_LINE)
        if len(text) >= LONGEST_LINE:
            raise ValueError(f"{name}: a line is longer than the limit of {LONGEST_LINE:,} bytes.")
        if must_end_line and not text.rstrip(b" ").endswith(b"\n"):
            raise ValueError(
                f"{name}: the last line has no line end, so the file may be cut short."
            )
        block, count = _parse(text if text.endswith(b"\n") else text + b"\n", leading, line, name)
        line += count
        if len(block.numbers):
            yield block


def joined(parts: Iterator[Lines], leading: int = 1) -> Lines:
    kept, size = [Lines(np.empty((0, leading)), sparse.csr_array((0, 1)), np.empty(0, int))], 0
    for part in parts:
        kept.append(part)
        size += 12 * part.X.nnz + part.leading.nbytes
        memory.require(size, "Joining the rows read so far", "Use fewer rows.")
    heads, matrices, numbers = zip(*kept, strict=True)
    width = max(X.shape[1] for X in matrices)
    for X in matrices:
        X.resize((X.shape[0], width))
    return Lines(np.concatenate(heads), sparse.vstack(matrices, "csr"), np.concatenate(numbers))


def read(path: PathLike) -> Lines:
    with opened(path) as file:
        lines = joined(blocks(file, path))
    if not len(lines.numbers):
        raise ValueError(f"{path}: the file has no rows.")
    return lines


def number_text(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value) + 0.0).removesuffix(".0")


def _texts(values: Array) -> list[str]:
    distinct, which = np.unique(values, return_inverse=True)
    return np.array(list(map(number_text, distinct.tolist())), object)[which].tolist()


def write(file: IO[bytes], leading: Array, X: Matrix) -> None:
    step = max(len(leading) * 2**18 // (X.nnz + leading.size + 1), 1)
    for start in range(0, len(leading), step):
        part, heads = X[start : start + step], leading[start : start + step]
        pairs = list(map("{}:{}".format, part.indices.tolist(), _texts(part.data)))
        spans = itertools.pairwise(part.indptr.tolist())
        words = zip(*[iter(_texts(heads.ravel()))] * heads.shape[1], strict=True)
        lines = (" ".join([*head, *pairs[a:b]]) for head, (a, b) in zip(words, spans, strict=True))
        file.write(("\n".join(lines) + "\n").encode())
