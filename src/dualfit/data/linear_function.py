"""Multiply new rows by a linear model's coefficients, in float64 and with no copy of the rows."""

import numpy as np

from dualfit.data.gather import row_products
from dualfit.data.layout import with_layout
from dualfit.data.used_columns import UsedColumns
from dualfit.runtime.arrays import Array, Matrix, require_finite
from dualfit.runtime.threads import split

CAST_VALUES = 2**16  # are converted to float64 at a time, so that they stay in the cache
COEFFICIENT_READS = 4  # but at least so many for each coefficient, to repay reading those
COMPILED_VALUES = 2**18  # on fewer, NumPy has finished before our threads have started
COPIED_VALUES = 2**15  # so few coefficients are copied before the used ones are found


def linear_values(X: Matrix, coef: Matrix, threads: int) -> Array:
    """Return X @ coef, or raise a ValueError if X is not finite."""
    is_dense = isinstance(X, np.ndarray)
    if not (is_dense or isinstance(coef, np.ndarray)):
        require_finite(X, "X")
        return np.asarray(with_layout(X @ coef, False), np.float64)
    coef = with_layout(coef, False)
    has_one_output = coef.size == len(coef)
    is_compiled = is_dense and X.flags.forc and has_one_output and X.size > COMPILED_VALUES
    with np.errstate(invalid="ignore"):
        if is_compiled:
            values = row_products(X, np.array(coef, np.float64).ravel(), threads)
            values = values.reshape(-1, *coef.shape[1:])
        elif is_dense and X.dtype != np.float64 and X.size > CAST_VALUES:
            values = np.empty((len(X), *coef.shape[1:]))
            for rows in split(len(X), X.size // max(CAST_VALUES, COEFFICIENT_READS * coef.size)):
                np.matmul(X[rows].astype(np.float64), coef, out=values[rows])
        elif is_dense or coef.flags.c_contiguous or coef.size < COPIED_VALUES:
            values = X @ coef
        else:  # SciPy would copy all the coefficients, to have each feature's side by side
            used = UsedColumns.of(X)
            values = used.restrict(X) @ used.narrow(coef.T).T
    # NaN and infinity in X show in the values, unless BLAS skips the zero coefficients.
    reads_every_value = is_compiled or not is_dense or (X.size > coef.size and coef.all())
    if not (reads_every_value and np.isfinite(values).all()):
        require_finite(X, "X")
    return np.asarray(values)
