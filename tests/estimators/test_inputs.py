"""Inputs that a plain conversion to floats would misread, or that would crash compiled code."""

import datetime

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier

import dualfit

N = 30
COUNT = np.arange(N)
X = np.column_stack([np.sin(COUNT), COUNT % 7])
Y = X @ [2, -1] + 1
LABELS = COUNT % 2
DAYS = pd.date_range("2021-01-01", periods=N)
SPANS = pd.to_timedelta(COUNT, "h")
HIDDEN = COUNT == 3
ESTIMATORS = [
    kind
    for kind in map(dualfit.__getattr__, dualfit.__all__)
    if isinstance(kind, type) and issubclass(kind, BaseEstimator) and hasattr(kind, "fit")
]


def beside_numbers(column):
    return pd.DataFrame({"x": X[:, 0], "t": column})


TIME_COLUMNS = {
    "dates": DAYS,
    "missing date": DAYS.where(~HIDDEN),
    "time zone": DAYS.tz_localize("UTC"),
    "periods": DAYS.to_period(),
    "categories": pd.Categorical(DAYS),
    "durations": SPANS,
    "Arrow timestamps": pd.array(DAYS, "timestamp[us][pyarrow]"),
    "Arrow dates": pd.array(DAYS.date, "date32[pyarrow]"),
    "Arrow durations": pd.array(SPANS, "duration[s][pyarrow]"),
    "times of day": DAYS.time,
}
TIME_TABLES = {name: beside_numbers(column) for name, column in TIME_COLUMNS.items()} | {
    "Polars dates": pl.DataFrame({"x": X[:, 0], "t": list(DAYS.date)}),
    "Polars durations": pl.from_pandas(beside_numbers(SPANS)),
    "Polars times of day": pl.DataFrame({"x": X[:, 0], "t": list(DAYS.time)}),
    "Arrow table": pa.table(beside_numbers(DAYS)),
    "Arrow batch": pa.record_batch(beside_numbers(SPANS)),
    "Dask frame": dd.from_pandas(beside_numbers(DAYS), 2),
    "Dask periods": dd.from_pandas(beside_numbers(DAYS.to_period()), 2),
}
MASKED_X = np.ma.array(X, mask=np.column_stack([0 * HIDDEN, HIDDEN]))
BAD_X = {
    "dates": (np.column_stack([DAYS, DAYS]), "dates"),
    "objects": (np.array(list(zip(Y, DAYS.to_numpy(), strict=True)), object), "Column 1.*dates"),
    "records": (np.column_stack([DAYS, DAYS]).astype([("t", "M8[s]")]), "'t'.*dates"),
    "lists": ([[1, span] for span in SPANS.to_numpy()], "durations"),
    "rows": (list(np.column_stack([SPANS, SPANS])), "durations"),
    "Dask durations": (da.from_array(np.column_stack([SPANS, SPANS]), 9), "durations"),
    "masked": (MASKED_X, "masked.*row 3 and column 1.*filled"),
    "masked rows": (list(MASKED_X), "Row 3.*masked"),
    "masked cells": ([list(row) for row in MASKED_X], "Row 3.*masked"),
    "Dask masked": (da.from_array(MASKED_X, 9), "masked"),
    "NA": (beside_numbers(pd.array(COUNT).astype(object)).mask(MASKED_X.mask, pd.NA), "'t'.*NA"),
    "nullable": (beside_numbers(pd.array(COUNT)).mask(MASKED_X.mask), "NaN"),
} | {name: (table, "Column 't' of .* holds d.*timedelta64") for name, table in TIME_TABLES.items()}
BAD_VECTORS = {
    "dates": (DAYS.to_numpy(), "dates"),
    "series": (pd.Series(SPANS), "durations"),
    "list": ([datetime.timedelta(k) for k in range(N)], "durations"),
    "Polars": (pl.Series(list(DAYS.date)), "dates"),
    "Arrow": (pa.chunked_array([pa.array(SPANS)]), "durations"),
    "Dask": (dd.from_pandas(pd.Series(SPANS), 3), "durations"),
    "masked": (np.ma.array(COUNT + 1.0, mask=HIDDEN), "masked"),
    "Dask masked": (da.from_array(np.ma.array(COUNT + 1.0, mask=HIDDEN), 7), "masked"),
}
TWO_DAYS = DAYS[LABELS]
BAD_LABELS = {
    "masked": (np.ma.array(LABELS, mask=HIDDEN), "masked"),
    "masked text": (list(np.ma.array(LABELS.astype(str), mask=HIDDEN)), "masked"),
    "NaT": (TWO_DAYS.where(~HIDDEN).to_numpy(), "NaT"),
    "NaT in a zone": (pd.Series(TWO_DAYS.where(~HIDDEN).tz_localize("UTC")), "NaT"),
    "NA": (pd.Series(LABELS.astype(str), dtype="string").mask(HIDDEN), "NA"),
}


@pytest.mark.parametrize("case", BAD_X)
def test_features_that_are_no_numbers_are_refused(case):
    bad, message = BAD_X[case]
    fitted = dualfit.Ridge().fit(beside_numbers(Y) if hasattr(bad, "columns") else X, Y)
    for call in (dualfit.Ridge().fit, dualfit.SVR().fit, fitted.partial_fit, fitted.score):
        with pytest.raises(ValueError, match=message):
            call(bad, Y)
    with pytest.raises(ValueError, match=message):
        dualfit.solve_ridge(bad, Y, 1.0)


