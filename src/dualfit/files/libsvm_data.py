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
from dualfit.runtime.arrays import Array, SparseMatrix
from dualfit.runtime.jit import integer, strict_jit, strict_leaf

LARGEST_INDEX = 2**31 - 2  # so that the number of columns fits in 32 bits
LONGEST_LINE = 2**28  # bytes: so that a file with no line ends cannot fill the memory
BLOCK_BYTES = 2**22  # parsed at a time: enough to outweigh the Python for each block
WRITTEN_VALUES = 2**18  # at a time: few, since each becomes a Python string
SHOWN_BYTES = 40  # of a faulty word, in a message
BYTES_PER_ENTRY = 12  # of a sparse matrix: a value and an index
EXACT_DIGITS = 2**53  # a smaller integer times an exact power of ten is rounded just once
_POWERS = np.array([float(10**k) for k in range(23)])
_INDEX_CAP = 2**40  # an index stops growing here: it is already too large, and cannot overflow

_TAB, _LINE_FEED, _RETURN, _SPACE = b"\t\n\r "
_HASH, _PLUS, _MINUS, _POINT, _ZERO, _COLON = b"#+-.0:"
_E, _Q, _I, _D = b"eqid"
_LOWER_CASE = 32  # the bit that makes an ASCII letter small

_NO_FAULT, _NOT_NUMBER, _NOT_PAIR, _BAD_VALUE, _TOO_LARGE, _DISORDER, _TOO_FEW = range(7)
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
    X: SparseMatrix
    numbers: Array  # of the lines in the file


@strict_leaf
def _is_digit(byte: int) -> bool:
    return _ZERO <= byte <= _ZERO + 9


@strict_leaf
def _ends_word(byte: int) -> bool:
    is_blank = (byte == _SPACE) | (byte == _TAB)
    return is_blank | (byte == _LINE_FEED) | (byte == _RETURN) | (byte == _HASH)


@strict_leaf
def _after_sign(text: Array, at: int) -> int:
    is_signed = (text[at] == _MINUS) | (text[at] == _PLUS)
    return at + 1 if is_signed else at


@strict_leaf
def _with_digit(number: int, byte: int, cap: int) -> int:
    return min(10 * number + integer(byte) - _ZERO, cap)


@strict_leaf
def _number(text: Array, at: int) -> tuple[float, int]:
    """Return the number that starts here and its end, which is −1 if it is no number.

    The value is NaN if it has too many digits to be converted exactly here.
    """
    sign = -1.0 if text[at] == _MINUS else 1.0
    at = _after_sign(text, at)
    mantissa = 0
    exponent = 0
    has_digits = False
    in_fraction = False
    while _is_digit(text[at]) or (text[at] == _POINT and not in_fraction):
        if text[at] == _POINT:
            in_fraction = True
        else:
            mantissa = _with_digit(mantissa, text[at], EXACT_DIGITS)
            has_digits = True
            if in_fraction:
                exponent -= 1
        at += 1
    if has_digits and text[at] | _LOWER_CASE == _E:
        direction = -1 if text[at + 1] == _MINUS else 1
        at = _after_sign(text, at + 1)
        has_digits = _is_digit(text[at])
        power = 0
        while _is_digit(text[at]):
            power = _with_digit(power, text[at], EXACT_DIGITS)
            at += 1
        exponent += direction * power
    if not (has_digits and _ends_word(text[at])):
        return 0.0, -1
    if mantissa == EXACT_DIGITS or abs(exponent) >= len(_POWERS):
        return np.nan, at
    size = mantissa * _POWERS[exponent] if exponent > 0 else mantissa / _POWERS[-exponent]
    return sign * size, at


@strict_leaf
def _end_of_qid(text: Array, at: int) -> int:
    """Return the end of a word such as qid:7 that starts here, or −1."""
    if not (text[at] == _Q and text[at + 1] == _I and text[at + 2] == _D):
        return -1
    return _number(text, at + 4)[1] if text[at + 3] == _COLON else -1


