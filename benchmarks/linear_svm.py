"""Linear SVMs: against LIBLINEAR and Snap ML, and primal and dual against a general QP solver."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn import svm

import dualfit
from benchmarks import data
from benchmarks.harness import Contest, measure
from dualfit.runtime.threads import thread_count

ACCURACY = 1e-4  # of the optimal objective
QP_SECONDS = 8
DUAL_TOLS = (1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4)
PRIMAL_TOLS = 10.0 ** -np.arange(2, 9, 0.5)
SNAP_TOLS = 10.0 ** -np.arange(2.0, 9)
LOSSES = ("hinge", "squared_hinge")


class Planes(NamedTuple):
    coef_: np.ndarray
    intercept_: np.ndarray


def _snap_ml(X, y, loss, C, tol):
    import snapml

    model = snapml.SupportVectorMachine(
        loss=loss,
        regularizer=1 / C,
        fit_intercept=True,
        tol=tol,
        max_iter=10**5,
        n_jobs=thread_count(),
    ).fit(X, y)
    return Planes(np.reshape(model.coef_, (-1, X.shape[1])), np.ravel(model.intercept_))


def _multicore_problem(X, y):
    from liblinear import liblinearutil

    return liblinearutil.problem(y.astype(float), sparse.csr_matrix(X), bias=1)


def _multicore(solver, C, tol, problem):
    """Multi-core LIBLINEAR, timed without its conversion of the data."""
    from liblinear import liblinearutil

    options = f"-q -s {solver} -c {C} -e {tol} -B 1 -m {thread_count()}"
    model = liblinearutil.train(problem, liblinearutil.parameter(options))
    labels = model.get_labels()
    planes = np.ctypeslib.as_array(model.w, (problem.n, len(labels) if len(labels) > 2 else 1)).T
    planes = planes[np.argsort(labels)] if len(labels) > 2 else planes * np.sign(labels[0])
    return Planes(planes[:, :-1], planes[:, -1])


def contest(X, y, loss, C, patience=8):
    """The peers penalise their bias, so each library is held to the optimum of its own problem."""
    classes = np.unique(y)
    signs = np.where(y[:, None] == (classes if len(classes) > 2 else classes[1:]), 1, -1)
    ones = np.ones((len(y), 1))
    with_ones = sparse.hstack([X, ones], "csr") if sparse.issparse(X) else np.hstack([X, ones])
    exact = partial(dualfit.LinearSVC, loss=loss, C=C, tol=1e-7)
    own_optimum = exact().fit(X, y).certificate_.dual
    peers_optimum = exact(fit_intercept=False).fit(with_ones, y).certificate_.dual

    def error(model):
        W, b = model.coef_, model.intercept_
        losses = np.maximum(0, 1 - signs * (X @ W.T + b)) ** (1 if loss == "hinge" else 2)
        objective = (W * W).sum() / 2 + C * losses.sum()
        if isinstance(model, dualfit.LinearSVC):
            return objective / own_optimum - 1
        return (objective + b @ b / 2) / peers_optimum - 1

    def fit(module, **options):
        return module.LinearSVC(loss=loss, C=C, **options).fit(X, y)

    def ladder(dual, tolerances):
        return [partial(fit, svm, dual=dual, tol=tol, max_iter=10**7) for tol in tolerances]

    dual_solver = 3 if loss == "hinge" else 1
    peers = {
        "multi-core LIBLINEAR dual": [partial(_multicore, dual_solver, C, t) for t in DUAL_TOLS],
        "Snap ML": [partial(_snap_ml, X, y, loss, C, tol) for tol in SNAP_TOLS],
        "LIBLINEAR dual": ladder(True, DUAL_TOLS),
    }
    if loss != "hinge":
        peers["multi-core LIBLINEAR primal"] = [partial(_multicore, 2, C, t) for t in PRIMAL_TOLS]
        peers["LIBLINEAR primal"] = ladder(False, PRIMAL_TOLS)
    # The likely winner goes first, and so cuts the others short.
    likely = "LIBLINEAR dual" if loss == "hinge" else "multi-core LIBLINEAR primal"
    likely = "Snap ML" if len(classes) > 2 else likely
    peers = {likely: peers[likely]} | peers
    prepare = {name: partial(_multicore_problem, X, y) for name in peers if "multi-core" in name}
    return Contest(partial(fit, dualfit), peers, error, ACCURACY, None, prepare, patience)


def two_classes(name, loss, C):
    X, y = data.load(name, as_sparse=name in ("a9a", "w8a"))
    return contest(X, np.where(y % 2 if name == "usps" else y > 0, 1, -1), loss, C)


def many_classes(load, loss, C):
    return contest(*load(), loss, C, patience=30)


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


MANY_CLASSES = {
    "30,000 × 512 embeddings of 50 classes": (partial(data.embeddings, 30_000, 512, 50), 1),
    "10,000 images of Fashion-MNIST": (partial(data.images, 10_000), 0.01),
}
GROUPS = {
    "LinearSVC, two classes": {
        f"{name}, {loss}, C = {C}": partial(two_classes, name, loss, C)
        for name in ("a9a", "w8a", "Reuters", "ijcnn1", "usps")
        for loss in LOSSES
        for C in (1, 100)
    },
    "LinearSVC, many classes": {
        f"{name}, {loss}, C = {C}": partial(many_classes, load, loss, C)
        for name, (load, C) in MANY_CLASSES.items()
        for loss in LOSSES
    },
}
