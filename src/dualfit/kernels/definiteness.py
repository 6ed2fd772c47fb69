"""Test whether a kernel matrix is positive semi-definite, without which there is no duality gap.

The matrix is scaled to a diagonal of about 1, and a slack for its rounding is added to that
diagonal. A Cholesky factor of the result exists only if it is positive definite, which settles the
question for up to `FACTORED_ROWS`. A larger matrix is factored on the rows that are most like the
others, where its least eigenvalues tend to lie. Lanczos's method then searches the whole of it,
starting from the direction in which that factor is weakest.
"""

from typing import Protocol

import numpy as np
from scipy import linalg

from dualfit.linalg.lapack import cholesky
from dualfit.runtime import memory
from dualfit.runtime.arrays import EPS_SINGLE, Array
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import checkpoint, split

SAMPLE_ROWS = 256  # most indefinite kernels fail on so few, in a millisecond
FACTORED_ROWS = 2048  # a float32 factor of these takes about as long as an SVM on them
FACTOR_BYTES = 16  # for each value, with room to spare
BAND_VALUES = 2**16  # that are scaled while still in the cache
# With an eighth of the rows factored, a thresholded RBF matrix whose least eigenvalue was -0.014
# took 18 steps. From a random start it took 39.
LANCZOS_STEPS = 20
INVERSE_ITERATIONS = 4
RANDOM_SHARE = 0.03  # of the start, so that it reaches rows that are unlike all the factored ones
# Where a value costs more multiply-adds than this, each step takes about as long as an SVM.
COSTLY_ENTRY = 100
COSTLY_STEPS = 3


class Symmetric(Protocol):
    """The part of a `KernelMatrix` that the test reads."""

    diagonal: Array
    entry_work: float

    def block(self, rows: Array, columns: Array, threads: int = 1) -> Array: ...

    def whole_times(self, v: Array) -> Array: ...


def sample_of(n: int) -> Array:
    """Return evenly spaced rows, `SAMPLE_ROWS` at most."""
    return np.arange(0, n, n // (SAMPLE_ROWS + 1) + 1)


def row_scales(diagonal: Array, sample: Array) -> Array:
    """Return 1 / √Kᵢᵢ, except that a small row counts as typical, whose rounding it may share."""
    typical = max(np.median(abs(diagonal)), abs(sample).mean() / len(sample))
    return 1 / np.sqrt(np.maximum(abs(diagonal), typical or 1.0))


def is_semidefinite(K: Symmetric, sample: Array, rounding: float, noise: float = 0.0) -> bool:
    """Return False if K has an eigenvalue that is more negative than its errors explain.

    `sample` is its block on `sample_of`. Each value may be off by `rounding` times itself, in any
    pattern, and by `noise` times the diagonal, independently of the others.
    """
    n = len(K.diagonal)
    scales = row_scales(K.diagonal, sample)
    rows = sample_of(n)
    sample = sample * scales[rows] * scales[rows, None]
    frobenius_norm = max(np.sqrt(np.mean(sample * sample)) * n, n**0.5)
    slack = rounding * frobenius_norm + noise * max(n, SAMPLE_ROWS) ** 0.5
    if (K.diagonal * scales**2).min() < -slack:
        return False
    with serial_blas():
        if _factor(sample, slack) is None:
            return False
        if len(rows) == n:
            return True
        every = np.arange(n)
        most = int((memory.affordable(FACTOR_BYTES * FACTORED_ROWS**2) / FACTOR_BYTES) ** 0.5)
        if n <= most:
            return _factor_on(K, every, scales, slack) is not None
        likeness = scales * K.whole_times(scales)
        central = np.sort(np.argsort(-abs(likeness))[:most])
        if (factor := _factor_on(K, central, scales, slack)) is None:
            return False
        return _passes_lanczos(K, scales, slack, _start(factor, central, n))


def _factor(M: Array, slack: float) -> Array | None:
    """Return the lower Cholesky factor of M + slack·I, if there is one. M is overwritten."""
    M.flat[:: len(M) + 1] += slack
    factor, failed = cholesky(M)
    return None if failed else factor


def _scaled_block(K: Symmetric, rows: Array, scales: Array, dtype: type) -> Array:
    """Return the scaled block of these rows. Only the upper triangle is filled, for the factor."""
    M: Array = np.zeros((len(rows), len(rows)), dtype)
    for band in split(len(rows), M.size // BAND_VALUES):
        checkpoint()
        own = rows[band]
        later = rows[band.start :]
        values = K.block(own, later) * scales[later]
        np.multiply(values, scales[own, None], out=M[band, band.start :], casting="same_kind")
    return M


def _factor_on(K: Symmetric, rows: Array, scales: Array, slack: float) -> Array | None:
    """Factor that block in float32, which is twice as fast, and in float64 if that fails."""
    if slack > EPS_SINGLE * len(rows) ** 0.5:
        with np.errstate(over="ignore"):
            factor = _factor(_scaled_block(K, rows, scales, np.float32), slack)
        if factor is not None and np.isfinite(factor.diagonal()).all():
            return factor
    return _factor(_scaled_block(K, rows, scales, np.float64), slack)


def _start(factor: Array, rows: Array, n: int) -> Array:
    """Return nearly the least eigenvector on the factored rows, with a little of every other."""
    start = np.random.default_rng(0).standard_normal(n) * RANDOM_SHARE / n**0.5
    weakest = start[rows].astype(factor.dtype)
    for _ in range(INVERSE_ITERATIONS):
        weakest = linalg.cho_solve((factor, True), weakest, check_finite=False)
        weakest /= np.linalg.norm(weakest)
    start[rows] += weakest
    return start


def _passes_lanczos(K: Symmetric, scales: Array, slack: float, vector: Array) -> bool:
    """Look for a negative Ritz value. None is below the least eigenvalue, so one is a proof."""
    steps = COSTLY_STEPS if K.entry_work > COSTLY_ENTRY else LANCZOS_STEPS
    basis = np.zeros((steps, len(scales)))
    projected = np.zeros((steps, steps))
    for step in range(steps):
        checkpoint()
        size = np.linalg.norm(vector)
        for _ in range(2):  # once is not enough to keep the basis orthogonal
            vector -= (basis @ vector) @ basis
        if (length := np.linalg.norm(vector)) <= EPS_SINGLE * size:
            break  # the basis spans an invariant subspace
        basis[step] = vector / length
        vector = scales * K.whole_times(scales * basis[step])
        projected[step] = basis @ vector
        if np.linalg.eigvalsh(projected, "L")[0] < -slack:
            return False
    return True
