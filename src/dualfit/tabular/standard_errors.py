"""The standard errors of least squares on a table.

A column's categories add up to the intercept, so the data do not determine their coefficients,
only the differences between them. Each is therefore stated against its column's commonest
category, the baseline, and the intercept is the value at all the baselines.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.base import clone

from dualfit.runtime.arrays import Array, Matrix, SparseMatrix
from dualfit.solvers.ridge.statistics import contrast_variances
from dualfit.tabular.model import TableModel
from dualfit.tabular.report import Report

MOST_COLUMNS = 2000  # whose Gram matrix is inverted in about a second


def standard_errors(
    model: TableModel, X: Matrix, every_row: Callable[[], tuple[Matrix, Array]]
) -> Report:
    """Report on a `LinearRegression`. X has some of its rows; `every_row` gives all, with y."""
    estimator = model.estimator
    if estimator.positive:
        return {"omitted": "the coefficients are held positive"}
    if model.encoder.width > MOST_COLUMNS:
        return {"omitted": f"there are over {MOST_COLUMNS:,} columns"}
    if model.encoder.width >= model.report["rows"] + len(model.encoder.sizes):
        return {"omitted": "the rows are too few for the columns"}
    factored = estimator
    factor = estimator._factor.completed()
    if not factor.curvature.has_root:  # an iterative solver leaves none
        factored = clone(estimator).partial_fit(*every_row())
        factor = factored._factor
    factor = factor.widened(factored._columns)
    shares = np.asarray(X.mean(axis=0)).ravel()
    baselines = [int(part.start + shares[part].argmax()) for part in model.encoder.level_columns]
    columns, contrasts = _contrasts(model, baselines)
    names = model.feature_names
    variances, n_parameters = contrast_variances(factor, contrasts)
    freedom = factor.count - n_parameters
    if freedom <= 0:
        return {"omitted": "the rows are too few for the columns"}
    noise = math.sqrt(estimator._squares[0] / freedom)
    values = contrasts @ np.append(estimator.intercept_, estimator.coef_)
    intercept, *features = (
        {"coefficient": value, "standard_error": noise * math.sqrt(variance)}
        for value, variance in zip(values.tolist(), variances.tolist(), strict=True)
    )
    return {
        "intercept": intercept if estimator.fit_intercept else None,
        "features": {names[j]: feature for j, feature in zip(columns, features, strict=True)},
        "baselines": [names[j] for j in baselines if j not in columns],
        "residual_std": noise,
        "residual_df": freedom,
    }


def _contrasts(model: TableModel, baselines: list[int]) -> tuple[list[int], SparseMatrix]:
    """Return the columns that keep a coefficient, and the matrix that turns (b, w) into those.

    Its first row gives the intercept. All are in the columns' own units.
    """
    encoder = model.encoder
    numbers = np.arange(len(encoder.scale))
    C = sparse.eye_array(1 + encoder.width, format="lil")
    C[1 + numbers, 1 + numbers] = 1 / encoder.scale
    C[0, 1 + numbers] = -encoder.centre / encoder.scale
    parts = [np.arange(1 + part.start, 1 + part.stop) for part in encoder.level_columns]
    constant = np.array([0])
    if parts and not model.estimator.fit_intercept:
        constant = parts.pop(0)  # the first column's categories stand in for the intercept
        baselines = baselines[1:]
    for levels, baseline in zip(parts, baselines, strict=True):
        C[levels, 1 + baseline] = -1
        C[constant, 1 + baseline] = 1
    columns = np.setdiff1d(np.arange(encoder.width), baselines)
    return columns.tolist(), C.tocsr()[np.append(0, 1 + columns)]
