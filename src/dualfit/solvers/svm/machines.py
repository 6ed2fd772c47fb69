"""Fit the machines that are a single problem: regression and one-class."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dualfit.kernels.training import TrainingSet
from dualfit.runtime.arrays import Array, inner
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate
from dualfit.solvers.svm import reductions
from dualfit.solvers.svm.batch import Batch
from dualfit.solvers.svm.problem import Problem, Scale, Settings, Solutions

NORMAL_DEVIATIONS = 1.4826  # median absolute deviations in a standard one
RESOLVED_WEIGHT = 10  # a one-class margin is resolved to the effect of so many rows, times tol


class Machine(NamedTuple):
    """A fitted machine, in terms of the distinct rows."""

    coefficients: Array  # a row for each
    intercepts: Array
    steps: Array
    certificate: Certificate
    w: Array | None = None  # a linear kernel's, if it was solved in the primal
    sigmoids: Array | None = None  # a classifier's calibration
    squared_norms: Array | None = None  # a classifier's ‖w‖², for each pair
    epsilon: float = 0.0  # the tube that ν-regression found
    objective: float = 0.0  # ½βᵀKβ − tᵀβ of a single problem, even one that is not convex

    def negated(self) -> "Machine":
        """Return the same machine with the other class as the positive one."""
        return self._replace(
            coefficients=-self.coefficients,
            intercepts=-self.intercepts,
            w=None if self.w is None else -self.w,
            sigmoids=None if self.sigmoids is None else self.sigmoids * [1, -1],
        )


def _weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    totals = weights[order].cumsum()
    return float(values[order[np.searchsorted(totals, totals[-1] / 2)]])


def centre_and_spread(y: Array, weights: Array) -> tuple[float, float]:
    """Estimate both by medians, so that an outlier does not loosen the tolerance."""
    deviations = abs(y - (centre := _weighted_median(y, weights)))
    spread = NORMAL_DEVIATIONS * _weighted_median(deviations, weights)
    return centre, spread or float(np.average(deviations, weights=weights)) or 1.0


def _solve(
    data: TrainingSet,
    problem: Problem,
    guess: Array | None,
    scale: Scale,
    settings: Settings,
    budget: Budget,
) -> Solutions:
    problem = problem if guess is None else reductions.warm_started(problem, guess)
    batch = Batch(data.matrix, np.array([len(problem.rows)]), problem.upper.max(), settings, budget)
    return batch.map(lambda parts: batch.solve(problem, parts, scale))[0]


def _objective(problem: Problem, found: Solutions) -> float:
    return -inner(found.beta, problem.target + found.residual) / 2


def fit_regression(
    data: TrainingSet,
    y: Array,
    C: Array,
    tube: dict[str, float],
    guess: Array | None,
    settings: Settings,
    budget: Budget,
) -> Machine:
    """Fit a regression whose `tube` holds either "epsilon" or "nu"."""
    rows = np.arange(len(y))
    (centre, spread) = centre_and_spread(y, data.weights)
    if y.min() == y.max():  # every tube fits
        tube = {"epsilon": 0.0}
    pose = reductions.nu_regression if "nu" in tube else reductions.regression
    problem = pose(rows, y - centre, C, *tube.values())
    guess = None if guess is None else np.tile(guess[:, 0], 2)
    settings = replace(settings, most_aim=tube.get("epsilon", 0.0), offset=abs(centre))
    found = _solve(data, problem, guess, spread, settings, budget)
    coefficients = found.beta.reshape(2, -1).sum(axis=0)[:, None]
    bias = found.bias.mean(axis=1) + centre
    epsilon = float(found.bias[0, 0] - found.bias[0, -1]) / 2
    machine = Machine(coefficients, bias, found.steps, found.certificate, found.w)
    return machine._replace(epsilon=epsilon, objective=_objective(problem, found))


def fit_one_class(
    data: TrainingSet, nu: float, guess: Array | None, settings: Settings, budget: Budget
) -> Machine:
    problem = reductions.one_class(np.arange(len(data.weights)), data.weights, nu)
    share = min(RESOLVED_WEIGHT / (nu * len(data.weights)), 1)
    guess = None if guess is None else guess[:, 0]
    # Only a row at its bound may fall outside, so that at most ν of the weight does.
    settings = replace(settings, encloses=True)
    found = _solve(data, problem, guess, lambda bias: share * abs(bias[..., 0]), settings, budget)
    machine = Machine(found.beta[:, None], found.bias[0], found.steps, found.certificate, found.w)
    return machine._replace(objective=_objective(problem, found))
