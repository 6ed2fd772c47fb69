"""What the kernel estimators share when they are given `landmarks`."""

import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from dualfit.data.blocks import AnyRows
from dualfit.data.examples import settled
from dualfit.data.shards import Chunk, Shards
from dualfit.estimators import inputs, lazy
from dualfit.estimators.classes import Classes, with_class_totals
from dualfit.kernels.landmarks import Landmarks
from dualfit.kernels.training import KernelChoice
from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.threads import thread_count
from dualfit.solvers import landmarks


def require_possible(estimator: BaseEstimator) -> None:
    """Refuse the parameters that do not go with landmarks, before any data are read."""
    if estimator.kernel == "precomputed":
        raise ValueError(
            "landmarks cannot be used with kernel='precomputed', which holds every value already. "
            "Pass the rows with a kernel's name, or set landmarks=None."
        )
    if estimator.device != "cpu":
        raise ValueError("landmarks are fitted on the CPU. Set device='cpu', or landmarks=None.")
    if getattr(estimator, "C", 1.0) == math.inf:
        raise ValueError("landmarks need a finite C.")


def regression_rows(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any, *, several: bool
) -> tuple[AnyRows, Array]:
    """Return the checked rows where they are, and an array like y that has no rows."""
    require_possible(estimator)
    if is_lazy(X):
        shards = lazy.shards(estimator, X, y, sample_weight)
        shards, like = lazy.with_numbers(estimator, shards, y, several=several)
        return _placed(shards), like
    X = inputs.features(estimator, X, fitting=True, finite=False)
    targets = inputs.targets(estimator, y, X.shape[0], several=several)
    weights = None if sample_weight is None else inputs.row_weights(sample_weight, len(targets))
    return Chunk(X, targets, weights), targets[:0]


def class_rows(
    estimator: BaseEstimator, X: Any, y: Any, sample_weight: Any
) -> tuple[AnyRows, Array, Array, Array]:
    """Return the checked rows with numbered classes; and the classes, their weights and factors."""
    require_possible(estimator)
    if is_lazy(X):
        shards = lazy.shards(estimator, X, y, sample_weight)
        shards, classes = with_class_totals(estimator, shards, y)
        return _placed(shards), classes.names, classes.totals, classes.factors
    X = inputs.features(estimator, X, fitting=True, finite=False)
    classes = Classes(estimator, y, sample_weight, X.shape[0])
    weights = None if (classes.weights == 1).all() else classes.weights
    rows = Chunk(X, classes.labels.astype(np.min_scalar_type(len(classes.names))), weights)
    return rows, classes.names, classes.totals, classes.factors


def _placed(shards: Shards) -> AnyRows:
    return shards.gathered("This fit") if lazy.is_small(shards) else settled(shards)


def chosen(
    estimator: BaseEstimator, rows: AnyRows, choice: KernelChoice, budget: Budget
) -> Landmarks | None:
    """Return the estimator's landmarks, or None if its exact fit is the same model."""
    seed = estimator.random_state or 0
    if isinstance(seed, np.random.RandomState):
        seed = seed.randint(2**31 - 1)
    count = int(estimator.landmarks)
    return landmarks.choose(rows, choice, count, int(seed), thread_count(estimator.n_jobs), budget)
