"""Between a fit and the `IncrementalQR` with which `partial_fit` takes in more rows."""

from dualfit.data.incremental_qr import IncrementalQR
from dualfit.data.regression import Regression
from dualfit.runtime.arrays import Array
from dualfit.solvers.least_squares import Fit


def factor_of_fit(problem: Regression, fit: Fit, lam: Array) -> IncrementalQR:
    """Keep what the solver learned of the rows, at no further cost."""
    solution = None
    if fit.curvature.has_root or fit.curvature.rows is not None:
        correlations = fit.correlations
        if correlations is None:
            correlations = problem.penalty[:, None] * lam * fit.coef
        solution = fit.coef.copy(), correlations
    return IncrementalQR.of(problem, fit.curvature, None, fit.squares, solution)
