"""Probabilities from decision values: Platt's sigmoid for each pair, coupled across the pairs.

The sigmoid is fitted only to held-out decision values, and always rises with the decision value.
"""

import math
from collections.abc import Callable

import numpy as np

from dualfit.design.duplicates import Distinct
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import TIME
from dualfit.runtime.jit import jit, leaf
from dualfit.runtime.watch import Watch
from dualfit.svm.problem import Problem, Solutions
from dualfit.svm.reductions import warm_started

FOLDS = 5
LEAST_SLOPE = 1e-6
LEAST_PROBABILITY = 1e-7  # of a pair, as in LIBSVM, so that coupling stays well posed
MOST_STEPS = 100
# Of a pair that lacks a class. It turns a decision value of 1 into a probability of 1.
CERTAIN_SLOPE = 40.0
MOST_MAKE_UP = 2.0  # a fold that holds out one of two rows doubles the other's bound
NO_SCALE = 1e-3  # a ν machine whose values are this share of its folds' has no margin


def held_out_weights(distinct: Distinct, weights: Array) -> Array:
    """Return, for each fold, how much of each distinct row's weight it holds out.

    The user's rows are dealt to the folds in turn, so that equal rows part as any others would.
    They lie by class and then in the order of a hash, so the folds are stratified and random.
    """
    folds = np.zeros(len(weights), np.intp)
    folds[distinct.members] = np.arange(len(distinct.members)) % FOLDS
    return distinct.total((folds == np.arange(FOLDS)[:, None]) * weights)


def calibrate(
    problems: Problem,
    edges: Array,
    found: Solutions,
    held: Array,
    solve: Callable[[Problem], Solutions],
    watch: Watch,
) -> tuple[Array, str]:
    """Return each C-SVM's (slope, offset), and why its folds fell short, if they did.

    Each class of each problem starts at one of the `edges`, and `held` is as above. A held-out row
    keeps its place with both bounds at zero, so the residual gives its decision value.
    """
    weights, held = held.sum(axis=0), held.copy()
    kept, sizes = (1 - np.eye(FOLDS)) @ held, np.diff(problems.groups)
    class_totals = np.add.reduceat(kept, edges[:-1], axis=1)
    has_both = (class_totals[:, ::2] > 0) & (class_totals[:, 1::2] > 0)
    # Each class makes up for what it loses, or else the bias would lean away from the held-out
    # rows. On a few rows, that would turn their decision values round.
    with np.errstate(divide="ignore"):
        make_up = np.minimum(np.add.reduceat(weights, edges[:-1]) / class_totals, MOST_MAKE_UP)
    decisions, note = np.zeros(held.shape), ""
    for fold in range(FOLDS):
        if watch.expired():
            held[fold:], note = 0, TIME
            break
        factors = kept[fold] / weights * make_up[fold].repeat(np.diff(edges))
        lower, upper = np.where(factors > 0, [problems.lower, problems.upper], 0) * factors
        posed = problems._replace(lower=lower, upper=upper)
        solved = solve(warm_started(posed, found.beta * factors))
        if not solved.certificate.converged:
            note = solved.certificate.note
        if TIME in note:  # what is left of the start has seen the held-out rows
            held[fold:] = 0
            break
        decisions[fold] = _values(problems, solved)
        held[fold] *= has_both[fold].repeat(sizes)

    variables, folds = held.T.nonzero()
    values, signs = decisions[folds, variables], problems.target[variables]
    shares, starts = held[folds, variables], np.searchsorted(variables, edges)
    scales = np.maximum.reduceat(abs(_values(problems, found)), problems.groups[:-1])
    sigmoids = np.empty((len(sizes), 2))
    for k in range(len(sizes)):
        own, tested = slice(*edges[[2 * k, 2 * k + 2]]), slice(*starts[[2 * k, 2 * k + 2]])
        has_evidence = starts[2 * k] < starts[2 * k + 1] < starts[2 * k + 2]
        if has_evidence and scales[k] > NO_SCALE * abs(values[tested]).max():
            sigmoids[k] = _fit_sigmoid(values[tested], signs[tested], shares[tested])
        elif has_evidence or TIME in note:  # only the classes' frequencies are known
            sigmoids[k] = _fit_sigmoid(np.zeros(sizes[k]), problems.target[own], weights[own])
        else:
            sigmoids[k] = _through_the_margins(problems.target[own], weights[own])
    return sigmoids, note


def _values(problems: Problem, found: Solutions) -> Array:
    return problems.target - found.residual + found.bias[:, 0].repeat(np.diff(problems.groups))


def _through_the_margins(y: Array, weights: Array) -> tuple[float, float]:
    """A class of one row cannot be held out. Then the margins are given Platt's two targets."""
    counts = weights / weights.mean()
    above, below = math.log1p(counts[y > 0].sum()), -math.log1p(counts[y < 0].sum())
    return (above - below) / 2, (above + below) / 2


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
    first, second = np.triu_indices(n_classes, 1)
    r = np.zeros((pairwise.shape[1], n_classes, n_classes))
    r[:, first, second] = np.clip(pairwise.T, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    r[:, second, first] = 1 - r[:, first, second]
    Q = 1 - r * r.transpose(0, 2, 1)  # adding 1 throughout changes nothing where Σp = 1
    every = np.arange(n_classes)
    Q[:, every, every] += np.einsum("nji,nji->ni", r, r)
    p = np.maximum(np.linalg.solve(Q, np.ones((len(Q), n_classes, 1)))[:, :, 0], 1e-300)
    return np.asarray(p / p.sum(axis=1, keepdims=True))
