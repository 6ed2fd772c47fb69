"""What every fitted estimator's record has."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from dualfit.models.record import Record, attribute, is_count, is_flag, is_number, record, require
from dualfit.runtime.arrays import Array
from dualfit.runtime.certificate import Certificate
from dualfit.runtime.status import Status


@record("certificate", Certificate)
class CertificateRecord(Record):
    """Earlier files have `converged`, but neither a status nor a method."""

    primal: float
    dual: float
    gap: float
    violation: float
    converged: bool
    iterations: int
    note: str
    floor: float = 0.0
    status: str | None = None
    method: str = ""
    landmarks: int | None = None

    def check(self) -> None:
        numbers = self.primal, self.dual, self.gap, self.violation, self.iterations, self.floor
        is_plain = is_flag(self.converged) and isinstance(self.note, str)
        require(is_plain and all(map(is_number, numbers)), "certificate")
        require(isinstance(self.method, str), "certificate")
        require(self.landmarks is None or is_count(self.landmarks), "certificate")
        if self.status is not None:
            require(isinstance(self.status, str) and self.status in list(Status), "certificate")
            require(self.converged == (self.status == Status.CONVERGED), "certificate")

    @classmethod
    def of(cls, source: object) -> Self:
        record = super().of(source)
        return replace(record, status=str(record.status), landmarks=record.landmarks or None)

    def build(self) -> Certificate:
        fields = self.attributes()
        implied = Status.CONVERGED if fields.pop("converged") else Status.UNKNOWN
        fields["status"] = Status(self.status or implied)
        fields["landmarks"] = self.landmarks or 0
        return Certificate(**fields)


def is_public(kind: type, name: str) -> bool:
    """Tell whether it names a fitted attribute, as scikit-learn has them."""
    return name.endswith("_") and not name.startswith("_") and not hasattr(kind, name)


@dataclass(frozen=True, kw_only=True)
class Fitted(Record):
    """An estimator's state. `others` holds any public attributes that the user has added."""

    certificate: Certificate = attribute("certificate_")
    n_features: int | None = attribute("n_features_in_", may_be_absent=True)
    feature_names: Array | None = attribute("feature_names_in_", may_be_absent=True)
    classes: Array | None = attribute("classes_", may_be_absent=True)
    others: dict[str, object] | None = None

    def check(self) -> None:
        require(isinstance(self.certificate, Certificate), "certificate")
        require(self.n_features is None or is_count(self.n_features), "number of features")
        if self.feature_names is not None:
            require(np.shape(self.feature_names) == (self.n_features,), "feature names")
        if self.classes is not None:
            require(isinstance(self.classes, np.ndarray) and self.classes.ndim == 1, "classes")

    @classmethod
    def of(cls, source: object) -> Self:
        names = cls.attribute_names()
        state = vars(source)
        fields: dict[str, Any] = {field: state.get(name) for field, name in names.items()}
        added = state.keys() - set(names.values()) - cls._derived(source)
        others = {name: state[name] for name in sorted(added) if is_public(type(source), name)}
        fields["others"] = others or None
        return cls(**fields)

    @classmethod
    def _derived(cls, source: object) -> set[str]:
        """Name the public attributes that `restore` works out for itself."""
        return set()

    def restore(self, estimator: BaseEstimator) -> None:
        """Give an unfitted estimator this state."""
        kind = type(estimator)
        require(kind.__name__ in self.stands_for, "kind of model")
        require(is_classifier(estimator) == (self.classes is not None), "classes")
        state = self.attributes()
        others = self.others or {}
        del state["others"]
        require(all(is_public(kind, name) and name not in state for name in others), "attributes")
        vars(estimator).update(state | others)
