"""Kernel ridge with alpha and gamma chosen by cross-validation."""

from typing import Any, Self

import numpy as np

from dualfit.estimators.base import KERNELS_WITH_GAMMA
from dualfit.estimators.grid_search import FIRST_GAMMAS, GAMMA_STEP, PENALTY_STEP, Axis, GridSearch
from dualfit.estimators.kernel_ridge import RULES, THREADED_BLAS_ROWS, KernelRidge, KernelRidgeBase
from dualfit.estimators.parameters import (
    fitting,
)
from dualfit.estimators.scoring import Precomputed, shuffled_splits
from dualfit.least_squares import kernel_ridge, ridge
from dualfit.least_squares.kernel_leave_one_out import leave_one_out
from dualfit.least_squares.leave_one_out import leave_one_out as linear_leave_one_out
from dualfit.least_squares.problem import Limits, Regression, design_of
from dualfit.runtime import memory
from dualfit.runtime.arrays import NO_SPLIT as EMPTY_SPLIT
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.blas import serial_blas
from dualfit.runtime.threads import thread_count
from dualfit.runtime.watch import Watch

MOST_LEFT_OUT_ROWS = 8000  # an eigendecomposition of more takes minutes
LINEAR_ALPHAS = 100
FIRST_ALPHAS = PENALTY_STEP ** np.arange(-8, 4)


class KernelRidgeCV(KernelRidgeBase):
    """`KernelRidge` with alpha and gamma chosen by cross-validation; the kernel defaults to RBF.

    Without `cv`, it is exact leave-one-out up to 8,000 rows, and five folds beyond. The default
    score is the negated mean squared error. `alphas`, `gammas`, `scoring`, `time_limit` and the
    attributes `alpha_`, `gamma_`, `best_score_` and `cv_results_` are as in `SVCCV`.
    """

    def __init__(
        self,
        alphas: Any = None,
        gammas: Any = None,
        *,
        cv: Any = None,
        scoring: Any = None,
        kernel: Any = "rbf",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        tol: float = 1e-9,
        cache_size: float = 1400,
        max_iter: int | None = None,
        random_state: Any = 0,
        time_limit: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())

    def _axes(self, X: Matrix, Y: Array, weights: Array) -> dict[str, Axis]:
        has_gamma = self.kernel in KERNELS_WITH_GAMMA
        if self.kernel == "linear" and self.alphas is None:  # the columns' units may be far apart
            path = ridge.Path(self._linear_problem(X, Y, weights), None, np.inf)
            axes = {"alpha": Axis(path.grid(LINEAR_ALPHAS).tolist())}
        else:
            gamma = "scale" if has_gamma and not self.degree % 1 else None
            data, unit = self._training_set(X, weights, gamma), 1.0
            if not has_gamma:
                unit = abs(np.average(data.matrix.diagonal, weights=data.weights)) or 1.0
            axes = {"alpha": Axis((unit * FIRST_ALPHAS).tolist(), PENALTY_STEP)}
        if has_gamma:
            axes["gamma"] = Axis((data.typical_gamma * FIRST_GAMMAS).tolist(), GAMMA_STEP)
        for name, values in {"alpha": self.alphas, "gamma": self.gammas}.items():
            if values is not None:
                axes[name] = Axis(np.array(values, float).tolist())
        return axes

    def _linear_problem(self, X: Matrix, Y: Array, weights: Array) -> Regression:
        threads = thread_count(self.n_jobs)
        return Regression(design_of(X, weights, self.fit_intercept, threads, self.device), Y)

    def _errors(
        self,
        X: Matrix,
        Y: Array,
        weights: Array,
        lam: Array,
        gamma: Any,
        splits: Any,
        limits: Limits,
    ) -> Any:
        """For each fold: its test rows, their errors by λ and target, and a note for each λ."""
        kept, sound = weights.nonzero()[0], [""] * len(lam)
        if self.kernel == "linear":
            problem = self._linear_problem(X, Y, weights)
            if splits is None:
                path = ridge.Path(problem, lam.min(), lam.max())
                errors = linear_leave_one_out(path, lam, apart=False, keep=True).errors
                assert errors is not None
                yield kept, errors[kept] / np.sqrt(weights[kept])[:, None, None], sound
            for train, test in splits or ():
                training = problem.rows(train)
                H = ridge.Path(training, lam.min(), lam.max()).coefficients(lam)
                yield test, training.errors(X[test], Y[test], H), sound
            return
        data = self._training_set(X, weights, gamma)
        if splits is None:
            yield kept, leave_one_out(self._operator(data, Y, weights), lam), sound
        for train, test in splits or ():
            A = self._operator(data, Y, np.bincount(train, minlength=len(Y)) * weights)
            fit = kernel_ridge.solve(A, lam.repeat(Y.shape[1]), limits, self.cache_size * 2**20)
            predicted = A.kernel_times(np.searchsorted(kept, test), fit.coef) + fit.intercept
            notes = [
                "" if done else fit.note for done in map(all, fit.converged.reshape(len(lam), -1))
            ]
            yield test, Y[test, None] - predicted.reshape(len(test), len(lam), -1), notes

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`groups` goes to the splitter."""
        from sklearn.metrics import check_scoring

        X, y, weights = self._data(X, y, sample_weight)
        Y, n, splits = y.reshape(len(y), -1), int(np.count_nonzero(weights)), None
        if n < 2:
            raise ValueError("Cross-validation needs more than 1 sample.")
        is_small = n <= MOST_LEFT_OUT_ROWS and memory.fits(8.0 * kernel_ridge.DIRECT_COPIES * n * n)
        if self.cv is not None or groups is not None or not (is_small or self.kernel == "linear"):
            splits = [
                tuple(rows[weights[rows] > 0] for rows in pair)
                for pair in shuffled_splits(self.cv, self.random_state, False, y, groups)
            ]
            if not all(len(rows) for pair in splits for rows in pair):
                raise ValueError(EMPTY_SPLIT)

        def score(rows: Array, errors: Array) -> float:
            if self.scoring is None:
                return -float(np.average(errors**2, 0, weights[rows]).mean())
            held_out, predicted = X[rows], y[rows] - errors.reshape(y[rows].shape)
            model = Precomputed(KernelRidge(), held_out, {"predict": lambda: predicted})
            extra = {} if sample_weight is None else {"sample_weight": weights[rows]}
            return float(check_scoring(self, self.scoring)(model, held_out, y[rows], **extra))

        def evaluate(lam: Array, others: dict[str, float]) -> tuple[Array, Array]:
            limits, scores, notes = Limits(self.tol, self.max_iter, None, watch.silent()), [], []
            for rows, errors, remarks in self._errors(
                X, Y, weights, lam, others.get("gamma"), splits, limits
            ):
                scores.append(
                    [np.nan if remarks[k] else score(rows, errors[:, k]) for k in range(len(lam))]
                )
                notes.append(remarks)
            return np.array(scores).T, np.array(notes, object).T

        with Watch(self.time_limit, self.verbose) as watch, serial_blas(n < THREADED_BLAS_ROWS):
            search = GridSearch(self._axes(X, Y, weights), evaluate, len(splits or [0]), watch)
            search.run()
        best = search.best()
        self.cv_results_, self.best_score_ = search.results(), search.score(best)
        self.alpha_, self.gamma_ = (*best, None)[:2]
        self._fit_at(X, y, weights, self.alpha_, self.gamma_, Limits(self.tol, self.max_iter))
        search.report()
        return self
