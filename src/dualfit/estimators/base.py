"""The root of dualfit's estimators."""

from typing import Any

from sklearn.base import BaseEstimator


class Estimator(BaseEstimator):
    def _set(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()` as attributes, unchanged, as scikit-learn requires."""
        for name, value in arguments.items():
            if name not in ("self", "__class__"):
                setattr(self, name, value)


class KernelEstimator(Estimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "certificate_")
