"""Linear SVMs: against LIBLINEAR, and the primal and dual methods against a general QP solver."""

from functools import partial

import numpy as np
from scipy import sparse
from sklearn import svm

import dualfit
from benchmarks import data
from benchmarks.harness import Contest, measure

ACCURACY = 1e-4  # of the optimal objective
QP_SECONDS = 8


def liblinear_contest(name, loss, C):
    """LIBLINEAR penalises its bias, so each library is held to the optimum of its own problem."""
    X, y = data.load(name, as_sparse=name in ("a9a", "w8a"))
    y = np.where(y % 2 if name == "usps" else y > 0, 1, -1)

    def error(model):
        is_ours, w, b = isinstance(model, dualfit.LinearSVC), model.coef_[0], model.intercept_[0]
        losses = np.maximum(0, 1 - y * (X @ w + b)) ** (1 if loss == "hinge" else 2)
        A = X if is_ours else sparse.hstack([sparse.csr_array(X), np.ones((len(y), 1))])
        exact = dualfit.LinearSVC(loss=loss, C=C, fit_intercept=is_ours, tol=1e-7).fit(A, y)
        return (
            (w @ w + b * b * (not is_ours)) / 2 + C * losses.sum()
        ) / exact.certificate_.dual - 1

    def fit(module, **options):
        return module.LinearSVC(loss=loss, C=C, **options).fit(X, y)

    def ladder(dual, tolerances):
        return [partial(fit, svm, dual=dual, tol=tol, max_iter=10**7) for tol in tolerances]

    peers = {"LIBLINEAR dual": ladder(True, (1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4))}
    if loss != "hinge":
        peers = {"LIBLINEAR primal": ladder(False, 10.0 ** -np.arange(2, 9, 0.5))} | peers
    return Contest(partial(fit, dualfit), peers, error, ACCURACY, patience=8)


def _clarabel(X, y, C):
    """The primal programme in (w, b, slacks)."""
    import clarabel

    n, d = X.shape
    slacks = sparse.identity(n)
    A = sparse.bmat([[-y[:, None] * np.c_[X, np.ones(n)], -slacks], [None, -slacks]], "csc")
    P = sparse.diags(1.0 * (np.arange(d + 1 + n) < d), format="csc")
    options = clarabel.DefaultSettings()
    options.verbose, options.tol_gap_rel, options.tol_feas = False, 1e-4, 1e-4
    costs, limits = np.r_[np.zeros(d + 1), np.full(n, C)], np.r_[-np.ones(n), np.zeros(n)]
    return clarabel.DefaultSolver(
        P, costs, A, limits, [clarabel.NonnegativeConeT(2 * n)], options
    ).solve()


def primal_and_dual():
    lines = [
        "\n\n| rows × features | C | dual (SMO) | primal (Newton) | Clarabel |",
        "|---|--:|--:|--:|--:|",
    ]
    for n, d in [(200, 10), (200, 1000), (2000, 10), (2000, 200), (20_000, 10), (20_000, 200)]:
        X, y = data.generated(n, d)
        for C in (0.01, 10):
            fits = [
                partial(dualfit.solve_svm, X, y, C, method=method) for method in ("dual", "primal")
            ]
            runs = [
                measure(fit, lambda _: 0, QP_SECONDS)
                for fit in (*fits, partial(_clarabel, X, 2.0 * y - 1, C))
            ]
            cells = [f"{run.seconds * 1e3:,.1f} ms" if run else f"> {QP_SECONDS} s" for run in runs]
            lines.append(f"| {n:,} × {d:,} | {C} | {' | '.join(cells)} |")
    return "\n".join(lines)


GROUPS = {
    "LinearSVC": {
        f"{name}, {loss}, C = {C}": partial(liblinear_contest, name, loss, C)
        for name in ("a9a", "w8a", "Reuters", "ijcnn1", "usps")
        for loss in ("hinge", "squared_hinge")
        for C in (1, 100)
    }
}