@pytest.mark.parametrize("case", BAD_VECTORS)
@pytest.mark.parametrize("features", [X, da.from_array(X, (11, 2))], ids=["NumPy", "Dask"])
def test_targets_and_weights_that_are_no_numbers_are_refused(case, features):
    bad, message = BAD_VECTORS[case]
    for call in (dualfit.Ridge().fit, dualfit.SVR().fit, dualfit.Ridge().fit(X, Y).score):
        for columns in ((bad,), (Y, bad)):
            with pytest.raises(ValueError, match=message):
                call(features, *columns)
    with pytest.raises(ValueError, match=message):
        dualfit.solve_lasso(features, bad, 1.0)


@pytest.mark.parametrize("case", BAD_LABELS)
@pytest.mark.parametrize("features", [X, da.from_array(X, (11, 2))], ids=["NumPy", "Dask"])
def test_missing_labels_are_refused(case, features):
    bad, message = BAD_LABELS[case]
    fitted = dualfit.RidgeClassifier().fit(X, LABELS)
    for call in (dualfit.SVC().fit, dualfit.LinearSVC().fit, fitted.fit, fitted.score):
        with pytest.raises(ValueError, match=message):
            call(features, bad)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_estimator_refuses_dates_and_masks(kind):
    y = LABELS if is_classifier(kind()) else Y
    calls = [(TIME_TABLES["dates"], y), (MASKED_X, y), (X, y, BAD_VECTORS["masked"][0])]
    if kind is not dualfit.OneClassSVM:
        calls.append((X, np.ma.array(y, mask=HIDDEN)))
    for arguments in calls:
        with pytest.raises(ValueError, match=r"dates|masked"):
            kind().fit(*arguments)


def test_a_masked_precomputed_kernel_is_refused():
    K = np.ma.array(X @ X.T, mask=np.outer(HIDDEN, HIDDEN))
    for model in (dualfit.SVC(kernel="precomputed"), dualfit.KernelRidge(kernel="precomputed")):
        with pytest.raises(ValueError, match="masked"):
            model.fit(K, LABELS)


def test_an_empty_mask_changes_nothing():
    model = dualfit.LinearRegression().fit(*(np.ma.array(a, mask=False) for a in (X, Y, COUNT)))
    assert_allclose(model.coef_, [2, -1])
    assert_allclose(model.predict(list(np.ma.array(X))), Y)


def test_dates_may_be_labels():
    labels = DAYS.to_numpy()[(X[:, 0] > 0).astype(int)]
    model = dualfit.SVC(C=1e3, kernel="linear").fit(X, labels)
    assert_array_equal(model.predict(X), labels)
    assert model.score(X, labels) == 1


@pytest.mark.parametrize(
    "table",
    [
        np.column_stack,
        lambda c: np.column_stack(c).tolist(),
        lambda c: pd.DataFrame(dict(enumerate(c))),
        lambda c: pd.DataFrame(np.column_stack(c), columns=np.arange(2)),
    ],
)
def test_integers_that_float64_cannot_tell_apart_are_refused(table):
    with pytest.raises(ValueError, match=rf"Column 1 of X.*Subtract {2**60}"):
        dualfit.LinearRegression().fit(table([LABELS, 2**60 + COUNT]), COUNT)
    nanoseconds = table([LABELS, 2**60 + 10**9 * COUNT + 1])
    model = dualfit.LinearRegression().fit(nanoseconds, COUNT)
    assert_allclose(model.predict(nanoseconds), COUNT, atol=1e-5)


@pytest.mark.parametrize("dtype", ["int32", "int64", "Int64", "int64[pyarrow]", "category"])
def test_integers_beside_float32_keep_their_digits(dtype):
    frame = beside_numbers(10**9 + COUNT).astype({"x": "float32", "t": dtype})
    assert_allclose(dualfit.LinearRegression().fit(frame, COUNT).coef_, [0, 1], atol=1e-6)


def test_nullable_labels_are_not_rounded():
    model = dualfit.RidgeClassifier().fit(X, pd.Series(2**60 + LABELS, dtype="Int64"))
    assert model.classes_.tolist() == [2**60, 2**60 + 1]


def test_columns_in_another_order_are_refused():
    frame = beside_numbers(X[:, 1])
    for model in (dualfit.Ridge(), dualfit.SVR(), dualfit.KernelRidge()):
        with pytest.raises(ValueError, match="same order"):
            model.fit(frame, Y).predict(frame[["t", "x"]])


DAMAGE = {
    "falling pointer": lambda A: A.indptr.put(1, 10**9),
    "negative pointer": lambda A: A.indptr.put(0, -(10**9)),
    "last pointer": lambda A: A.indptr.put(-1, 10**9),
    "few pointers": lambda A: setattr(A, "indptr", A.indptr[:-1]),
    "few values": lambda A: setattr(A, "data", A.data[:5]),
    "large index": lambda A: A.indices.put(3, 10**9),
    "negative index": lambda A: A.indices.put(3, -1),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.bsr_array])
@pytest.mark.parametrize("dtype", [float, int])
def test_a_damaged_sparse_matrix_is_refused(damage, layout, dtype):
    A = layout((10 * X).astype(dtype))
    DAMAGE[damage](A)
    for call in (dualfit.Ridge().fit, dualfit.SVR().fit, dualfit.Ridge().fit(X, Y).score):
        with pytest.raises(ValueError, match="damaged sparse matrix"):
            call(A, Y)


def test_damaged_coordinates_are_refused():
    A = sparse.coo_array(X)
    A.row[3] = 10**9
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        dualfit.solve_least_squares(A, Y)


def test_indices_changed_in_place_are_read_afresh():
    A = sparse.csr_array(X)
    assert A.has_canonical_format
    A.indices[:] = 0  # now each row's two entries are to be added
    summed = dualfit.KernelRidge(kernel="rbf").fit(X.sum(axis=1)[:, None] * [1, 0], Y)
    assert_allclose(dualfit.KernelRidge(kernel="rbf").fit(A, Y).dual_coef_, summed.dual_coef_)
