"""Kernel ridge on awkward tables, against plain NumPy in extended precision.

Any model's objective is at least the optimum. So a reference model tests the lower bound, and the
claim to have converged, even where it is not quite optimal itself.

    python tests/differential_kernel_ridge.py FIRST_SEED COUNT
"""

import itertools
import math
import sys
import warnings
from collections import Counter

import awkward
import numpy as np
from scipy import linalg, sparse
from sklearn.exceptions import ConvergenceWarning

from dualfit import KernelRidge
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.polynomial import PolynomialExpansion

LONG = np.longdouble
KERNELS = ("linear", "poly", "poly", "rbf", "rbf", "laplacian", "cosine", "precomputed", "sigmoid")
NEAR = 2e-6  # of the optimum: twice the relative gap that counts as converged
SLACK = 1e-9  # of the objective, for the rounding of these checks
PERFECT = 1e-14  # of the zero model's objective


def draw_shape(rng, kernel):
    """Sizes straddle those at which monomials, threads, iterations and shards come in."""
    size = rng.random()
    if size < 0.015:
        return rng.integers(1700, 2500), (64 if kernel == "rbf" and rng.random() < 0.5 else 3)
    n = rng.integers(*((4, 70) if size < 0.65 else (150, 290) if size < 0.96 else (550, 650)))
    widths = (1, 2, 3, 5) if kernel == "poly" else (1, 2, 5, 12, 40, 120 if n < 70 else 3)
    return n, rng.choice(widths)


def draw_options(rng, kernel):
    options = {
        "alpha": 1.0 if rng.random() < 0.3 else 10 ** rng.uniform(-6, 4),
        "kernel": kernel,
        "fit_intercept": bool(rng.random() < 0.5),
        "gamma": (None, "scale")[rng.integers(2)],
    }
    if kernel == "poly":
        options |= {"degree": int(rng.integers(1, 4)), "coef0": rng.choice([0.0, 1.0, 1.0, 20.0])}
    return options


def gamma_of(options, X, weights):
    if options["gamma"] is None:
        return 1 / X.shape[1]
    mean = np.average(X.mean(axis=1), weights=weights)
    variance = np.average(((X - mean) ** 2).mean(axis=1), weights=weights)
    return 1 / (X.shape[1] * variance) if variance > 0 else 1.0


def kernel_matrix(kernel, X, gamma, options):
    if kernel in ("rbf", "laplacian"):
        power = 2 if kernel == "rbf" else 1
        distances = sum(abs(column[:, None] - column) ** power for column in X.T)
        return np.exp(-gamma * distances)
    products = X @ X.T
    if kernel == "cosine":
        norms = np.sqrt(np.where(X.any(axis=1), products.diagonal(), 1))
        return products / norms / norms[:, None]
    if kernel == "poly":
        return (gamma * products + options["coef0"]) ** options["degree"]
    return np.tanh(gamma * products + 1)


def polynomial_terms(terms, X, gamma, coef0):
    """Return the monomials, and their coefficients in the kernel. Column −1 holds ones."""
    padded = np.column_stack([X, np.ones(len(X))])
    coefficients = [
        math.factorial(len(term))
        / math.prod(map(math.factorial, Counter(term).values()))
        * math.prod(LONG(coef0) if factor < 0 else gamma for factor in term)
        for term in terms
    ]
    return padded[:, np.array(terms)].prod(axis=2), np.array(coefficients)


def least_squares(M, right):
    """Householder's QR, with the rows sorted by size, in the precision of M."""
    sizes = np.sqrt((M * M).sum(axis=0))
    k, order = M.shape[1], np.argsort(-abs(M / sizes).max(axis=1))
    R = np.column_stack([M / sizes, right])[order]
    for j in range(k):
        v = R[j:, j].copy()
        v[0] += np.copysign(np.sqrt(v @ v), v[0])
        R[j:, j:] -= np.outer(v, 2 / (v @ v or 1) * (v @ R[j:, j:]))
    solution = np.zeros(k, M.dtype)
    for j in reversed(range(k)):
        solution[j] = (R[j, k] - R[j, :k] @ solution) / R[j, j] if R[j, j] else 0
    return solution / sizes


class Problem:
    def __init__(self, y, weights, alpha, has_intercept):
        self.y, self.weights, self.alpha = y.astype(LONG), weights.astype(LONG), alpha
        self.has_intercept = has_intercept
        self.zero_objective = self.at_best_intercept(0 * self.y, 0)

    def objective(self, predicted, squared_norm):
        return (self.weights @ (self.y - predicted) ** 2 + self.alpha * squared_norm) / 2

    def at_best_intercept(self, values, squared_norm):
        intercept = np.average(self.y - values, weights=self.weights) * self.has_intercept
        return self.objective(values + intercept, squared_norm)

    def reference_on_features(self, F, coefficients):
        y, root, magnitudes = self.y, np.sqrt(self.weights), abs(F)
        if self.has_intercept:
            F = F - F[0]
            F, y = (M - np.average(M, 0, self.weights) for M in (F, y))
        A, objectives = F * root[:, None], [self.zero_objective]
        # Where even this precision gives out, a penalty on each column's rounding does better.
        for least in (0, 1e-17):
            roots = np.maximum(np.sqrt(self.alpha / coefficients), least * abs(A).sum(axis=0))
            w = least_squares(np.vstack([A, np.diag(roots)]), np.append(y * root, 0 * roots))
            rounding = np.finfo(LONG).eps * (magnitudes @ abs(w))
            error = np.sqrt(((self.weights * (y - F @ w) * rounding) ** 2).sum())
            error += self.weights @ rounding**2
            objectives.append(self.at_best_intercept(F @ w, w @ (w / coefficients)) + 4 * error)
        return min(objectives)

    def reference_on_kernel(self, K):
        """Refine the solution of the optimality conditions, bordered for an intercept."""
        n, border = len(K), np.full((len(K), 1), LONG(self.has_intercept))
        M = np.block([[K + np.diag(self.alpha / self.weights), border], [border.T, 1 - border[:1]]])
        scales = np.append(1 / np.sqrt(abs(M.diagonal()[:n])), 1)
        factor = linalg.lu_factor((M * scales * scales[:, None]).astype(float))
        solution, right, best = np.zeros(n + 1, LONG), np.append(self.y, 0), self.zero_objective
        for _ in range(3):
            step = (scales * (right - M @ solution)).astype(float)
            solution += scales * linalg.lu_solve(factor, step, check_finite=False)
            values = K @ solution[:n]
            error = np.finfo(LONG).eps * self.alpha * (K.diagonal() @ solution[:n] ** 2)
            best = np.fmin(best, self.at_best_intercept(values, solution[:n] @ values) + 4 * error)
        return best