@strict_jit
def _scan(
    text: Array, leading: int, values: Array, words: Array, rows: Array
) -> tuple[int, int, int, int, int]:
    """Give each number its `values` entry, and its index (−1 if leading), start and end in `words`.

    Give each of the `rows` its line and its first word. Return a fault's code, its position, and
    the counts of lines, rows and words. The text must end with a line feed.
    """
    at = line = row = count = 0
    first = 0  # the first word of this line
    previous = -1  # the last index on this line
    while at < len(text):
        byte = text[at]
        start = at
        if byte == _LINE_FEED or (byte == _RETURN and text[at + 1] != _LINE_FEED):
            if 0 < count - first < leading:
                return _TOO_FEW, at, line, row, count
            if count > first:
                rows[0, row] = line
                rows[1, row] = first
                row += 1
            at += 1
            line += 1
            first = count
            previous = -1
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
                    index = _with_digit(index, text[at], _INDEX_CAP)
                    at += 1
                if at == start or text[at] != _COLON:
                    return _NOT_PAIR, start, line, row, count
                if not previous < index <= LARGEST_INDEX:
                    return _TOO_LARGE if previous < index else _DISORDER, start, line, row, count
                at += 1
                previous = index
            values[count], end = _number(text, at)
            if end < 0:
                return _NOT_NUMBER if index < 0 else _BAD_VALUE, start, line, row, count
            words[0, count] = index
            words[1, count] = at
            words[2, count] = end
            at = end
            count += 1
    return _NO_FAULT, at, line, row, count


def _fault_error(fault: int, text: bytes, at: int, place: str) -> ValueError:
    excerpt = text[at : at + SHOWN_BYTES]
    if b"\0" in excerpt:
        return ValueError(f"{place}: it is not text in ASCII or UTF-8.")
    word = b"".join(excerpt.split()[:1]).decode(errors="replace")
    return ValueError(f"{place}: {_CAUSES[fault].format(word)}.")


def _parse(text: bytes, leading: int, first_line: int, name: PathLike) -> tuple[Lines, int]:
    """Return the rows in the text, and the number of its lines."""
    most_words = len(text) // 2 + 1
    values = np.empty(most_words)
    words = np.empty((3, most_words), np.int32)
    rows = np.empty((2, most_words), np.int32)
    characters = np.frombuffer(text, np.uint8)
    fault, at, n_lines, n_rows, n_words = _scan(characters, leading, values, words, rows)
    if fault != _NO_FAULT:
        raise _fault_error(fault, text, at, f"{name}, line {first_line + n_lines}")
    values = values[:n_words]
    indices, starts, ends = words[:, :n_words]
    row_lines, first_words = rows[:, :n_rows]
    line_numbers = first_line + row_lines.astype(int)

    inexact = np.isnan(values).nonzero()[0]  # Python converts these, and they may overflow
    spans = map(slice, starts[inexact].tolist(), ends[inexact].tolist())
    values[inexact] = list(map(float, map(text.__getitem__, spans)))
    if np.isinf(values).any():
        word = np.isinf(values).argmax()
        row = np.searchsorted(first_words, word, "right") - 1
        raise _fault_error(_BAD_VALUE, text, starts[word], f"{name}, line {line_numbers[row]}")

    is_pair = indices >= 0
    pointers = np.append(first_words, n_words) - leading * np.arange(n_rows + 1)
    shape = (n_rows, int(indices.max(initial=0)) + 1)
    X = sparse.csr_array((values[is_pair], indices[is_pair], pointers.astype(np.int32)), shape)
    return Lines(values[~is_pair].reshape(n_rows, leading), X, line_numbers), n_lines


def blocks(
    file: IO[bytes], name: PathLike, leading: int = 1, line: int = 1, must_end_line: bool = False
) -> Iterator[Lines]:
    """Parse the rest of the `file`, which is at that `line`, some megabytes at a time."""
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
    kept = [Lines(np.empty((0, leading)), sparse.csr_array((0, 1)), np.empty(0, int))]
    size = 0
    for part in parts:
        kept.append(part)
        size += BYTES_PER_ENTRY * part.X.nnz + part.leading.nbytes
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
    """Return the shortest text that reads back as `value`."""
    return repr(float(value) + 0.0).removesuffix(".0")


def _texts(values: Array) -> list[str]:
    distinct, which = np.unique(values, return_inverse=True)
    return np.array(list(map(number_text, distinct.tolist())), object)[which].tolist()


def write(file: IO[bytes], leading: Array, X: SparseMatrix) -> None:
    step = max(len(leading) * WRITTEN_VALUES // (X.nnz + leading.size + 1), 1)
    for start in range(0, len(leading), step):
        part = X[start : start + step]
        heads = leading[start : start + step]
        pairs = list(map("{}:{}".format, part.indices.tolist(), _texts(part.data)))
        spans = itertools.pairwise(part.indptr.tolist())
        words = zip(*[iter(_texts(heads.ravel()))] * heads.shape[1], strict=True)
        lines = (" ".join([*head, *pairs[a:b]]) for head, (a, b) in zip(words, spans, strict=True))
        file.write(("\n".join(lines) + "\n").encode())
