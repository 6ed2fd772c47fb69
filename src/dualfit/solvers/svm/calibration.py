"""Probabilities from decision values: Platt's sigmoid for each pair, coupled across the pairs.

The sigmoid is fitted only to held-out decision values, and always rises with the decision value.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.jit import jit, leaf
from dualfit.runtime.status import Status
from dualfit.solvers.svm.calibration_folds import FOLDS
from dualfit.solvers.svm.certificate import NOTES
from dualfit.solvers.svm.problem import Problem, Solutions
from dualfit.solvers.svm.reductions import warm_started

LEAST_SLOPE = 1e-6
LEAST_PROBABILITY = 1e-7  # of a pair, as in LIBSVM, so that coupling stays well posed
MOST_STEPS = 100
# Of a pair that lacks a class. It turns a decision value of 1 into a probability of 1.
CERTAIN_SLOPE = 40.0
MOST_MAKE_UP = 2.0  # a fold that has lost most of a class's weight raises its bounds no further
MOST_DRIFT = 0.05  # of the margin: a larger change in the bias goes with a change in w
NO_SCALE = 1e-3  # a ν machine whose values are this share of its folds' has no margin


def calibrate(
    problems: Problem,
    edges: Array,
    found: Solutions,
    held: Array,
    solve: Callable[[Problem], Solutions],
    budget: Budget,
) -> tuple[Array, Status]:
    """Return each C-SVM's (slope, offset), and why its folds fell short, if they did.

    Each class of each problem starts at one of the `edges`, and `held` has the folds' test weights.
    A held-out row keeps its place with both bounds at zero, so the residual gives its value.
    """
    weights = held.sum(axis=0)
    held = held.copy()
    kept = (1 - np.eye(FOLDS)) @ held
    sizes = np.diff(problems.groups)
    class_totals = np.add.reduceat(kept, edges[:-1], axis=1)
    has_both = (class_totals[:, ::2] > 0) & (class_totals[:, 1::2] > 0)
    # Each fold restores the balance of its classes' bounds, or else its bias would lean away from
    # the held-out rows. On a few rows, that would turn their decision values round.
    shares = class_totals / np.add.reduceat(weights, edges[:-1])
    mean_shares = ((shares[:, ::2] + shares[:, 1::2]) / 2).repeat(2, axis=1)
    make_up = mean_shares / np.maximum(shares, mean_shares / MOST_MAKE_UP + 1e-300)
    drifts = np.zeros(len(sizes))  # of the folds' mean bias, from the model's own
    decisions = np.zeros(held.shape)
    status = Status.CONVERGED
    for fold in range(FOLDS):
        if budget.expired():
            held[fold:] = 0
            status = Status.TIME_LIMIT
            break
        factors = kept[fold] / weights * make_up[fold].repeat(np.diff(edges))
        lower, upper = np.where(factors > 0, [problems.lower, problems.upper], 0) * factors
        posed = problems._replace(lower=lower, upper=upper)
        solved = solve(warm_started(posed, found.beta * factors))
        if not solved.certificate.converged:
            status = solved.certificate.status
        if status is Status.TIME_LIMIT:  # what is left of the start has seen the held-out rows
            held[fold:] = 0
            break
        decisions[fold] = _values(problems, solved)
        held[fold] *= has_both[fold].repeat(sizes)
        drifts += has_both[fold] * (solved.bias[:, 0] - found.bias[:, 0]) / FOLDS

    variables, folds = held.T.nonzero()
    values = decisions[folds, variables]
    signs = problems.target[variables]
    counts = held[folds, variables]
    starts = np.searchsorted(variables, edges)
    scales = np.maximum.reduceat(abs(_values(problems, found)), problems.groups[:-1])
    drifts = np.minimum(abs(drifts), MOST_DRIFT * np.minimum(scales, 1))
    sigmoids = np.empty((len(sizes), 2))
    for k in range(len(sizes)):
        own = slice(*edges[[2 * k, 2 * k + 2]])
        tested = slice(*starts[[2 * k, 2 * k + 2]])
        has_evidence = starts[2 * k] < starts[2 * k + 1] < starts[2 * k + 2]
        if has_evidence and scales[k] > NO_SCALE * abs(values[tested]).max():
            sigmoids[k] = _fit_sigmoid(values[tested], drifts[k], signs[tested], counts[tested])
        elif has_evidence or status is Status.TIME_LIMIT:  # only the classes' frequencies are known
            sigmoids[k] = _fit_sigmoid(np.zeros(sizes[k]), 0.0, problems.target[own], weights[own])
        else:
            sigmoids[k] = _through_the_margins(problems.target[own], weights[own])
    return sigmoids, status


def fit_sigmoid(values: Array, signs: Array, weights: Array) -> tuple[float, float]:
    """Return the (slope, offset) for held-out decision `values`, of rows with these `signs`."""
    slope, offset = _fit_sigmoid(values, 0.0, signs, weights)
    return slope, offset


def short_folds(proof: Certificate, status: Status) -> Certificate:
    """Add to a machine's certificate that the folds behind its probabilities ended so."""
    if status is Status.CONVERGED or not proof.converged:
        return proof
    note = f"The folds behind the probabilities fell short. {NOTES[status]}"
    return replace(proof, status=status, note=note)


