"""Least squares, ridge and LASSO, under the names of `sklearn.linear_model`."""

from typing import TYPE_CHECKING

from dualfit.interop.names import attach

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "enet_path",
    "lasso_path",
    "ridge_regression",
]

if TYPE_CHECKING:
    from dualfit import (
        ElasticNet,
        ElasticNetCV,
        Lasso,
        LassoCV,
        LinearRegression,
        Ridge,
        RidgeClassifier,
        RidgeClassifierCV,
        RidgeCV,
    )
    from dualfit.estimators.functions import enet_path, lasso_path, ridge_regression
else:
    __getattr__, __dir__ = attach(__name__)
