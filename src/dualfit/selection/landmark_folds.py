"""The held-out errors of kernel ridge on landmarks, for every alpha from one Gram matrix a fold.

The landmarks are chosen among all the rows, but without their targets.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from dualfit.data.mapped_regression import normal_equations
from dualfit.data.selections import Split
from dualfit.data.shards import Chunk
from dualfit.data.summary import Summary
from dualfit.kernels.landmarks import Landmarks
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.solvers.kernel_ridge.problem import KernelData


def landmark_errors(
    rows: Chunk,
    landmarks: Landmarks,
    posed: KernelData,
    alphas: Array,
    splits: Sequence[Split],
    budget: Budget,
) -> Iterator[Array]:
    """Yield each fold's errors, as rows × penalties × targets, for as long as there is time."""
    trainings = _training_summaries(rows, landmarks, posed, splits, budget)
    for (_, test), training in zip(splits, trainings, strict=False):
        assert training.equations is not None
        G, cross = training.equations
        values, vectors = np.linalg.eigh(G)
        filters = 1 / (np.maximum(values, 0)[:, None] + alphas)
        H = vectors @ (filters[:, :, None] * (vectors.T @ cross)[:, None]).reshape(len(G), -1)
        centred = landmarks.times(rows.X[test], H, posed.threads) - training.x.value @ H
        predicted = centred.reshape(len(test), len(alphas), -1) + training.y.value
        yield rows.targets[test, None] - predicted


def _training_summaries(
    rows: Chunk, landmarks: Landmarks, posed: KernelData, splits: Sequence[Split], budget: Budget
) -> Iterator[Summary]:
    """If the folds part the rows, each row's features are written out once for them all."""

    def summaries(parts: Sequence[Array]) -> Iterator[Summary]:
        for part in parts:
            if budget.expired():
                return
            summary = normal_equations(rows.take(part), landmarks, posed.centred, posed.threads)
            assert summary is not None, "A split's rows all have weight."
            yield summary

    has_room = memory.fits(8.0 * (len(splits) + 1) * len(landmarks.numbers) ** 2)
    if not (has_room and _are_a_partition(splits)):
        yield from summaries([train for train, _ in splits])
        return
    tested = list(summaries([test for _, test in splits]))
    for fold in range(len(splits)):
        if budget.expired():
            return
        yield Summary.merged(tested[:fold] + tested[fold + 1 :])


def _are_a_partition(splits: Sequence[Split]) -> bool:
    """Tell whether each fold trains on just the rows that the others test."""
    tests = [test for _, test in splits]
    return len(splits) > 1 and all(
        np.array_equal(np.sort(train), np.sort(np.concatenate(tests[:k] + tests[k + 1 :])))
        for k, (train, _) in enumerate(splits)
    )
