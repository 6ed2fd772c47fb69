"""What every kernel support vector machine does between the user's arrays and its solver."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from dualfit.data.blocks import AnyRows
from dualfit.data.layout import with_layout
from dualfit.data.rows import row_count
from dualfit.estimators import cells, inputs, landmarks
from dualfit.estimators.base import KernelEstimator
from dualfit.estimators.parameters import (
    BOOLEAN,
    CALLABLE,
    COMMON,
    FINITE,
    NON_NEGATIVE,
    POSITIVE,
    integer,
    number,
    one_of,
)
from dualfit.kernels.any_width import AnyWidth
from dualfit.kernels.functions import KERNEL_NAMES
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.model import Finish, KernelModel
from dualfit.kernels.training import KernelChoice
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.threads import thread_count
from dualfit.solvers.svm.on_landmarks import LandmarkTrainer
from dualfit.solvers.svm.problem import Settings
from dualfit.solvers.svm.training import Trained, Trainer

RULES = COMMON | {
    "C": number(0, math.inf, "(]"),
    "nu": number(0, 1, "(]"),
    "epsilon": NON_NEGATIVE,
    "kernel": one_of(*KERNEL_NAMES, "precomputed") | CALLABLE,
    "degree": integer(0),
    "gamma": one_of("scale", "auto") | NON_NEGATIVE,
    "coef0": FINITE,
    "shrinking": BOOLEAN,
    "probability": BOOLEAN | one_of("deprecated"),
    "tol": POSITIVE,
    "cache_size": POSITIVE,
    "max_iter": integer(-1),
    "decision_function_shape": one_of("ovr", "ovo"),
    "break_ties": BOOLEAN,
}


class Support(NamedTuple):
    """The vectors and their multipliers, in LIBSVM's layout."""

    rows: Array
    vectors: Matrix
    coefficients: Array
    counts: Array


class KernelMachine(KernelEstimator):
    def _checked(self, X: Any, *, fitting: bool, may_stay: bool = True) -> Any:
        if callable(self.kernel) and not is_lazy(X):  # its rows may be anything, such as strings
            if not fitting:
                inputs.require_fitted(self)
            cells.require_labels(X, "X")
            if not row_count(X):
                raise ValueError("X has no rows.")
            return X.tocsr() if sparse.issparse(X) else X
        return self._features(X, fitting=fitting, may_stay=may_stay)

    def _settings(self) -> Settings:
        return Settings(
            tol=float(self.tol),
            max_steps=np.inf if self.max_iter == -1 else self.max_iter,
            shrinking=self.shrinking,
            cache_bytes=self.cache_size * 2**20,
            threads=thread_count(self.n_jobs),
        )

    def _choice(self) -> KernelChoice:
        return KernelChoice(self.kernel, self.gamma, self.degree, self.coef0, self.device)

    def _trainer(self, budget: Budget, n_rows: int, n_columns: int = 1) -> Trainer:
        C = getattr(self, "C", 1.0)
        nu = getattr(self, "nu", None)
        start = self._last_coefficients(n_rows, n_columns) if self.warm_start else None
        return Trainer(self._choice(), self._settings(), budget, C, nu, start)

    def _landmark_trainer(self, rows: AnyRows, budget: Budget) -> LandmarkTrainer | None:
        """Choose the landmarks, unless the exact fit is the same model."""
        chosen = landmarks.chosen(self, rows, self._choice(), budget)
        return None if chosen is None else LandmarkTrainer(chosen, self.C, self._settings(), budget)

    def _last_coefficients(self, n_rows: int, n_columns: int) -> Array | None:
        if not hasattr(self, "certificate_") or self.certificate_.landmarks:
            return None
        if self.dual_coef_.shape[0] != n_columns or self.shape_fit_[0] > n_rows:
            return None
        table = np.zeros((n_columns, n_rows))
        table[:, self.support_] = sparse.csr_array(self.dual_coef_).toarray()
        ratio = getattr(self, "C", 1.0) / self._fitted_C  # what was at its bound stays there
        return table * (ratio if 0 < ratio < np.inf else 1)

    def _store(self, trained: Trained, shape: tuple[int, ...]) -> None:
        machine = trained.machine
        vectors = trained.vectors
        dual_coef: Matrix = np.ascontiguousarray(machine.coefficients.T)
        self.dual_coef_ = type(vectors)(dual_coef) if sparse.issparse(vectors) else dual_coef
        self.support_ = trained.support.astype(np.int32)
        self.support_vectors_ = vectors
        self.n_support_ = trained.counts.astype(np.int32)
        self.shape_fit_ = shape
        self._function = trained.function
        self._gamma = trained.gamma
        self.intercept_ = machine.intercepts
        self._fitted_C = getattr(self, "C", 1.0)
        self.n_iter_ = machine.steps if is_classifier(self) else int(machine.steps[0])
        self.certificate_ = machine.certificate
        self.fit_status_ = int(not self.certificate_.converged)

    def _conclude(self, trained: Trained, X: Any) -> None:
        """Store the machine that was trained on X, which may be anything that has its shape."""
        self._store(trained, getattr(X, "shape", None) or (row_count(X),))
        warn_unless_converged(self.certificate_)

    def _support(self) -> Support:
        """LIBSVM's vectors serve only their own class's pairs, so each class gets all landmarks."""
        table = with_layout(self.dual_coef_, False)
        n_classes = len(self.n_support_)
        if not self.certificate_.landmarks or n_classes <= 2:
            return Support(self.support_, self.support_vectors_, table, self.n_support_)
        m = len(self.support_)
        first, second = np.triu_indices(n_classes, 1)
        coefficients = np.zeros((n_classes - 1, n_classes - 1, m))
        coefficients[second - 1, first] = table
        copies = np.tile(np.arange(m), n_classes - 1)
        vectors = self.support_vectors_[copies]
        counts = np.append(np.full(n_classes - 1, m), 0)
        return Support(
            self.support_[copies], vectors, coefficients.reshape(-1, len(copies)), counts
        )

    def _evaluate(self, X: Any, finish: Finish, *, only_sign: bool = False) -> Array:
        X = self._checked(X, fitting=False)
        threads = thread_count(self.n_jobs)
        model = KernelModel(self._function, self.intercept_)
        return model.evaluate(X, finish, threads, self.device, only_sign)

    @property
    def coef_(self) -> Matrix:
        if self.kernel == "linear":
            inputs.require_fitted(self)
        function = getattr(self, "_function", None)
        function = function.function if isinstance(function, AnyWidth) else function
        if not isinstance(function, LinearExpansion):
            raise AttributeError("coef_ is only available when using a linear kernel")
        w = function.w
        (w.data if sparse.issparse(w) else w).flags.writeable = False
        return type(self.dual_coef_)(w) if sparse.issparse(w) else w
