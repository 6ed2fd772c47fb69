"""Support vector classification with kernels."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin

from dualfit.design.rows import row_count
from dualfit.estimators import inputs
from dualfit.estimators.kernel_machine import RULES, KernelMachine
from dualfit.estimators.parameters import fitting
from dualfit.runtime.arrays import Array
from dualfit.runtime.watch import Watch
from dualfit.svm import reductions
from dualfit.svm.one_vs_one import fit_pairs, pair_count, tally
from dualfit.svm.problem import Problem


class SVC(ClassifierMixin, KernelMachine):
    """C-support vector classification, with a duality-gap certificate in `certificate_`.

    Minimises ½‖w‖² + C Σ weightᵢ · max(0, 1 − yᵢ(wᵀφ(xᵢ) + b)) for each pair of classes.
    Parameters and attributes are those of `sklearn.svm.SVC`, and these:

    Parameters
    ----------
    kernel : str or callable
        Also "laplacian", exp(−γ‖x − z‖₁).
    tol : float
        Bounds both the KKT violation and the relative duality gap.
    warm_start : bool
        Start from the last fit, whose rows must be the first rows of this one.
    time_limit : float, optional
        Seconds after which the fit returns what it has, with a `ConvergenceWarning`.
    n_jobs : int, optional
        Threads. By default, every core that the process may use.
    verbose : bool
        Show a progress bar.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 2000,
        class_weight: Any = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self._set(locals())

    @fitting(RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X = self._checked(X, fitting=True)
        classes = inputs.Classes(self, y, sample_weight, row_count(X))
        n_classes = len(classes.names)
        # With two classes, scikit-learn's positive one is the second; in a pair it is the first.
        sign = -1.0 if n_classes == 2 else 1.0
        with Watch(self.time_limit, self.verbose, pair_count(n_classes)) as watch:
            data = self._training_set(X, classes.labels, classes.weights)
            capacities = self.C * classes.weights
            C = data.distinct.total(capacities)

            def pose(rows: Array, y: Array, edges: Array) -> Problem:
                return reductions.classification(rows, y, C[rows], edges)

            guess = self._guess(data, row_count(X), n_classes - 1)
            if guess is not None:
                guess *= sign * self.C / self._fitted_C
            pairs = fit_pairs(data, pose, guess, self._settings(), watch)
        self.classes_, self.class_weight_, self._fitted_C = classes.names, classes.factors, self.C
        coefficients, intercepts = sign * pairs.coefficients, sign * pairs.intercepts
        self._store(X, data, coefficients, capacities, intercepts, pairs.steps, pairs.certificate)
        return self

    def decision_function(self, X: Any) -> Array:
        """One value for two classes; else one for each class ("ovr") or each pair ("ovo")."""
        inputs.require_fitted(self)
        if len(self.classes_) == 2:
            return self._evaluate(X, lambda values: values[0])
        if self.decision_function_shape == "ovo":
            return self._evaluate(X, np.transpose)
        return self._evaluate(X, lambda values: self._scores(values).T)

    def predict(self, X: Any) -> Array:
        inputs.require_fitted(self)
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return self.classes_[self._evaluate(X, self._winners, only_sign=True)]

    def _scores(self, values: Array) -> Array:
        """Votes, plus a confidence squeezed so that it can only break ties."""
        votes, confidence = tally(values, len(self.classes_))
        return votes + confidence / (3 * (abs(confidence) + 1))

    def _winners(self, values: Array) -> Array:
        if len(self.classes_) == 2:
            return (values[0] >= 0).astype(np.intp)
        scores = self._scores(values) if self.break_ties else tally(values, len(self.classes_))[0]
        return scores.argmax(axis=0)
