"""Fast least squares and support vector machines, each fit with a duality-gap certificate."""

from dualfit.estimators.kernel_ridge import KernelRidge
from dualfit.estimators.kernel_ridge_cv import KernelRidgeCV
from dualfit.estimators.lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from dualfit.estimators.linear_svm import LinearSVC, LinearSVR
from dualfit.estimators.ridge import LinearRegression, Ridge, RidgeClassifier
from dualfit.estimators.ridge_cv import RidgeClassifierCV, RidgeCV
from dualfit.estimators.svc import SVC, NuSVC
from dualfit.estimators.svm_cv import SVCCV, SVRCV
from dualfit.estimators.svr import SVR, NuSVR, OneClassSVM
from dualfit.runtime.certificate import Certificate
from dualfit.svm.hard_margin import NotSeparableError
from dualfit.textbook import solve_lasso, solve_least_squares, solve_ridge
from dualfit.textbook_svm import solve_svm

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "Certificate",
    "ElasticNet",
    "ElasticNetCV",
    "KernelRidge",
    "KernelRidgeCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LinearSVR",
    "NotSeparableError",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "solve_lasso",
    "solve_least_squares",
    "solve_ridge",
    "solve_svm",
]
