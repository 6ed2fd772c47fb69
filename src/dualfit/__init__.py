"""Fast least squares and support vector machines, each fit with a duality-gap certificate."""

from dualfit.estimators.lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from dualfit.estimators.ridge import LinearRegression, Ridge, RidgeClassifier
from dualfit.estimators.ridge_cv import RidgeClassifierCV, RidgeCV
from dualfit.estimators.svc import SVC
from dualfit.runtime.certificate import Certificate
from dualfit.textbook import solve_lasso, solve_least_squares, solve_ridge

__all__ = [
    "SVC",
    "Certificate",
    "ElasticNet",
    "ElasticNetCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "solve_lasso",
    "solve_least_squares",
    "solve_ridge",
]
