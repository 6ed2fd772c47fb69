"""Answers that owe nothing to dualfit: rational arithmetic, and KKT conditions in plain NumPy."""

from fractions import Fraction

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

rational = np.frompyfunc(lambda value: Fraction(float(value)), 1, 1)
VANISHING = Fraction(1, 10**120)


def exact_ridge(X, y, alpha=0.0, weights=None, factors=None, intercept=True):
    """(coef, intercept). A vanishing penalty stands in for none, and picks the minimum norm."""
    n, k = X.shape
    A = rational(np.column_stack([np.ones(n), X]) if intercept else X)
    weighted = A.T * rational(np.ones(n) if weights is None else weights)
    M = np.column_stack([weighted @ A, weighted @ rational(y)])
    for j, factor in enumerate(np.ones(k) if factors is None else factors):
        M[j + intercept, j + intercept] += Fraction(alpha) * Fraction(factor) + VANISHING
    for i in range(len(M)):
        M[i] /= M[i, i]
        others = np.arange(len(M)) != i
        M[others] -= np.outer(M[others, i], M[i])
    solution = M[:, -1].astype(float)
    return (solution[1:], solution[0]) if intercept else (solution, 0.0)


def exact_leave_one_out(X, y, alpha):
    errors = []
    for i in range(len(y)):
        coef, intercept = exact_ridge(np.delete(X, i, 0), np.delete(y, i), alpha)
        errors.append(y[i] - X[i] @ coef - intercept)
    return np.array(errors)


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def numpy_ridge(X, Y, alpha, weights=None, factors=None):
    """By an SVD of the stacked problem, for well-scaled data of any size."""
    X = dense(X).astype(float)
    weights = np.ones(len(X)) if weights is None else weights
    x_mean, y_mean = np.average(X, 0, weights), np.average(Y, 0, weights)
    penalty = np.diag(np.sqrt(alpha * (np.ones(X.shape[1]) if factors is None else factors)))
    A = np.vstack(
        [(X - x_mean - np.average(X - x_mean, 0, weights)) * np.sqrt(weights)[:, None], penalty]
    )
    B = np.concatenate(
        [((Y - y_mean).T * np.sqrt(weights)).T, np.zeros((len(penalty), *Y.shape[1:]))]
    )
    coef = np.linalg.lstsq(A, B, rcond=1e-11)[0]
    return coef, y_mean - x_mean @ coef


def planted_lasso(X, coef, alpha):
    """A y for which `coef` meets the optimality conditions on the centred X."""
    support = np.flatnonzero(coef)
    residual = len(X) * alpha * np.linalg.pinv(X[:, support].T) @ np.sign(coef[support])
    assert abs(np.delete(X.T @ residual, support)).max(initial=0) < len(X) * alpha
    return X @ coef + residual


def elastic_net_violation(X, y, coef, intercept, l1, l2, weights=None, positive=False):
    """The largest KKT violation, relative to the norms of its column and of y."""
    X, weights = dense(X), np.ones(len(y)) if weights is None else weights
    residual = y - X @ coef - intercept
    centred = X - np.average(X, 0, weights)
    pull = centred.T @ (weights * residual) - l2 * coef
    at_zero = np.maximum((pull if positive else abs(pull)) - l1, 0)
    violations = np.where(coef == 0, at_zero, abs(pull - l1 * np.sign(coef)))
    scale = np.sqrt(weights @ (y - np.average(y, weights=weights)) ** 2)
    mean_residual = abs(weights @ residual) / np.sqrt(weights.sum())
    return max((violations / (np.sqrt(weights @ centred**2) + 1e-300)).max(), mean_residual) / scale


def kernel_matrix(kernel, A, B, gamma=1.0, degree=3, coef0=0.0):
    A, B = dense(A).astype(float), dense(B).astype(float)
    return {
        "linear": lambda: A @ B.T,
        "poly": lambda: (gamma * A @ B.T + coef0) ** degree,
        "sigmoid": lambda: np.tanh(gamma * A @ B.T + coef0),
        "rbf": lambda: np.exp(-gamma * cdist(A, B, "sqeuclidean")),
        "laplacian": lambda: np.exp(-gamma * cdist(A, B, "cityblock")),
    }[kernel]()


def model_kernel(model, A, B):
    return kernel_matrix(model.kernel, A, B, model._gamma, model.degree, model.coef0)


def coefficients(model, n):
    beta = np.zeros(n)
    beta[model.support_] = dense(model.dual_coef_)[0]
    return beta


def svc_conditions(model, X, y, weights=1.0):
    """The KKT violation and the dual objective of a binary SVC, with f = Kβ and the bounds."""
    sign, beta = np.where(y == model.classes_[1], 1.0, -1.0), coefficients(model, len(y))
    lower, upper = np.sort([0 * sign, model.C * weights * sign], axis=0)
    assert ((lower <= beta) & (beta <= upper)).all()
    assert abs(beta.sum()) <= 1e-9 * abs(beta).sum()
    f = model_kernel(model, X, X[model.support_]) @ beta[model.support_]
    violation = (sign - f)[beta < upper].max() - (sign - f)[beta > lower].min()
    return violation, sign @ beta - beta @ f / 2, f


def quadratic_programme(K, target, lower, upper, sums):
    """The largest tᵀβ − ½βᵀKβ, by Clarabel. `sums` pairs each group's indicator with its total."""
    import clarabel

    n, rows = len(target), np.array([indicator for indicator, _ in sums], float)
    bounds, limits = np.vstack([np.eye(n), -np.eye(n)]), np.concatenate([upper, -lower])
    finite = np.isfinite(limits)
    options = clarabel.DefaultSettings()
    options.verbose = False
    solution = clarabel.DefaultSolver(
        sparse.csc_matrix(np.triu(K)),
        -target,
        sparse.csc_matrix(np.vstack([rows, bounds[finite]])),
        np.concatenate([[total for _, total in sums], limits[finite]]),
        [clarabel.ZeroConeT(len(sums)), clarabel.NonnegativeConeT(int(finite.sum()))],
        options,
    ).solve()
    return -solution.obj_val if str(solution.status) == "Solved" else None


def blobs(n=60, features=2, gap=1.0, classes=2, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(n) % classes
    return np.round((rng.standard_normal((n, features)) + gap * y[:, None]) * 64) / 64, y


def islands(n, seed=0):
    """Rows of three continuous columns, among the indicators of eight uneven categories."""
    rng = np.random.default_rng(seed)
    indicators = np.eye(8)[rng.choice(8, n, p=np.arange(1, 9) / 36)]
    return np.column_stack([indicators[:, :5], rng.random((n, 3)), indicators[:, 5:]])
