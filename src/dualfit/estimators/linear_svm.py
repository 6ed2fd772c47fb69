"""Linear support vector machines, with a bias that is not penalised."""

import math
from typing import Any, Self

import numpy as np
from scipy import sparse

from dualfit.data.examples import examples_of
from dualfit.data.forms import design_of
from dualfit.data.layout import with_layout
from dualfit.data.shards import Chunk, Shards
from dualfit.estimators import inputs, lazy
from dualfit.estimators.base import Regressor
from dualfit.estimators.classes import Classes, with_class_totals
from dualfit.estimators.lazy import lazily
from dualfit.estimators.linear_model import SHOWN_VALUES, LinearClassifier, LinearModel
from dualfit.estimators.parameters import (
    BOOLEAN,
    COMMON,
    NON_NEGATIVE,
    POSITIVE,
    fitting,
    integer,
    number,
    one_of,
)
from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.budget import Budget
from dualfit.runtime.certificate import combine, warn_unless_converged
from dualfit.runtime.cluster import is_lazy
from dualfit.runtime.threads import thread_count
from dualfit.solvers.svm.linear import machines
from dualfit.solvers.svm.linear.chunking import MOST_MACHINES
from dualfit.solvers.svm.linear.hyperplane import Hyperplane, Multipliers, separated, stacked
from dualfit.solvers.svm.linear.machines import Request
from dualfit.solvers.svm.linear.task import Loss

RULES = COMMON | {
    "tol": POSITIVE,
    "dual": BOOLEAN | one_of("auto"),
    "intercept_scaling": POSITIVE,
    "max_iter": integer(-1),
}
CLASSIFIER_RULES = RULES | {
    "C": number(0, math.inf, "(]"),
    "penalty": one_of("l1", "l2"),
    "loss": one_of("hinge", "squared_hinge"),
    "multi_class": one_of("ovr"),
}
REGRESSOR_RULES = RULES | {
    "C": POSITIVE,
    "epsilon": NON_NEGATIVE,
    "loss": one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
}
MOST_SHARDED_FEATURES = 4096  # a Hessian comes back in every pass
SOLVER_VECTORS = 10  # as long as w, that each machine holds while it is fitted


class _LinearMachine(LinearModel):
    support_: Array | None

    @property
    def dual_coef_(self) -> Array | None:
        """Fill in the table. It is held sparse, since each of many machines has few of the rows."""
        inputs.require_fitted(self)
        table = vars(self)["dual_coef_"]
        return None if table is None else with_layout(table, False)

    @dual_coef_.setter
    def dual_coef_(self, table: Matrix | None) -> None:
        self.__dict__["dual_coef_"] = table

    def _costly_attributes(self) -> set[str]:
        table: Any = vars(self).get("dual_coef_")
        is_large = sparse.issparse(table) and math.prod(table.shape) > SHOWN_VALUES
        return {"dual_coef_"} if is_large else set()

    def _request(self) -> Request:
        loss = Loss(self.loss.startswith("squared"), bool(self.fit_intercept))
        most_steps = math.inf if self.max_iter == -1 else self.max_iter
        return Request(self.C, loss, float(self.tol), most_steps)

    def _rows(self, X: Any, y: Any, sample_weight: Any) -> Chunk | Shards:
        """Check X, and return the rows on its used columns. Shards stay so if the fit allows it."""
        if is_lazy(X):
            shards = lazy.shards(self, X, y, sample_weight)
            is_plain = math.isfinite(self.C) and getattr(self, "penalty", "l2") == "l2"
            is_narrow = X.shape[1] <= MOST_SHARDED_FEATURES
            if is_plain and is_narrow and not lazy.is_small_or_wide(shards):
                narrowed: Shards = self._on_used_columns(shards)
                return narrowed
            X, y, sample_weight = shards.gathered("This fit")
        else:
            X = inputs.features(self, X, fitting=True, finite=False)
        return Chunk(self._on_used_columns(X), y, sample_weight)

    def _require_memory(self, n_machines: int) -> None:
        vectors = 2 * n_machines + SOLVER_VECTORS * min(n_machines, MOST_MACHINES)
        size = 8.0 * (vectors * len(self._columns) + n_machines * self._columns.width)
        memory.require(size, "The coefficients", "Use fewer features.")

    def _guesses(self, n_machines: int, rows: Chunk | Shards) -> list[Multipliers]:
        """Return the last fit's multipliers for each machine, if they may start this one."""
        if not (self.warm_start and hasattr(self, "coef_")) or isinstance(rows, Shards):
            return []
        if self.support_ is None or (table := vars(self)["dual_coef_"]) is None:
            return []
        if table.shape[0] != n_machines or self.support_.max(initial=0) >= len(rows.y):
            return []
        return separated(self.support_, table)

    def _store(self, planes: list[Hyperplane]) -> None:
        # Sparse rows are predicted quickest with each feature's coefficients side by side.
        self.coef_ = self._columns.widen(np.array([plane.w for plane in planes], order="F"))
        self.intercept_ = 0.0
        if self.fit_intercept:
            self.intercept_ = np.array([plane.intercept for plane in planes])
        self.support_ = None
        self.dual_coef_ = None
        if found := [plane.multipliers for plane in planes if plane.multipliers is not None]:
            self.support_, self.dual_coef_ = stacked(found)
        self.n_iter_ = max(1, *(plane.certificate.iterations for plane in planes))
        self.certificate_ = combine(plane.certificate for plane in planes)
        warn_unless_converged(self.certificate_)

    def _shed(self, keeps_state: bool) -> None:
        super()._shed(keeps_state or self.warm_start)  # the multipliers are its start
        self.__dict__.pop("_columns", None)  # only the fit needed them


