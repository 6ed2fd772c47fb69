"""Kernel ridge with alpha and gamma chosen by cross-validation."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from dualfit.data.shards import Chunk
from dualfit.estimators import landmarks
from dualfit.estimators.kernel_ridge import RULES, KernelRidge, KernelRidgeBase
from dualfit.estimators.parameters import fitting
from dualfit.kernels.sharded import gathered
from dualfit.runtime.budget import Budget
from dualfit.selection.folds import CV, shuffled_splits
from dualfit.selection.grid import requests_of
from dualfit.selection.held_out import SearchData
from dualfit.selection.kernel_ridge_path import KernelRidgePath, can_leave_one_out
from dualfit.selection.path_model import configured
from dualfit.selection.scoring import Metric, ScoringParameter, scorer_of
from dualfit.selection.search import SearchBudget, SearchResult, search


class KernelRidgeCV(KernelRidgeBase):
    """`KernelRidge` with alpha and gamma chosen by cross-validation.

    Parameters
    ----------
    alphas : array-like, default=None
        The penalties. None chooses a grid, and extends it while its edge scores best.
    gammas : array-like, default=None
        The values of γ. None chooses a grid from the data, and extends it likewise.
    cv : int, splitter or iterable of splits, default=None
        The folds. None is exact leave-one-out up to 8,000 rows, and five shuffled folds beyond.
    scoring : str or callable, default=None
        Any scikit-learn scorer, which under leave-one-out may only call `predict`. None is the
        negated mean squared error.
    kernel : str or callable, default='rbf'
        One of the SVMs' kernels, 'cosine', 'chi2' or 'additive_chi2'; or a function of two rows.
    degree : float, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1
        The constant in the polynomial and sigmoid kernels.
    kernel_params : dict, default=None
        More arguments for a callable kernel.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is never penalised.
    tol : float, default=1e-09
        Bounds the error of the linear system, relative to y. With `landmarks`, it bounds the
        relative gap.
    cache_size : float, default=1400
        The most megabytes for the preconditioner of a large problem. A kernel of many features may
        be held beside it.
    max_iter : int, default=None
        The most steps of conjugate gradients.
    random_state : int or RandomState, default=0
        Shuffles the folds, and seeds the choice of any `landmarks`.
    time_limit : float, default=None
        Seconds in all. The search ends at three quarters of them, with the best point so far.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    device : {'cpu', 'cuda'}, default='cpu'
        Where matrices are multiplied. 'cuda' needs CuPy, and has never run on a GPU.
    landmarks : int, default=None
        If given, the model is the optimum among the functions on at most so many rows, which are
        chosen from the data. The time then grows only linearly with the rows. None is the exact
        fit.

    Attributes
    ----------
    alpha_ : float
        The chosen penalty.
    gamma_ : float or None
        The chosen γ, if the kernel has one.
    best_score_ : float
        The cross-validated score of the chosen parameters.
    cv_results_ : dict of arrays
        As in `GridSearchCV`. A point that failed has a NaN score, and its reason under 'note'.
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        The a in f = Σ aᵢ K(xᵢ, ·).
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    X_fit_ : ndarray or sparse matrix of shape (n_samples, n_features)
        The training rows, or the `landmarks` among them.
    n_iter_ : int or ndarray
        The solver's steps.
    certificate_ : Certificate
        This model's objective, a lower bound on any model's, and whether the fit converged.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The columns' names, if X was a data frame.

    Examples
    --------
    >>> from dualfit import KernelRidgeCV
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> KernelRidgeCV(alphas=[0.1, 100], gammas=[1]).fit(X, y).alpha_
    0.1
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        gammas: ArrayLike | None = None,
        *,
        cv: CV = None,
        scoring: ScoringParameter | None = None,
        kernel: str | Callable[..., float] = "rbf",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = False,
        tol: float = 1e-9,
        cache_size: float = 1400,
        max_iter: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        time_limit: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
        landmarks: int | None = None,
    ) -> None:
        self._set(locals())

    @fitting(RULES)
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Choose the parameters, and fit on all the rows. `groups` goes to the splitter `cv`."""
        if self.landmarks:
            landmarks.require_possible(self)
        with SearchBudget(self.time_limit, self.verbose) as budget:
            data = SearchData(
                X, *self._checked_data(X, y, sample_weight), sample_weight is not None
            )
            result = self._search(data, groups, budget)
        self.cv_results_ = result.table.cv_results()
        self.best_score_ = result.best_score
        self.alpha_ = result.best_params["alpha"]
        self.gamma_ = result.best_params.get("gamma")
        final = Budget(budget.final_time_limit())
        if self.landmarks:
            rows = Chunk(gathered(data.X), data.y, data.weights)
            if self._fits_landmarks(rows, data.y, self.alpha_, self.gamma_, final):
                return self
        self._fit_at(data.X, data.y, data.weights, self.alpha_, self.gamma_, final)
        return self

    def _search(
        self, data: SearchData, groups: ArrayLike | None, budget: SearchBudget
    ) -> SearchResult:
        """The path model ends here, since the final fit may need the room of its kernel matrix."""
        n_rows = int(np.count_nonzero(data.weights))
        if n_rows < 2:
            raise ValueError("Cross-validation needs more than 1 sample.")
        requests = requests_of(alpha=self.alphas, gamma=self.gammas)
        path_model = KernelRidgePath(configured(KernelRidge, self), data, requests)
        folds = None
        is_exact = not self.landmarks or self.landmarks >= len(data.y)
        can_leave_out = is_exact and can_leave_one_out(self.kernel, n_rows)
        if self.cv is not None or groups is not None or not can_leave_out:
            splits = shuffled_splits(
                self.cv, self.random_state, data.y, groups=groups, X=data.given
            )
            folds = path_model.folds(splits)
        return search(path_model, folds, scorer_of(self, self.scoring, Metric.NEGATED_MSE), budget)
