"""Fit one seeded, awkward support vector machine, and check its certificate in plain NumPy.

`python tests/differential_svm.py FIRST LAST` runs a range of seeds and counts the outcomes.
"""

import collections
import copy
import itertools
import math
import sys
import warnings
from typing import NamedTuple
from unittest import mock

import awkward
import numpy as np
from differential_kernel_ridge import polynomial_terms
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from truth import dense, kernel_matrix

import dualfit
from dualfit.estimators import lazy
from dualfit.kernels.polynomial import PolynomialExpansion

LONG = np.longdouble
AGREEMENT = 1e-6  # between an objective in the certificate and the one that is recomputed here
ROUNDING = 1e-13  # of a sum, relative to the size of its terms
MOST_PEER_ROWS = 130  # beyond, the multipliers' own dual objective is the only proof
LINEAR = (dualfit.LinearSVC, dualfit.LinearSVR)
CLASSIFIERS = (dualfit.SVC, dualfit.NuSVC, dualfit.LinearSVC)
# Each pair lies on both sides of a size at which the solver changes.
ROWS = [250, 262, 505, 520]
RARE_ROWS = [1020, 1030, 2040, 2060, 2600]
COLUMNS = [31, 33, 60, 70]
RARE_COLUMNS = [150, 690, 720]


class Machine(NamedTuple):
    """One problem and the model that was returned for it."""

    rows: np.ndarray
    y: np.ndarray  # −1 and +1 for a classifier
    beta: np.ndarray | None  # for each of the rows, if the model tells
    w: np.ndarray | None
    intercept: float
    values: np.ndarray | None = None  # its decision values, where β does not give them exactly
    squared_norm: float | None = None  # of the weights of its monomials, if it has those


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_model(rng):
    C = 10 ** rng.uniform(-3, 6 if rng.random() < 0.3 else 2)
    epsilon, nu = pick(rng, [0.0, 0.01, 0.1, 0.5]), rng.uniform(0.05, 0.9)
    kernel = pick(rng, ["rbf", "rbf", "rbf", "linear", "linear", "laplacian", "poly"])
    linear = {"C": C, "fit_intercept": rng.random() < 0.85}
    return pick(
        rng,
        [
            dualfit.SVC(C=C, kernel=kernel),
            dualfit.SVC(C=C, kernel=kernel),
            dualfit.SVC(C=math.inf if rng.random() < 0.3 else C, kernel=kernel),
            dualfit.SVR(C=C, kernel=kernel, epsilon=epsilon),
            dualfit.SVR(C=C, kernel=kernel, epsilon=epsilon),
            dualfit.NuSVC(kernel=kernel),
            dualfit.NuSVR(C=C, kernel=kernel, nu=nu),
            dualfit.OneClassSVM(kernel=kernel, nu=nu),
            dualfit.LinearSVC(**linear),
            dualfit.LinearSVC(loss="hinge", **linear),
            dualfit.LinearSVC(penalty="l1", **linear),
            dualfit.LinearSVR(epsilon=epsilon, **linear),
            dualfit.LinearSVR(epsilon=epsilon, loss="squared_epsilon_insensitive", **linear),
        ],
    )