class LinearSVC(LinearClassifier, _LinearMachine):
    """A linear support vector classifier, for each class against the rest.

    It minimises ½‖w‖² (or ‖w‖₁) + C Σ weightᵢ · loss(1 − yᵢ(wᵀxᵢ + b)).

    Parameters
    ----------
    penalty : {'l2', 'l1'}, default='l2'
        ½‖w‖², or ‖w‖₁, which needs the squared hinge.
    loss : {'hinge', 'squared_hinge'}, default='squared_hinge'
        Whether the shortfall from the margin is squared.
    dual : bool or 'auto', default='auto'
        No effect: the shape of X decides.
    tol : float, default=0.0001
        Bounds both the relative duality gap and the KKT violation, which is in units of the margin
        or of the spread of y.
    C : float, default=1.0
        The price of a unit of loss. `math.inf` asks for a hard margin, and raises
        `NotSeparableError` if there is none.
    multi_class : {'ovr'}, default='ovr'
        Each class is fitted against the rest.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    intercept_scaling : float, default=1
        No effect, since the intercept is not penalised.
    class_weight : dict or 'balanced', default=None
        Multiplies the weights of each class's rows. 'balanced' gives every class the same total.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    max_iter : int, default=-1
        The most steps. With -1, a fit that makes no progress stops by itself.
    warm_start : bool, default=False
        Whether to start from the last fit, whose rows must be the first rows of this one.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in order, with any that had no weight.
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    support_ : ndarray of shape (n_support,)
        The rows whose multipliers are not zero.
    dual_coef_ : ndarray of shape (n_outputs, n_support), or None
        The signed multipliers of `support_`. Both are None on Dask.
    margin_ : float
        2 / ‖w‖, for two classes.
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
    >>> from dualfit import LinearSVC
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = LinearSVC().fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.97, True)
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: bool = False,
        random_state: Any = None,
        max_iter: int = -1,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())

    @fitting(CLASSIFIER_RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.penalty == "l1" and (self.loss == "hinge" or math.inf == self.C):
            raise ValueError("penalty='l1' is supported with loss='squared_hinge' and a finite C.")
        if math.inf == self.C and not self.fit_intercept:
            raise ValueError("A hard margin, C=inf, needs fit_intercept=True.")
        budget = Budget(self.time_limit, self.verbose)
        rows = self._rows(X, y, sample_weight)
        if isinstance(rows, Shards):
            rows, classes = with_class_totals(self, rows, y)
        else:
            classes = Classes(self, rows.y, rows.weights, rows.X.shape[0])
            rows = Chunk(rows.X, classes.labels, classes.weights)
        self.classes_ = classes.names
        totals = classes.totals
        self._rule_out_weightless(totals)
        n_machines = len(machines.positive_classes(len(totals)))
        self._require_memory(n_machines)

        request = self._request()
        threads = thread_count(self.n_jobs)
        if self.penalty == "l1":
            assert isinstance(rows, Chunk)
            matrix = design_of(rows.X, None, request.loss.has_bias, threads)
            planes = machines.sparse_one_vs_rest(
                matrix, rows.y, rows.row_weights, totals, request, self._starts(), budget
            )
        else:
            examples = examples_of(rows, request.loss.has_bias, threads)
            guesses = self._guesses(n_machines, rows)
            planes = machines.one_vs_rest(examples, totals, request, guesses, budget)
        self._store(planes)
        return self

    def _starts(self) -> list[Array]:
        """Return the last fit's coefficients for each machine, if they may start this one."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return []
        last = with_layout(self.coef_, False)
        return list(self._columns.narrow(last)) if last.shape[1] == self._columns.width else []

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        inputs.require_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array."""
        inputs.require_fitted(self)
        self.coef_ = with_layout(self.coef_, False)
        return self

    @property
    def margin_(self) -> float:
        inputs.require_fitted(self)
        if len(self.classes_) != 2:
            raise AttributeError("margin_ is only available for two classes")
        norm = float(np.linalg.norm(with_layout(self.coef_, False)))
        return 2 / norm if norm else math.inf


class LinearSVR(Regressor, _LinearMachine):
    """Linear support vector regression.

    It minimises ½‖w‖² + C Σ weightᵢ · loss(|yᵢ − wᵀxᵢ − b| − epsilon).

    Parameters
    ----------
    epsilon : float, default=0.0
        Half the width of the tube within which an error costs nothing.
    tol : float, default=0.0001
        Bounds both the relative duality gap and the KKT violation, which is in units of the margin
        or of the spread of y.
    C : float, default=1.0
        The price of a unit of loss. A larger C regularises less.
    loss : {'epsilon_insensitive', 'squared_epsilon_insensitive'}, default='epsilon_insensitive'
        Whether the error beyond the tube is squared.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    intercept_scaling : float, default=1.0
        No effect, since the intercept is not penalised.
    dual : bool or 'auto', default='auto'
        No effect: the shape of X decides.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    max_iter : int, default=-1
        The most steps. With -1, a fit that makes no progress stops by itself.
    warm_start : bool, default=False
        Whether to start from the last fit, whose rows must be the first rows of this one.
    time_limit : float, default=None
        Seconds after which the fit returns what it has, with a true certificate and a
        `ConvergenceWarning`.
    n_jobs : int, default=None
        Threads. None is every core that the process may use, within `OMP_NUM_THREADS`.
    store_training_state : bool, default=False
        Whether a pickle or a model file keeps what predictions do not need: each row's multiplier,
        a large factor of X, or a large path.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_outputs, n_features)
        The coefficients w.
    intercept_ : float or ndarray of shape (n_outputs,)
        The intercept b.
    support_ : ndarray of shape (n_support,)
        The rows whose multipliers are not zero.
    dual_coef_ : ndarray of shape (n_outputs, n_support), or None
        The signed multipliers of `support_`. Both are None on Dask.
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
    >>> from dualfit import LinearSVR
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = LinearSVR(C=1000).fit(X, y)
    >>> round(model.score(X, y), 2), model.certificate_.converged
    (0.51, True)
    """

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: bool = False,
        random_state: Any = None,
        max_iter: int = -1,
        warm_start: bool = False,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        store_training_state: bool = False,
    ) -> None:
        self._set(locals())

    @fitting(REGRESSOR_RULES)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        budget = Budget(self.time_limit, self.verbose)
        rows = self._rows(X, y, sample_weight)
        if isinstance(rows, Shards):
            rows, _ = lazy.with_numbers(self, rows, y, several=False)
        else:
            targets = inputs.targets(self, rows.y, rows.X.shape[0], several=False)
            rows = Chunk(rows.X, targets, inputs.row_weights(rows.weights, len(targets)))
        self._require_memory(1)

        request = self._request()
        examples = examples_of(rows, request.loss.has_bias, thread_count(self.n_jobs))
        guesses = self._guesses(1, rows)
        with budget:
            plane = machines.regression(examples, self.epsilon, request, guesses, budget)
        self._store([plane])
        self.coef_ = self.coef_[0]
        return self

    @lazily
    def predict(self, X: Any) -> Array:
        return self._linear_function(X)
