"""Probabilities from decision values: Platt's sigmoid for each pair, coupled across the pairs.

The sigmoid is fitted to held-out decision values, and always rises with the decision value.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import Certificate, combine
from dualfit.runtime.jit import jit, leaf
from dualfit.svm.problem import Problem, Solutions
from dualfit.svm.reductions import warm_started

FOLDS = 5
LEAST_SLOPE = 1e-6
LEAST_PROBABILITY = 1e-7  # of a pair, as in LIBSVM, so that coupling stays well posed
MOST_STEPS = 100


def calibrate(
    problems: Problem,
    beta: Array,
    fitted: Array,
    weights: Array,
    solve: Callable[[Problem], Solutions],
) -> tuple[Array, Certificate]:
    """Each C-SVM's (slope, offset), given its `beta` and `fitted` decisions, and the folds' proof.

    A held-out row keeps its place with both bounds at zero, so the residual gives its decision
    value. Rows lie in the order of a hash, so taking every fifth is a stratified random fold.
    """
    decisions, sizes, certificates = np.empty(len(beta)), np.diff(problems.groups), []
    for fold in range(FOLDS):
        held = problems.rows % FOLDS == fold
        lower, upper = np.where(held, 0, problems.lower), np.where(held, 0, problems.upper)
        solved = solve(warm_started(problems._replace(lower=lower, upper=upper), beta))
        values = problems.target - solved.residual + solved.bias[:, 0].repeat(sizes)
        decisions[held] = values[held]
        certificates.append(solved.certificate)
    sigmoids = []
    for i in map(slice, problems.groups[:-1], problems.groups[1:]):
        sigmoid = _fit_sigmoid(decisions[i], problems.target[i], weights[i])
        # On few rows, each fold's bias leans away from what it holds out. And a ν machine with no
        # margin has none of its folds' scale.
        if sigmoid[0] == LEAST_SLOPE or abs(fitted[i]).max() < 1e-3 * abs(decisions[i]).max():
            sigmoid = _fit_sigmoid(fitted[i], problems.target[i], weights[i])
        sigmoids.append(sigmoid)
    return np.array(sigmoids), combine(certificates)


@leaf
def _log_loss(
    f: Array, y: Array, weights: Array, targets: tuple[float, float], slope: float, offset: float
) -> tuple[float, float, float, float, float, float]:
    """The loss, its gradient in (slope, offset), and its Hessian's three entries."""
    loss = g_slope = g_offset = h_slope = h_both = h_offset = 0.0
    for i in range(len(f)):
        z, target = slope * f[i] + offset, targets[0] if y[i] > 0 else targets[1]
        decay = math.exp(-abs(z))
        p = (1.0 if z > 0 else decay) / (1 + decay)
        loss += weights[i] * ((z if z > 0 else 0.0) + math.log(1 + decay) - target * z)
        pull, bend = weights[i] * (p - target), weights[i] * decay / (1 + decay) ** 2
        g_slope, g_offset = g_slope + pull * f[i], g_offset + pull
        h_slope = h_slope + bend * f[i] ** 2
        h_both = h_both + bend * f[i]
        h_offset = h_offset + bend
    return loss, g_slope, g_offset, h_slope, h_both, h_offset


@jit
def _fit_sigmoid(f: Array, y: Array, weights: Array) -> tuple[float, float]:
    """Newton's method. Platt's targets stay short of 0 and 1, by the rule of succession."""
    positive = negative = 0.0
    for i in range(len(f)):
        positive, negative = positive + weights[i] * (y[i] > 0), negative + weights[i] * (y[i] < 0)
    unit = min((positive + negative) / len(f), 1.0)  # a row counts at least once, on average
    targets = ((positive + unit) / (positive + 2 * unit), unit / (negative + 2 * unit))
    slope, offset = LEAST_SLOPE, math.log((positive + unit) / (negative + unit))
    flat_offset, state = offset, _log_loss(f, y, weights, targets, slope, offset)
    for _ in range(MOST_STEPS):
        loss, g_slope, g_offset, h_slope, h_both, h_offset = state
        h_slope = h_slope * (1 + 1e-10) + 1e-300
        determinant, length = h_slope * h_offset - h_both * h_both, 1.0
        d_slope = (h_both * g_offset - h_offset * g_slope) / determinant
        d_offset = (h_both * g_slope - h_slope * g_offset) / determinant
        if not -(g_slope * d_slope + g_offset * d_offset) > 1e-9 * loss:
            break
        while length > 1e-9:
            state = _log_loss(
                f, y, weights, targets, slope + length * d_slope, offset + length * d_offset
            )
            if state[0] < loss:
                break
            length /= 2
        else:
            break
        slope, offset = slope + length * d_slope, offset + length * d_offset
    return (slope, offset) if slope > LEAST_SLOPE else (LEAST_SLOPE, flat_offset)


def pair_probabilities(decisions: Array, sigmoids: Array) -> Array:
    """Of each pair's positive class, from a line of `decisions` for each pair."""
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-sigmoids[:, :1] * decisions - sigmoids[:, 1:])))


def couple(pairwise: Array, n_classes: int) -> Array:
    """The p that sums to 1 and minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)²."""
    first, second = np.array(list(itertools.combinations(range(n_classes), 2))).T
    r = np.zeros((pairwise.shape[1], n_classes, n_classes))
    r[:, first, second] = np.clip(pairwise.T, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    r[:, second, first] = 1 - r[:, first, second]
    Q = 1 - r * r.transpose(0, 2, 1)  # adding 1 throughout changes nothing where Σp = 1
    every = np.arange(n_classes)
    Q[:, every, every] += np.einsum("nji,nji->ni", r, r)
    p = np.maximum(np.linalg.solve(Q, np.ones((len(Q), n_classes, 1)))[:, :, 0], 1e-300)
    return np.asarray(p / p.sum(axis=1, keepdims=True))
