"""The support vector machine as textbooks state it, with every identity open to inspection."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from dualfit.data.layout import with_layout
from dualfit.estimators import cells
from dualfit.estimators.parameters import check_value, one_of
from dualfit.estimators.svc import SVC
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import Certificate
from dualfit.solvers.svm.problem import Settings


class Round(NamedTuple):
    primal: float
    dual: float


class Identity(NamedTuple):
    statement: str
    residual: float


class Checks(tuple[Identity, ...]):
    """Each identity that an optimum satisfies, with how far this solution is from it."""

    def __repr__(self) -> str:
        width = max(len(identity.statement) for identity in self)
        return "\n".join(f"{statement:<{width}}  {residual:.1e}" for statement, residual in self)


@dataclass(frozen=True)
class SVMSolution:
    """The plane wᵀφ(x) + b = 0. `w` is None unless the kernel is linear."""

    w: Array | None
    b: float
    margin: float
    support: Array
    multipliers: Array  # α, one for each row
    certificate: Certificate
    history: list[Round] = field(repr=False)
    _model: SVC = field(repr=False)
    _X: Any = field(repr=False)
    _y: Array = field(repr=False)

    def decision(self, X: Any) -> Array:
        """Return wᵀφ(x) + b for each row."""
        return self._model.decision_function(X)

    def distance(self, X: Any) -> Array:
        """Return each row's distance from the plane, |wᵀφ(x) + b| / ‖w‖."""
        return abs(self.decision(X)) * self.margin / 2

    def check(self) -> Checks:
        """Recompute the optimality conditions from the data. Residuals are relative."""
        y = self._y
        alpha = self.multipliers
        C = self._model.C
        slack = 1 - y * self.decision(self._X)
        size = alpha.max() or 1.0
        checks = []
        if self.w is not None:
            X = self._model.support_vectors_
            terms = (alpha * y)[self._model.support_]
            mismatch = abs(self.w - terms @ X) / (abs(terms) @ abs(X) + 1e-300)
            checks.append(Identity("w = Σ αyx", float(mismatch.max())))
        inside = "y(wᵀx + b) ≥ 1" + (" wherever α < C" if math.inf > C else "")
        outside = np.maximum(-slack, 0) if math.inf > C else abs(slack)
        return Checks(
            [
                *checks,
                Identity("Σ αy = 0", float(abs(alpha @ y) / (alpha.sum() or 1))),
                Identity("0 ≤ α ≤ C", float(max(-alpha.min(), alpha.max() - C, 0) / size)),
                Identity(inside, float(slack[alpha < C].max(initial=0))),
                Identity("complementary slackness", float((alpha * outside).max() / size)),
                Identity("duality gap: primal = dual", self.certificate.relative_gap),
            ]
        )


class _Observed(SVC):
    """An `SVC` with a fixed method, which keeps both objectives round by round."""

    method: str
    history: list[Round]

    def _settings(self) -> Settings:
        def observe(primal: float, dual: float) -> None:
            self.history.append(Round(primal, dual))

        return replace(super()._settings(), method=self.method, observe=observe)


def solve_svm(
    X: Any,
    y: Any,
    C: float = math.inf,
    kernel: Any = "linear",
    method: str = "dual",
    **options: Any,
) -> SVMSolution:
    """Minimise ½‖w‖² + C Σ max(0, 1 − yᵢ(wᵀφ(xᵢ) + b)).

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Two labels, of which the larger is +1.
    C : float, default=inf
        The price of a unit of loss. `math.inf` asks for a hard margin, and raises
        `NotSeparableError` if there is none.
    kernel : str or callable, default='linear'
        'rbf', 'linear', 'poly', 'sigmoid', 'laplacian' or 'precomputed'; or a function that takes
        two collections of rows, and returns their matrix.
    method : {'dual', 'primal'}, default='dual'
        SMO on the multipliers, or Newton's method on w and b, which needs the linear kernel.
    **options : dict
        Those of `SVC`, such as `gamma` and `tol`.

    Returns
    -------
    SVMSolution
        It has `w`, `b`, `margin`, `support`, `multipliers`, `certificate` and `history`, and
        `check()` recomputes the optimality conditions.

    Examples
    --------
    >>> import dualfit
    >>> fit = dualfit.solve_svm([[0, 0], [2, 0], [3, 1]], [-1, 1, 1])
    >>> round(fit.margin, 6), fit.support
    (2.0, array([0, 1], dtype=int32))
    """
    check_value("solve_svm", "method", method, one_of("dual", "primal"))
    if method == "primal" and kernel != "linear":
        raise ValueError("method='primal' needs kernel='linear': other kernels have no explicit w.")
    if unknown := options.keys() - (vars(SVC()).keys() - {"class_weight", "probability"}):
        raise TypeError(f"solve_svm has no option {min(unknown)!r}. For weights, use SVC.")
    cells.require_labels(y, "y")
    labels = np.unique(y)
    if len(labels) > 2:
        raise ValueError(
            f"solve_svm separates two classes, but y has {len(labels)}; SVC takes more."
        )
    model = _Observed(C=C, kernel=kernel, **options)
    model.method = method
    model.history = []
    model.fit(X, y)
    signs = np.where(np.ravel(y) == model.classes_[1], 1.0, -1.0)
    multipliers = np.zeros(len(signs))
    multipliers[model.support_] = abs(with_layout(model.dual_coef_, False)[0])
    w = with_layout(model.coef_, False)[0] if kernel == "linear" else None
    proof = model.certificate_
    b = float(model.intercept_[0])
    history = [*model.history[:-1], Round(proof.primal, proof.dual)]
    return SVMSolution(
        w, b, model.margin_, np.sort(model.support_), multipliers, proof, history, model, X, signs
    )