def _values(problems: Problem, found: Solutions) -> Array:
    return problems.target - found.residual + found.bias[:, 0].repeat(np.diff(problems.groups))


def _through_the_margins(y: Array, weights: Array) -> tuple[float, float]:
    """Give the margins Platt's two targets, since a class of one row cannot be held out."""
    counts = weights / weights.mean()
    above = math.log1p(counts[y > 0].sum())
    below = -math.log1p(counts[y < 0].sum())
    return (above - below) / 2, (above + below) / 2


@leaf
def _log_loss(
    f: Array,
    drift: float,
    y: Array,
    weights: Array,
    targets: tuple[float, float],
    slope: float,
    offset: float,
) -> tuple[float, float, float, float, float, float]:
    """Return the loss, its gradient in (slope, offset), and its Hessian's three entries."""
    loss = g_slope = g_offset = h_slope = h_both = h_offset = 0.0
    for k in range(2 * len(f)):
        i = k // 2
        value = f[i] + drift if k % 2 else f[i] - drift
        z = slope * value + offset
        target = targets[0] if y[i] > 0 else targets[1]
        decay = math.exp(-abs(z))
        p = (1.0 if z > 0 else decay) / (1 + decay)
        loss += weights[i] * ((z if z > 0 else 0.0) + math.log(1 + decay) - target * z)
        gradient = weights[i] * (p - target)
        curvature = weights[i] * decay / (1 + decay) ** 2
        g_slope += gradient * value
        g_offset += gradient
        h_slope += curvature * value**2
        h_both += curvature * value
        h_offset += curvature
    return loss, g_slope, g_offset, h_slope, h_both, h_offset


@jit
def _fit_sigmoid(f: Array, drift: float, y: Array, weights: Array) -> tuple[float, float]:
    """Fit (slope, offset) by Newton's method, to Platt's targets, which stay short of 0 and 1.

    The model's values may be off the folds' by a `drift`, so each counts once on either side. With
    a narrow kernel they hardly vary, and a steep sigmoid would magnify that drift.
    """
    positive = negative = 0.0
    for i in range(len(f)):
        positive += weights[i] if y[i] > 0 else 0.0
        negative += weights[i] if y[i] < 0 else 0.0
    unit = min((positive + negative) / len(f), 1.0)  # a row counts at least once, on average
    targets = ((positive + unit) / (positive + 2 * unit), unit / (negative + 2 * unit))
    slope = LEAST_SLOPE
    offset = math.log((positive + unit) / (negative + unit))
    flat_offset = offset
    state = _log_loss(f, drift, y, weights, targets, slope, offset)
    for _ in range(MOST_STEPS):
        loss, g_slope, g_offset, h_slope, h_both, h_offset = state
        h_slope = h_slope * (1 + 1e-10) + 1e-300
        determinant = h_slope * h_offset - h_both * h_both
        length = 1.0
        d_slope = (h_both * g_offset - h_offset * g_slope) / determinant
        d_offset = (h_both * g_slope - h_slope * g_offset) / determinant
        if not -(g_slope * d_slope + g_offset * d_offset) > 1e-9 * loss:
            break
        while length > 1e-9:
            state = _log_loss(
                f, drift, y, weights, targets, slope + length * d_slope, offset + length * d_offset
            )
            if state[0] < loss:
                break
            length /= 2
        else:
            break
        slope = slope + length * d_slope
        offset = offset + length * d_offset
    return (slope, offset) if slope > LEAST_SLOPE else (LEAST_SLOPE, flat_offset)


def pair_probabilities(decisions: Array, sigmoids: Array) -> Array:
    """Return the probability of each pair's positive class, from its line of `decisions`."""
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-sigmoids[:, :1] * decisions - sigmoids[:, 1:])))


def couple(pairwise: Array, n_classes: int) -> Array:
    """Return the p that sums to 1 and minimises Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)², as Wu, Lin and Weng do."""
    first, second = np.triu_indices(n_classes, 1)
    r = np.zeros((pairwise.shape[1], n_classes, n_classes))
    r[:, first, second] = np.clip(pairwise.T, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    r[:, second, first] = 1 - r[:, first, second]
    Q = 1 - r * r.transpose(0, 2, 1)  # adding 1 throughout changes nothing where Σp = 1
    every = np.arange(n_classes)
    Q[:, every, every] += np.einsum("nji,nji->ni", r, r)
    p = np.maximum(np.linalg.solve(Q, np.ones((len(Q), n_classes, 1)))[:, :, 0], 1e-300)
    return np.asarray(p / p.sum(axis=1, keepdims=True))
