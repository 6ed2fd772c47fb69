"""Write scaled rows as `svm-scale` does: labels as C's %.17g, values as its %g, and no zeros.

Formatting is most of the work, so values are rounded in bulk and spelled by a compiled loop.
"""

from typing import IO

import numpy as np

from dualfit.files.libsvm_data import Lines
from dualfit.files.libsvm_ranges import Scaling, features_in_use
from dualfit.runtime.arrays import Array, SparseMatrix
from dualfit.runtime.jit import integer, strict_jit, strict_leaf
from dualfit.runtime.threads import split

DIGITS = 6  # significant ones, in %g
LEAST_PLAIN_EXPONENT = -4  # %g writes a smaller number with an exponent
NEAR_TIE = 1e-6  # of the last digit: far more than shifting the point can err by
WRITTEN_VALUES = 2**19  # at a time: some hundredths of a second, and some megabytes
PAIR_BYTES = len("2147483646:-1.23456e-308 ")
LABEL_BYTES = len("-1.2345678901234567e-308 \n")
_LARGEST_SHIFT = 300  # of the point: a much larger power of ten would overflow
_POWERS = 10.0 ** np.arange(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1)

_LINE_FEED, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E = b"\n +-.0:e"


def _pairs(indices: Array, values: Array) -> Array:
    """Return three rows: the indices, the values' signed six digits, and their exponents."""
    exponents = np.floor(np.log10(abs(values), out=np.zeros(len(values)), where=values != 0))
    shifts = (DIGITS - 1 - exponents).astype(int)
    shifted = values * _POWERS.take(shifts + _LARGEST_SHIFT, mode="clip")
    digits = np.rint(shifted)
    pairs = np.array([indices, digits, exponents], np.int32)
    is_doubtful = abs(shifted - digits) > 0.5 - NEAR_TIE
    is_doubtful |= (abs(digits) >= 10**DIGITS) | (abs(shifts) > _LARGEST_SHIFT)
    distinct, which = np.unique(values[is_doubtful], return_inverse=True)
    exact = [f"{value:.{DIGITS - 1}e}".replace(".", "").split("e") for value in distinct.tolist()]
    pairs[1:, is_doubtful] = np.array(exact, np.int32).reshape(-1, 2)[which].T
    return pairs


@strict_leaf
def _put(text: Array, at: int, byte: int) -> int:
    text[at] = byte
    return at + 1


@strict_leaf
def _put_number(text: Array, at: int, number: int, decimals: int) -> int:
    """Write number / 10**decimals with no trailing zeros in its fraction, and return its end."""
    while decimals > 0 and number % 10 == 0:
        number //= 10
        decimals -= 1
    count = 1
    bound = 10
    while bound <= number or count <= decimals:
        count += 1
        bound *= 10
    end = at + count + 1 if decimals > 0 else at + count
    at = end
    for place in range(count):
        if place == decimals and decimals > 0:
            at -= 1
            text[at] = _POINT
        at -= 1
        text[at] = _ZERO + number % 10
        number //= 10
    return end


@strict_leaf
def _put_pair(text: Array, at: int, pairs: Array, k: int) -> int:
    """Write `index:value` and a space, unless the value is 0."""
    digits = integer(pairs[1, k])
    exponent = integer(pairs[2, k])
    if digits == 0:
        return at
    at = _put_number(text, at, integer(pairs[0, k]), integer(0))
    at = _put(text, at, _COLON)
    if digits < 0:
        at = _put(text, at, _MINUS)
    if LEAST_PLAIN_EXPONENT <= exponent < DIGITS:
        at = _put_number(text, at, abs(digits), DIGITS - 1 - exponent)
    else:
        at = _put_number(text, at, abs(digits), DIGITS - 1)
        at = _put(text, at, _E)
        at = _put(text, at, _MINUS if exponent < 0 else _PLUS)
        if abs(exponent) < 10:
            at = _put(text, at, _ZERO)
        at = _put_number(text, at, abs(exponent), integer(0))
    return _put(text, at, _SPACE)


@strict_jit
def _spell(
    labels: Array, pointers: Array, stored: Array, absent: Array, text: Array
) -> tuple[int, int]:
    """Write each row's label and `stored` pairs, and an `absent` pair for each index it lacks.

    Return the numbers of bytes and of pairs that were written.
    """
    at = count = 0
    for row in range(len(labels)):
        for byte in labels[row]:
            if byte != 0:
                at = _put(text, at, byte)
        at = _put(text, at, _SPACE)
        s = integer(pointers[row])
        a = integer(0)
        while s < pointers[row + 1] or a < absent.shape[1]:
            start = at
            if s == pointers[row + 1] or (a < absent.shape[1] and absent[0, a] < stored[0, s]):
                at = _put_pair(text, at, absent, a)
                a += 1
            else:
                if a < absent.shape[1] and absent[0, a] == stored[0, s]:
                    a += 1
                at = _put_pair(text, at, stored, s)
                s += 1
            if at > start:
                count += 1
        at = _put(text, at, _LINE_FEED)
    return at, count


def _label_bytes(y: Array) -> Array:
    """Return a row of bytes for each label, padded with zeros."""
    bits, which = np.unique(y.view(np.int64), return_inverse=True)  # which keeps −0 apart from 0
    texts = np.array([b"%.17g" % label for label in bits.view(float).tolist()])
    return texts.view(np.uint8).reshape(len(texts), -1)[which]


class ScaledWriter:
    """Scales blocks of rows onto a file, and counts the values that it writes."""

    def __init__(self, scaling: Scaling, file: IO[bytes]) -> None:
        self.n_values = 0
        self._scaling = scaling
        self._file = file
        indices = scaling.features.indices
        zeros = scaling.of_features(np.zeros(len(indices)), slice(None))
        self._absent = _pairs(indices[zeros != 0], zeros[zeros != 0])

    def _stored(self, X: SparseMatrix) -> Array:
        """Return the pairs of the stored values. That of a feature with no range is 0."""
        known = self._scaling.features.indices
        if not len(known):
            return _pairs(X.indices, np.zeros(X.nnz))
        used, columns = features_in_use(X)
        places = np.searchsorted(known, used).clip(max=len(known) - 1)
        values = self._scaling.of_features(X.data, places[columns])
        values[(known[places] != used)[columns]] = 0
        return _pairs(X.indices, values)

    def write(self, lines: Lines) -> None:
        labels = _label_bytes(self._scaling.of_labels(lines.leading[:, 0]))
        stored = self._stored(lines.X)
        n_absent = self._absent.shape[1]
        for rows in split(len(labels), len(labels) * n_absent // WRITTEN_VALUES + 1):
            pointers = lines.X.indptr[rows.start : rows.stop + 1].astype(np.int64)
            n_rows = rows.stop - rows.start
            most_pairs = pointers[-1] - pointers[0] + n_rows * n_absent
            text = np.empty(n_rows * LABEL_BYTES + most_pairs * PAIR_BYTES, np.uint8)
            length, count = _spell(labels[rows], pointers, stored, self._absent, text)
            self._file.write(text[:length].data)
            self.n_values += count
