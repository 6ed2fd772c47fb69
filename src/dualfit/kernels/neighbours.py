"""Find the nearest neighbours of one row after another, among some candidates."""

import numpy as np

from dualfit.data.layout import typical_row, with_layout
from dualfit.data.rows import Rows, span
from dualfit.kernels.locality import ALIKE, FAR, NEAR, Runs
from dualfit.runtime.arrays import Array, Matrix, read_only
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.jit import jit

SAMPLED_ROWS = 1024
SAMPLED_CENTRES = 32
NEAREST_SHARE = 0.01
# Ten normal features give 0.31, and waves win. Twenty give 0.48, and waves lose.
LARGEST_CONTRAST = 0.4


def has_neighbourhoods(X: Matrix) -> bool:
    """Return whether a row's nearest rows are much nearer to it than a typical row is.

    In many dimensions all distances are nearly equal, so a block of neighbours is no more coupled
    than any other. The contrast is the ratio of the two squared distances, on a sample.
    """
    sample = X[:: X.shape[0] // SAMPLED_ROWS + 1].astype(np.float64)
    if isinstance(sample, np.ndarray):
        sample -= typical_row(sample)
    norms = Rows.of(sample).squared_norms()
    centres = slice(None, None, len(norms) // SAMPLED_CENTRES + 1)
    with serial_blas():
        products = with_layout(sample[centres] @ sample.T, False)
    distances = np.sort(norms[centres, None] + norms - 2 * products, axis=1)
    nearest = distances[:, int(NEAREST_SHARE * len(norms)) + 1]
    typical = distances[:, len(norms) // 2]
    return bool(np.mean(nearest <= LARGEST_CONTRAST * typical) >= 0.5)


class Neighbours:
    """Hands out each candidate once. `relations` and `n_varying` are as in `locality.py`."""

    def __init__(self, rows: Rows, candidates: Runs, relations: Array, n_varying: int) -> None:
        self._rows = rows
        self._candidates = candidates
        self._relations = relations
        self._n_varying = n_varying
        count = len(candidates.members)
        self._is_taken = np.zeros(count, bool)
        self._places = np.empty(count, np.int64)
        self._distances = np.empty(count, np.float32)

    @classmethod
    def without_cells(cls, rows: Rows, candidates: Array) -> "Neighbours":
        """Compare a centre with every candidate."""
        run = Runs(read_only(candidates), np.array([0, len(candidates)]), np.zeros(1, np.int16))
        return cls(rows, run, np.full((1, 1), NEAR, np.uint8), 0)

    def take(self, centre: int, size: int) -> Array:
        """Return at most `size` candidates around the `centre`, as ascending places like it."""
        candidates = self._candidates
        cell = candidates.cells[candidates.starts.searchsorted(centre, "right") - 1]
        count = _measure(
            self._rows,
            candidates,
            self._dense_row(candidates.members[centre]),
            self._relations[cell],
            self._n_varying,
            self._is_taken,
            self._places,
            self._distances,
        )
        self._distances[self._places[:count].searchsorted(centre)] = -np.inf  # it wins any tie
        nearest = np.argpartition(self._distances[:count], min(size, count) - 1)[:size]
        places = self._places[np.sort(nearest)]
        self._is_taken[places] = True
        return places

    def _dense_row(self, i: int) -> Array:
        rows = self._rows
        start = rows.starts[i]
        row = np.zeros(rows.n_features, rows.values.dtype)
        if rows.is_sparse:
            stored = slice(start, rows.starts[i + 1])
            row[rows.features[stored]] = rows.values[stored]
        else:
            row[:] = rows.values[start : start + rows.n_features]
        return row


@jit
def _measure(
    rows: Rows,
    candidates: Runs,
    centre: Array,
    relations: Array,
    n_varying: int,
    is_taken: Array,
    places: Array,
    distances: Array,
) -> int:
    """List the candidates that are neither far nor taken, and return their number.

    Their `distances` are squared. Those of sparse rows lack the constant ‖centre‖².
    """
    count = 0
    for run in range(len(candidates.cells)):
        relation = relations[candidates.cells[run]]
        if relation == FAR:
            continue
        n_features = np.uint64(n_varying if relation == ALIKE else rows.n_features)
        for place in range(candidates.starts[run], candidates.starts[run + 1]):
            if is_taken[place]:
                continue
            start, stop = span(rows, candidates.members[place])
            distance = centre[0] - centre[0]  # a zero of the rows' precision
            if rows.is_sparse:
                for p in range(start, stop):
                    other = centre[rows.features[p]]
                    distance += rows.values[p] * (rows.values[p] - other - other)
            else:
                for k in range(n_features):
                    difference = rows.values[start + k] - centre[k]
                    distance += difference * difference
            places[count] = place
            distances[count] = distance
            count += 1
    return count
