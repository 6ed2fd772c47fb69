"""The ranges by which `svm-scale` maps features and labels, and the file that keeps them.

y                   only if the labels are scaled:
lower upper           their new range,
least most            and their old one
x
lower upper         the features' new range
index least most    the old range of each feature that is not constant
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dualfit.files.atomic import replacing
from dualfit.files.libsvm_data import LARGEST_INDEX, SHOWN_BYTES, Lines
from dualfit.files.sources import PathLike, opened
from dualfit.runtime.arrays import Array, SparseMatrix

LONGEST_LINE = 2**16  # bytes: far more than three numbers and a comment take


class Interval(NamedTuple):
    low: float
    high: float


class Ranges(NamedTuple):
    """The least and the most of some features, whose indices ascend."""

    indices: Array
    least: Array
    most: Array

    def varying(self) -> "Ranges":
        return Ranges(*(part[self.least < self.most] for part in self))


class Extent(NamedTuple):
    """What a pass over a data file finds."""

    features: Ranges
    labels: Interval
    n_values: int  # that the file stores


class Scaling(NamedTuple):
    features: Ranges
    limits: Interval
    labels: Interval | None = None
    label_limits: Interval | None = None

    def of_features(self, values: Array, places: Array | slice) -> Array:
        """Scale values of the features that have these `places` among `features`."""
        return _mapped(values, self.features.least[places], self.features.most[places], self.limits)

    def of_labels(self, y: Array) -> Array:
        if self.labels is None or self.label_limits is None:
            return y
        return _mapped(y, self.labels.low, self.labels.high, self.label_limits)


def _mapped(values: Array, least: Array | float, most: Array | float, limits: Interval) -> Array:
    """Map [least, most] onto the limits. The ends land on them exactly."""
    lower, upper = limits
    with np.errstate(all="ignore"):
        mapped = lower + (upper - lower) * (values - least) / (most - least)
    np.copyto(mapped, upper, where=values == most)
    np.copyto(mapped, lower, where=values == least)
    return mapped


def features_in_use(X: SparseMatrix) -> tuple[Array, Array]:
    """Return the indices that occur, and each stored value's place among them."""
    if X.shape[1] > X.nnz:  # a table of all the indices would outweigh the data
        return np.unique(X.indices, return_inverse=True)
    is_used = np.bincount(X.indices) > 0
    return is_used.nonzero()[0], (is_used.cumsum() - 1)[X.indices]


def _gathered(indices: Array, places: Array, least: Array, most: Array) -> Ranges:
    """Return the range of each feature, from pieces of it that have its place among `indices`."""
    ranges = Ranges(indices, np.full(len(indices), np.inf), np.full(len(indices), -np.inf))
    np.minimum.at(ranges.least, places, least)
    np.maximum.at(ranges.most, places, most)
    return ranges


def measure(blocks: Iterable[Lines], name: PathLike) -> Extent:
    """Find each feature's range. Where a row leaves a feature out, it is 0."""
    features = Ranges(np.empty(0, int), np.empty(0), np.empty(0))
    counts: Array = np.empty(0)
    labels = Interval(math.inf, -math.inf)
    n_rows = 0
    for y, X, _ in blocks:
        used, columns = features_in_use(X)
        block = _gathered(used, columns, X.data, X.data)
        indices, least, most = map(np.concatenate, zip(features, block, strict=True))
        indices, places = np.unique(indices, return_inverse=True)
        features = _gathered(indices, places, least, most)
        counts = np.bincount(places, np.concatenate([counts, np.bincount(columns)]))
        labels = Interval(min(labels.low, float(y.min())), max(labels.high, float(y.max())))
        n_rows += len(y)
    if not n_rows:
        raise ValueError(f"{name}: the file has no rows.")
    np.minimum(features.least, 0, out=features.least, where=counts < n_rows)
    np.maximum(features.most, 0, out=features.most, where=counts < n_rows)
    return Extent(features, labels, int(counts.sum()))


def write(scaling: Scaling, path: PathLike) -> None:
    pair = "{:.17g} {:.17g}".format
    lines = []
    if scaling.labels is not None and scaling.label_limits is not None:
        lines += ["y", pair(*scaling.label_limits), pair(*scaling.labels)]
    lines += ["x", pair(*scaling.limits)]
    lines += map("{} {:.17g} {:.17g}".format, *(part.tolist() for part in scaling.features))
    with replacing(path) as file:
        file.write(("\n".join(lines) + "\n").encode())


class _RangeFile:
    """The lines of a range file that are not blank. `words` are those of the next to be read."""

    def __init__(self, lines: Iterable[str], path: PathLike) -> None:
        numbered = enumerate((line.partition("#")[0].split() for line in lines), 1)
        self._lines = ((number, words) for number, words in numbered if words)
        self._path = path
        self._advance()

    def _advance(self) -> None:
        self._number, self.words = next(self._lines, (0, []))

    def error(self, expected: str) -> ValueError:
        if not self.words:
            return ValueError(f"{self._path}: the range file ends before {expected}.")
        found = " ".join(self.words)[:SHOWN_BYTES]
        if "\0" in found:
            return ValueError(f"{self._path}: it is not text in ASCII or UTF-8.")
        return ValueError(
            f"{self._path}, line {self._number}: a range file has {expected} here, not {found!r}."
        )

    def opens(self, section: str) -> bool:
        if is_open := self.words == [section]:
            self._advance()
        return is_open

    def _numbers(self, count: int, expected: str) -> list[float]:
        """Read numbers of which the last two are a range."""
        try:
            numbers = list(map(float, self.words))
        except ValueError:
            numbers = []
        if len(numbers) != count or not 0 <= numbers[-1] - numbers[-2] < math.inf:
            raise self.error(expected)
        return numbers

    def interval(self, expected: str, may_be_point: bool = False) -> Interval:
        interval = Interval(*self._numbers(2, expected))
        if interval.low == interval.high and not may_be_point:
            raise self.error(expected)
        self._advance()
        return interval

    def features(self) -> Ranges:
        ranges: dict[float, list[float]] = {}
        while self.words:
            index, *ends = self._numbers(3, "a feature's index, least value and greatest value")
            if index % 1 or not 0 <= index <= LARGEST_INDEX or index in ranges:
                raise self.error(f"a new, whole index from 0 to {LARGEST_INDEX:,}")
            ranges[index] = ends
            self._advance()
        indices = sorted(ranges)
        least, most = np.array([ranges[index] for index in indices]).reshape(-1, 2).T
        return Ranges(np.array(indices, int), least, most)


def read(path: PathLike) -> Scaling:
    labels = label_limits = None
    with opened(path) as file:
        pieces = iter(lambda: file.readline(LONGEST_LINE).decode("utf-8-sig", "replace"), "")
        lines = _RangeFile((line for piece in pieces for line in piece.splitlines()), path)
        if lines.opens("y"):
            label_limits = lines.interval("the labels' lower limit and a greater upper limit")
            labels = lines.interval("the least and the greatest label", may_be_point=True)
        if not lines.opens("x"):
            raise lines.error("the line 'x'")
        limits = lines.interval("the lower limit and a greater upper limit")
        return Scaling(lines.features().varying(), limits, labels, label_limits)
