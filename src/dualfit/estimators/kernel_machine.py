"""What every kernel support vector machine does between the user's arrays and its solver."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier

from dualfit.design.rows import row_count
from dualfit.estimators import inputs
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
from dualfit.kernels.expansion import Finish
from dualfit.kernels.functions import KERNEL_NAMES
from dualfit.kernels.linear import LinearExpansion
from dualfit.kernels.training import KernelChoice, TrainingSet
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import warn_unless_converged
from dualfit.runtime.threads import thread_count
from dualfit.svm.machines import Machine
from dualfit.svm.one_vs_one import by_pair
from dualfit.svm.problem import Settings

RULES = COMMON | {
    "C": POSITIVE,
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


class KernelMachine(KernelEstimator):
    def _checked(self, X: Any, *, fitting: bool) -> Any:
        if callable(self.kernel):  # its rows may be anything, such as strings
            if not fitting:
                inputs.require_fitted(self)
            if not row_count(X):
                raise ValueError("X has no rows.")
            return X.tocsr() if sparse.issparse(X) else X
        return inputs.kernel_features(self, X, fitting=fitting)

    def _settings(self) -> Settings:
        return Settings(
            tol=float(self.tol),
            max_steps=np.inf if self.max_iter == -1 else self.max_iter,
            shrinking=self.shrinking,
            cache_bytes=self.cache_size * 2**20,
            threads=thread_count(self.n_jobs),
        )

    def _training_set(
        self, X: Any, labels: Array, weights: Array, may_shift: bool = True
    ) -> TrainingSet:
        choice = KernelChoice(self.kernel, self.gamma, self.degree, self.coef0)
        return TrainingSet(X, labels, weights, choice, self.cache_size * 2**20, may_shift)

    def _guess(self, data: TrainingSet, n_rows: int, n_columns: int) -> Array | None:
        """The last fit's coefficients for each distinct row, if `warm_start` can use them."""
        if not (self.warm_start and hasattr(self, "certificate_")):
            return None
        if self.dual_coef_.shape[0] != n_columns or self.shape_fit_[0] > n_rows:
            return None
        table = np.zeros((n_columns, n_rows))
        table[:, self.support_] = sparse.csr_array(self.dual_coef_).toarray()
        ratio = getattr(self, "C", 1.0) / self._fitted_C  # what was at its bound stays there
        return data.distinct.total(table).T * (ratio if 0 < ratio < np.inf else 1)

    def _store(
        self,
        X: Any,
        data: TrainingSet,
        machine: Machine,
        capacities: Array | None,
    ) -> None:
        """`capacities` bound the user's rows' coefficients. If None, copies share by weight."""
        members, n_rows, intercepts = data.distinct.members, row_count(X), machine.intercepts
        if capacities is None:
            shares = data.share_by_weight(machine.coefficients)
        else:
            shares = data.distinct.share(machine.coefficients, capacities)
        labels = np.repeat(data.labels * is_classifier(self), np.diff(data.distinct.starts))
        n_classes = labels[-1] + 1
        chosen = np.flatnonzero(shares.any(axis=1))
        chosen = chosen[np.argsort(labels[chosen] * n_rows + members[chosen])]
        support, shares, labels = members[chosen], shares[chosen], labels[chosen]

        vectors: Matrix = np.empty((0, 0))
        dual_coef: Matrix = np.ascontiguousarray(shares.T)
        if not data.is_given:
            vectors = X[support].astype(np.float64, copy=False)
            dual_coef = type(X)(dual_coef) if sparse.issparse(X) else dual_coef
        self._function = data.function(support, vectors, by_pair(shares, labels), machine.w)
        if isinstance(self._function, LinearExpansion):
            intercepts = intercepts - self._function.shift
        self.support_, self.support_vectors_ = support.astype(np.int32), vectors
        self.n_support_ = np.bincount(labels, minlength=n_classes).astype(np.int32)
        self.dual_coef_, self.intercept_, self._gamma = dual_coef, intercepts, data.gamma
        self.shape_fit_ = getattr(X, "shape", (n_rows,))
        self.n_iter_ = machine.steps if is_classifier(self) else int(machine.steps[0])
        self.certificate_, self._fitted_C = machine.certificate, getattr(self, "C", 1.0)
        self.fit_status_ = int(not self.certificate_.converged)
        warn_unless_converged(self.certificate_)

    def _evaluate(self, X: Any, finish: Finish, *, only_sign: bool = False) -> Array:
        """`finish(decision values)`, a chunk of rows at a time."""
        X = self._checked(X, fitting=False)
        intercepts = self.intercept_[:, None]

        def checked_finish(values: Array) -> Array:
            values += intercepts
            if not np.isfinite(values).all():
                raise ValueError("X holds values so large that the kernel overflows.")
            return finish(values)

        threshold = -self.intercept_[0] if only_sign and len(intercepts) == 1 else None
        return self._function(X, checked_finish, thread_count(self.n_jobs), threshold)

    @property
    def coef_(self) -> Matrix:
        if self.kernel == "linear":
            inputs.require_fitted(self)
        if not isinstance(function := getattr(self, "_function", None), LinearExpansion):
            raise AttributeError("coef_ is only available when using a linear kernel")
        w = function.w
        (w.data if sparse.issparse(w) else w).flags.writeable = False
        return type(self.dual_coef_)(w) if sparse.issparse(w) else w
