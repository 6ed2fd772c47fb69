"""Kernel ridge regression, under the names of `sklearn.kernel_ridge`."""

from typing import TYPE_CHECKING

from dualfit.interop.names import attach

__all__ = ["KernelRidge", "KernelRidgeCV"]

if TYPE_CHECKING:
    from dualfit import KernelRidge, KernelRidgeCV
else:
    __getattr__, __dir__ = attach(__name__)