def draw_case(seed):
    """Return an unfitted model, a table, and the targets."""
    rng = np.random.default_rng(seed)
    model, chance = draw_model(rng), rng.random()
    n = pick(rng, RARE_ROWS if chance < 0.02 else ROWS if chance < 0.12 else range(8, 130))
    chance = rng.random()
    k = pick(rng, RARE_COLUMNS if chance < 0.02 else COLUMNS if chance < 0.12 else range(1, 12))
    table = awkward.draw(rng, n, min(k, 200_000 // n))
    y, weights = table.y, table.row_weights
    if isinstance(model, CLASSIFIERS):
        classes = pick(rng, [2, 2, 2, 3, 4])
        y = np.argsort(np.argsort(y)) * classes // n
    if isinstance(model, dualfit.NuSVC):  # a large share of the most that is feasible
        totals = np.bincount(y, weights)
        least = totals[totals > 0].min()
        model.nu = rng.uniform(0.9, 1) * 2 * least / (least + totals.max())
    if isinstance(model, dualfit.OneClassSVM) and model.kernel == "linear":
        table = table._replace(X=abs(table.X))  # no plane parts the origin from rows around it
    if not isinstance(model, LINEAR):
        model.gamma = 10 ** rng.uniform(-1, 1) / (table.X.var(axis=0).sum() or 1)
        if model.kernel == "laplacian":
            model.gamma = math.sqrt(model.gamma / k)
        if model.kernel == "poly":
            model.gamma, model.coef0 = 1 / ((table.X**2).sum(axis=1).mean() or 1), 1.0
    return model, table, y


def machines(model, y):
    """Read each problem's model from the public attributes."""
    every, intercepts = np.arange(len(y)), np.ravel(model.intercept_)
    W = np.atleast_2d(dense(model.coef_)) if hasattr(model, "coef_") else None
    table = None
    if model.dual_coef_ is not None:
        table = np.zeros((model.dual_coef_.shape[0], len(y)))
        table[:, model.support_] = dense(model.dual_coef_)
    n_classes = len(getattr(model, "classes_", ()))
    if n_classes > 2 and not isinstance(model, LINEAR):
        for pair, (i, j) in enumerate(itertools.combinations(range(n_classes), 2)):
            rows = np.flatnonzero((y == i) | (y == j))
            beta = np.where(y[rows] == i, table[j - 1, rows], table[i, rows])
            w = None if W is None else W[pair]
            yield Machine(rows, np.where(y[rows] == i, 1.0, -1.0), beta, w, intercepts[pair])
        return
    for line in range(n_classes if n_classes > 2 else 1):
        target = np.where(y == line + (n_classes == 2), 1.0, -1.0) if n_classes else y
        beta, w = (None if values is None else values[line] for values in (table, W))
        yield Machine(every, target, beta, w, intercepts[line % len(intercepts)])


def gram(model, X):
    return kernel_matrix(model.kernel, X, X, model.gamma, model.degree, model.coef0)


def is_squared(model):
    return "squared" in getattr(model, "loss", "")


def objective(model, machine, X, weights):
    """Return the primal objective that the docs state, and what rounding could change it by."""
    if machine.w is None:
        K = gram(model, X).astype(LONG if len(X) < 600 else float)
        f, sizes = K @ machine.beta, abs(K) @ abs(machine.beta)
        f = f if machine.values is None else machine.values - machine.intercept
        penalty, doubt = machine.beta @ f / 2, 4e-16 * abs(machine.beta) @ sizes
        if machine.squared_norm is not None:
            penalty = machine.squared_norm / 2
    else:
        w = machine.w.astype(LONG)
        f, sizes, doubt = X @ w, abs(X) @ abs(w), 0.0
        penalty = abs(w).sum() if getattr(model, "penalty", "") == "l1" else w @ w / 2
    f, noise = f + machine.intercept, 4e-16 * (sizes + abs(machine.intercept) + 1)
    values = [
        _with_loss(model, machine, penalty, f + shift, weights)
        for shift in (0, noise * np.sign(f - machine.y), -noise * np.sign(f - machine.y))
    ]
    if isinstance(model, dualfit.NuSVC):
        doubt *= nu_scale(model, machine, weights) ** 2
    return float(values[0]), float(doubt + np.ptp(values)) if np.isfinite(values).all() else 0.0


def _with_loss(model, machine, penalty, f, weights):
    y, total = machine.y, weights.sum()
    if isinstance(model, dualfit.OneClassSVM):
        return penalty + model.nu * total * machine.intercept + weights @ np.maximum(-f, 0)
    if isinstance(model, dualfit.NuSVC):
        rho = nu_scale(model, machine, weights)
        return rho**2 * penalty + rho * (weights @ np.maximum(1 - y * f, 0) - model.nu * total)
    if isinstance(model, dualfit.NuSVR):
        tubes = np.append(abs(y - f), 0).astype(float)
        losses = np.maximum(tubes[:-1] - tubes[:, None], 0) @ weights
        return penalty + model.C * (model.nu * total * tubes + losses).min()
    slack = 1 - y * f if isinstance(model, CLASSIFIERS) else abs(y - f) - model.epsilon
    loss = weights @ np.maximum(slack, 0) ** (1 + is_squared(model))
    return penalty + (model.C * loss if loss else 0)


def nu_scale(model, machine, weights):
    """What takes a ν classifier back from a margin of 1 to multipliers within the weights."""
    size = abs(machine.beta).sum()
    return model.nu * weights.sum() / size if size else 0.0


def dual_objective(model, machine, X, weights):
    """Check that the multipliers are feasible, and return the bound that they give."""
    beta, y = machine.beta.astype(LONG), machine.y
    is_one_class = isinstance(model, dualfit.OneClassSVM)
    if isinstance(model, dualfit.NuSVC):
        beta = beta * nu_scale(model, machine, weights)
    with np.errstate(invalid="ignore"):
        bounds = np.where(weights > 0, getattr(model, "C", 1.0) * weights, 0)
    size = abs(beta).sum()
    assert is_squared(model) or (abs(beta) <= bounds * (1 + 1e-9)).all()
    assert not isinstance(model, CLASSIFIERS) or (y * beta >= 0).all()
    assert not is_one_class or (beta >= 0).all()
    if getattr(model, "fit_intercept", True):
        total = model.nu * weights.sum() if is_one_class else 0
        assert abs(beta.sum() - total) <= 1e-9 * max(size, bounds[bounds < np.inf].sum() * 1e-3)
    linear = y @ beta - getattr(model, "epsilon", 0) * size
    if isinstance(model, dualfit.NuSVC | dualfit.OneClassSVM):
        linear = 0
    if is_squared(model):
        linear -= (beta[bounds > 0] ** 2 / bounds[bounds > 0]).sum() / 4
    if machine.w is None:
        return float(linear - beta @ (gram(model, X) @ beta) / 2)
    if getattr(model, "fit_intercept", not is_one_class):
        X = X - np.median(X, axis=0)
    # In a column of huge units, the last digits of β decide Xᵀβ. They could be any others.
    implied = beta @ X
    noise = ROUNDING * np.linalg.norm(machine.beta) * np.linalg.norm(X, axis=0)
    noise *= size / (abs(machine.beta).sum() or 1)
    if isinstance(model, dualfit.NuSVR):  # a row's coefficient is a difference of two multipliers
        noise = ROUNDING * np.linalg.norm(bounds) * np.linalg.norm(X, axis=0)
    implied = np.maximum(abs(implied) - noise, 0)
    return float(linear - implied @ implied / 2)


def linear_peer(model, machine, X, weights):
    """Return Clarabel's solution of the primal, which it finds on standardised columns."""
    import clarabel

    X, y, C = X[weights > 0], machine.y[weights > 0], model.C * weights[weights > 0]
    has_bias, (n, k) = getattr(model, "fit_intercept", True), X.shape
    centre = X.mean(axis=0) * has_bias
    scale = np.maximum(np.sqrt(((X - centre) ** 2).mean(axis=0)), 1)
    A = np.c_[(X - centre) / scale, np.full(n, has_bias)]
    # The variables are w, b, the rows' slacks, and bounds on |w|.
    slacks, free = np.c_[-np.eye(n), np.zeros((n, k))], np.zeros((k, n + 1))
    blocks = [(np.c_[0 * A, slacks], np.zeros(n))]
    if isinstance(model, CLASSIFIERS):
        blocks.append((np.c_[-y[:, None] * A, slacks], -np.ones(n)))
    else:
        blocks += [(np.c_[sign * A, slacks], model.epsilon + sign * y) for sign in (1, -1)]
    blocks += [(np.c_[sign * np.eye(k), free, -np.eye(k)], np.zeros(k)) for sign in (1, -1)]
    is_l1, squared = getattr(model, "penalty", "") == "l1", is_squared(model)
    P = np.r_[np.zeros(k + 1), 2 * C * squared, (not is_l1) / scale**2]
    q = np.r_[np.zeros(k + 1), C * (not squared), is_l1 / scale]
    G, h = map(np.concatenate, zip(*blocks, strict=True))
    options = clarabel.DefaultSettings()
    options.verbose = False
    cones = [clarabel.NonnegativeConeT(len(h))]
    solver = clarabel.DefaultSolver(
        sparse.diags(P, format="csc"), q, sparse.csc_matrix(G), h, cones, options
    )
    x = np.nan_to_num(solver.solve().x)
    w = x[:k] / scale
    return machine._replace(w=w, intercept=x[k] * has_bias - centre @ w)


def kernel_peer(model, machine, X, weights):
    """Return LIBSVM's solution, as far as it gets in a bounded number of steps."""
    kept = np.flatnonzero(weights)
    shared = {name: vars(model)[name] for name in ("C", "nu", "epsilon") if name in vars(model)}
    peer = getattr(svm, type(model).__name__)(kernel="precomputed", max_iter=20_000, **shared)
    try:
        with warnings.catch_warnings(action="ignore"):
            peer.fit(gram(model, X[kept]), machine.y[kept], weights[kept])
    except ValueError:  # it lacks a class, or its coefficients are not finite
        return machine
    beta = np.zeros(len(X))
    beta[kept[peer.support_]] = peer.dual_coef_[0]
    return Machine(machine.rows, machine.y, beta, None, peer.intercept_[0])


def best_known(model, machine, X, weights):
    """Return the objective of an independent solver's model, which no true bound can exceed."""
    is_plain = not hasattr(model, "nu") and math.inf > model.C
    if machine.w is not None and not is_plain:
        return math.inf  # LIBSVM's kernel values cannot carry these units
    peer = (kernel_peer if machine.w is None else linear_peer)(model, machine, X, weights)
    return sum(objective(model, peer, X, weights))


def polynomial_values(model, X):
    """A polynomial machine may hold the weights of its monomials, and predict with those."""
    if getattr(model, "kernel", "") != "poly":
        return None
    if isinstance(model, CLASSIFIERS):
        model = copy.copy(model).set_params(decision_function_shape="ovo")
    return getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1)


def verify(model, X, y, weights=None):
    """Assert that dual ≤ optimum ≤ primal = the model's own objective, and `converged`."""
    weights = np.ones(len(X)) if weights is None else weights
    proof, (own, noise, bound, best) = model.certificate_, np.zeros(4)
    has_bound = getattr(model, "penalty", "l2") == "l2" and model.dual_coef_ is not None
    values = polynomial_values(model, X)
    for line, machine in enumerate(machines(model, y)):
        if values is not None:
            machine = machine._replace(values=values[machine.rows, line])
        if isinstance(function := getattr(model, "_function", None), PolynomialExpansion):
            terms = polynomial_terms(function.factors.tolist(), X[:1], model.gamma, model.coef0)
            machine = machine._replace(squared_norm=function.w[line] ** 2 @ (1 / terms[1]))
        given = model, machine, X[machine.rows], weights[machine.rows]
        if isinstance(model, dualfit.NuSVC) and not machine.beta.any():  # it lacks a class
            continue
        value, rounding = objective(*given)
        own, noise = own + value, noise + rounding
        bound += dual_objective(*given) if has_bound else math.inf
        is_small = len(machine.rows) <= MOST_PEER_ROWS
        best += min(value + rounding, best_known(*given) if is_small else math.inf)
    size = max(abs(own), abs(proof.dual), proof.floor)
    slack = AGREEMENT * size
    assert own == proof.primal or abs(own - proof.primal) <= slack + noise, (own, proof)
    assert proof.dual <= best + slack + noise, (best, proof)
    assert proof.dual <= bound + slack + noise, (bound, proof)
    if proof.converged:
        assert own - proof.dual <= model.tol * size + slack, (own, proof)
        assert proof.relative_gap <= model.tol, proof
        assert proof.violation <= model.tol, proof


def check(seed):
    """Return "converged", "unconverged" or "refused". A silent failure is an `AssertionError`."""
    model, table, y = draw_case(seed)
    # Most small Dask arrays are gathered, as they are by default. The others stay in shards.
    threshold = 0 if seed % 4 == 0 else lazy.SMALL_VALUES
    with (
        warnings.catch_warnings(record=True) as caught,
        mock.patch.object(lazy, "SMALL_VALUES", threshold),
    ):
        warnings.simplefilter("always")
        try:
            model.fit(table.held(), y, table.weights)
        except dualfit.NotSeparableError:
            return "refused"
    assert [warning.category for warning in caught] == [ConvergenceWarning] * (
        not model.certificate_.converged
    ), [str(warning.message) for warning in caught]
    if "margin is zero" not in model.certificate_.note:  # or else it has no scale to go back to
        verify(model, table.X, y, table.row_weights)
    return "converged" if model.certificate_.converged else "unconverged"


if __name__ == "__main__":
    print(collections.Counter(map(check, range(*map(int, sys.argv[1:])))))
