"""Support vector machines, under the names of `sklearn.svm`."""

from typing import TYPE_CHECKING

from dualfit.interop.names import attach

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
    "l1_min_c",
]

if TYPE_CHECKING:
    from dualfit import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM
    from dualfit.estimators.functions import l1_min_c
else:
    __getattr__, __dir__ = attach(__name__)