def squared_norm_of(function, X, gamma, options):
    """Of a model that holds weights on the kernel's features."""
    w = (function.w.toarray() if sparse.issparse(function.w) else function.w)[0].astype(LONG)
    if isinstance(function, LinearExpansion):
        return w @ w
    coefficients = polynomial_terms(function.factors.tolist(), X[:1], gamma, options["coef0"])[1]
    return w @ (w / coefficients)


def check(seed):
    """Return "converged", "unconverged" or "refused". A silent failure is an AssertionError."""
    rng = np.random.default_rng(seed)
    kernel = KERNELS[rng.integers(len(KERNELS))]
    n, k = draw_shape(rng, kernel)
    table, options = awkward.draw(rng, n, k), draw_options(rng, kernel)
    if kernel in ("rbf", "laplacian", "precomputed") and rng.random() < 0.6:
        X = (table.X - table.X.mean(axis=0)) / (table.X.std(axis=0) + 1e-300)
        table = table._replace(X=X.astype(np.float32).astype(float))
    kept = table.row_weights > 0
    X, weights = table.X[kept].astype(LONG), table.row_weights[kept]
    gamma = gamma_of(options, X, weights)
    if kernel == "precomputed":
        K = kernel_matrix("laplacian", table.X, float(gamma), options)
        form = "dense" if table.form == "sparse" else table.form
        K = K.astype(np.float32).astype(float) if form == "float32" else K
        table = table._replace(X=K, form=form)
    case = f"seed {seed}: {n} × {k}, {table.form}, {options}"

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = KernelRidge(**options).fit(table.held(), table.y, table.weights)
        except ValueError as error:
            if "Scale" not in str(error):
                raise
            return "refused"
    proof, predicted = model.certificate_, np.asarray(model.predict(table.held()))[kept]
    case += f"; {proof}"
    assert [w.category for w in caught] == [ConvergenceWarning] * (not proof.converged), case
    problem = Problem(table.y[kept], weights, options["alpha"], options["fit_intercept"])

    is_explicit = isinstance(model._function, LinearExpansion | PolynomialExpansion)
    a = model.dual_coef_[kept].astype(LONG)
    if kernel == "precomputed":
        K = table.X[np.ix_(kept, kept)].astype(LONG)
    elif kernel not in ("linear", "poly"):
        K = kernel_matrix(kernel, X, gamma, options)
    if is_explicit:
        squared_norm = squared_norm_of(model._function, X, gamma, options)
    else:
        # Rounding can depend on a row's place in a batch, but a function has one value at a point.
        _, first, copy_of = np.unique(table.X[kept], axis=0, return_index=True, return_inverse=True)
        predicted = predicted[first][copy_of.ravel()]  # NumPy 2.0.0 gives it two axes
        squared_norm = a @ (predicted - LONG(model.intercept_))
    own = problem.objective(predicted, squared_norm)
    slack = SLACK * abs(own) + PERFECT * problem.zero_objective

    if np.isnan(proof.gap):
        assert "semi-definite" in proof.note, case
        assert np.linalg.eigvalsh(K.astype(float))[0] < 0, case
        error = weights * (problem.y - K @ a - model.intercept_) - options["alpha"] * a
        is_stationary = error @ (error / weights) <= NEAR**2 * 2 * problem.zero_objective
        assert is_stationary or not proof.converged, case
        return "converged" if proof.converged else "unconverged"

    # Two evaluations of the same model differ by rounding, for which the gap must allow.
    assert abs(own - proof.primal) <= slack + 4 * proof.gap, f"{case}; own objective {own}"
    if kernel == "linear":
        reference = problem.reference_on_features(X, np.ones(k, LONG))
    elif kernel == "poly":
        choices = range(-1 if options["coef0"] else 0, k)
        terms = list(itertools.combinations_with_replacement(choices, options["degree"]))
        features = polynomial_terms(terms, X, gamma, options["coef0"])
        reference = problem.reference_on_features(*features)
    else:
        reference = problem.reference_on_kernel(K)
    assert proof.dual <= reference + slack, f"{case}; the optimum is at most {reference}"
    if proof.converged:
        assert proof.relative_gap <= NEAR, case
        assert own <= reference * (1 + NEAR) + slack, f"{case}; the optimum is at most {reference}"
    return "converged" if proof.converged else "unconverged"


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    outcomes = Counter()
    for seed in range(first, first + count):
        try:
            outcome = check(seed)
        except AssertionError as failure:
            outcome = f"failed: {failure}"
        outcomes[outcome.split(":")[0]] += 1
        if outcome != "converged":
            print(seed, outcome, flush=True)
    print(dict(outcomes))
