"""Fits over chunks equal those in memory. Even tiny data stay in their chunks here."""

import contextlib
import os
import pickle
import signal
import tracemalloc
from unittest import mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, ShuffleSplit
from truth import blobs

import dualfit
from dualfit.data.shards import Shards
from dualfit.estimators import lazy
from dualfit.kernels import sharded
from dualfit.runtime import cluster

pytestmark = pytest.mark.filterwarnings("ignore:The chosen alpha")
UNEVEN = (1, 0, 130, 69, 0, 200)
X, LABELS = blobs(400, 5, classes=3)
X, LABELS = X[np.argsort(LABELS, kind="stable")], np.sort(LABELS)  # so chunks have one class
VALUES = X @ [1, -2, 0, 0, 3] + np.sin(np.arange(400))
WEIGHTS = np.where(np.arange(400) < 2, 0, np.arange(400) % 3 + 0.5)


@pytest.fixture(autouse=True)
def _never_gathered(monkeypatch):
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)
    monkeypatch.setattr(sharded, "TRIP_WORK", 1e6)
    monkeypatch.setattr(sharded, "SENT_VALUES", 2000)


@contextlib.contextmanager
def two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        mock.patch.dict(os.environ),  # the cluster leaves thread limits in it
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def workers():
    with two_workers() as client:
        yield client


@pytest.fixture
def client(workers):
    with workers.as_current():
        yield workers


@pytest.fixture
def doomed_client():
    with two_workers() as client, client.as_current():
        yield client


def chunked(array, sizes=UNEVEN):
    return da.from_array(array, (sizes, *array.shape[1:]))


def of_unknown_sizes(array):
    return chunked(array)[chunked(np.ones(len(array), bool))]


def answers(model, X):
    return np.asarray(getattr(model, "decision_function", model.predict)(X))


def assert_same_fit(model, lazy_input, plain_input, atol, **options):
    ours, truth = (
        clone(model).fit(*lazy_input, **options),
        clone(model).fit(*plain_input, **options),
    )
    assert_allclose(answers(ours, plain_input[0]), answers(truth, plain_input[0]), atol=atol)
    assert ours.certificate_.converged
    assert ours.certificate_.primal == pytest.approx(truth.certificate_.primal, rel=max(atol, 1e-9))
    for name in ("alpha_", "cv_scores_", "cv_errors_", "coef_path_", "best_score_"):
        if hasattr(truth, name):
            assert_allclose(getattr(ours, name), getattr(truth, name), rtol=1e-6, atol=atol)
    return ours, truth


LEAST_SQUARES = [
    dualfit.LinearRegression(),
    dualfit.LinearRegression(positive=True),
    dualfit.Ridge(fit_intercept=False),
    dualfit.RidgeCV(8),
    dualfit.RidgeCV(8, scoring="neg_mean_absolute_error", rule="1se"),
    dualfit.RidgeCV(8, cv=3),
    dualfit.RidgeCV(8, cv=3, fit_intercept=False),
    dualfit.RidgeCV(
        [1, 99], cv=ShuffleSplit(2, random_state=0), scoring="neg_median_absolute_error"
    ),
    dualfit.RidgeClassifier(class_weight="balanced"),
    dualfit.RidgeClassifierCV(8),
    dualfit.RidgeClassifierCV(8, cv=3),
    dualfit.Lasso(0.1),
    dualfit.ElasticNet(0.1, positive=True),
    dualfit.LassoCV(alphas=8),
    dualfit.ElasticNetCV(alphas=8, l1_ratio=[0.5, 1], cv=3, penalty_factor=[0, 1, 1, 1, 2]),
]
LINEAR = [
    dualfit.LinearSVC(tol=1e-9),
    dualfit.LinearSVC(loss="hinge", C=10, tol=1e-9, class_weight={0: 2}),
    dualfit.LinearSVC(loss="hinge", fit_intercept=False, tol=1e-9),
    dualfit.LinearSVR(epsilon=0.2, tol=1e-9),
    dualfit.LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.2, tol=1e-9),
]
KERNEL = [
    dualfit.SVC(tol=1e-9),
    dualfit.NuSVC(kernel="poly", nu=0.7, tol=1e-9),
    dualfit.SVR(kernel="laplacian", tol=1e-9),
    dualfit.NuSVR(tol=1e-9),
    dualfit.OneClassSVM(tol=1e-9),
    dualfit.KernelRidge(kernel="rbf", fit_intercept=True),
    dualfit.KernelRidgeCV([0.1, 1], [0.1], cv=2),
]


@pytest.mark.parametrize("layout", [chunked, of_unknown_sizes])
@pytest.mark.parametrize("model", LEAST_SQUARES + LINEAR + KERNEL, ids=repr)
def test_uneven_empty_and_one_class_chunks(model, layout, monkeypatch):
    monkeypatch.delattr(Shards, "gathered")
    data = [X, LABELS if is_classifier(model) else VALUES, WEIGHTS][: 2 + (layout is chunked)]
    assert_same_fit(model, list(map(layout, data)), data, 1e-6)


@pytest.mark.parametrize(
    "model",
    [
        dualfit.LassoCV(alphas=5),
        dualfit.RidgeCV(5),
        LINEAR[1],
        KERNEL[0],
        dualfit.SVCCV([1, 10], [0.1, 1], 3),
        dualfit.SVRCV(cv=2, tol=1e-8),
    ],
    ids=repr,
)
def test_on_worker_processes(client, model):
    def tasks_done(dask_worker):
        return dask_worker.state.executed_count

    data = [X, LABELS if is_classifier(model) else VALUES, WEIGHTS]
    before = client.run(tasks_done)
    ours, _ = assert_same_fit(model, list(map(chunked, data)), data, 1e-6)
    assert all(count > before[worker] + 2 for worker, count in client.run(tasks_done).items())
    assert_allclose(ours.predict(chunked(X)).compute(), ours.predict(X))


@pytest.mark.parametrize(
    "model", [dualfit.SVC(C=3, probability=True), dualfit.KernelRidge(0.1, kernel="rbf")], ids=repr
)
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix])
def test_kernel_problems_beyond_one_block(model, store, rng, monkeypatch):
    monkeypatch.setattr(sharded, "SENT_VALUES", 8000)
    A, y = blobs(3000, 4)
    A = A + 1e6 if store is np.asarray else np.hstack([A, rng.random((3000, 40)) < 0.02])
    ours, truth = assert_same_fit(model, (chunked(A, 700).map_blocks(store), y), (A, y), 4e-3)
    if is_classifier(model):
        assert_allclose(ours.predict_proba(A), truth.predict_proba(A), atol=2e-3)


@pytest.mark.parametrize(
    "model", [dualfit.LinearSVC(loss="hinge", C=0.1), dualfit.SVC(), dualfit.Ridge()], ids=repr
)
def test_a_killed_worker_changes_nothing(doomed_client, model, monkeypatch):
    (A, y), client = blobs(2600, 4), doomed_client
    data, compute, calls = (chunked(A, 500), chunked(y, 500)), cluster.compute, []
    before, pids = answers(clone(model).fit(*data), A), client.run(os.getpid)

    def deadly(tasks):
        calls.append(len(tasks))
        if len(calls) == (1 if isinstance(model, dualfit.Ridge) else 14):
            os.kill(pids[min(pids)], signal.SIGKILL)
        return compute(tasks)

    monkeypatch.setattr(cluster, "compute", deadly)
    assert_array_equal(answers(clone(model).fit(*data), A), before)
    assert min(pids) not in client.nthreads()


@pytest.mark.parametrize(
    "model", [dualfit.Ridge(), dualfit.LassoCV(), dualfit.LinearSVC(), dualfit.SVC()], ids=repr
)
def test_nan_in_a_late_chunk_is_named(client, model):
    spoiled, y = X.copy(), LABELS * 1.0
    spoiled[390, 3] = y[399] = np.nan
    with pytest.raises(ValueError, match=r"chunk 5, at its row 190 and column 3.*X contains NaN"):
        model.fit(chunked(spoiled), chunked(LABELS))
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(chunked(X), chunked(y))
    with pytest.raises(ValueError, match="X has 400 rows, but y has 399"):
        model.fit(chunked(X), LABELS[1:])


HARD = {
    "offsets": (X + 1e9, VALUES + 1e9),
    "units": (X * [1e-8, 1, 1e8, 1e4, 1], VALUES),
    "nearly dependent": (np.column_stack([X, X[:, 0] + 1e-9 * np.cos(np.arange(400))]), VALUES),
    "dependent": (np.column_stack([X, np.eye(3)[LABELS], np.full(400, 0.1)]), VALUES),
    "powers": (np.vander(np.linspace(1, 5, 400), 10)[:, :-1], VALUES),
    "perfect fit": (X, X @ [1.0, 2, 0, 0, 3]),
    "outlier": (np.vstack([X[:-1], [1e7] * 5]), VALUES),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_problems_escalate_as_in_memory(name):
    A, y = HARD[name]
    ours, truth = (dualfit.LinearRegression().fit(*data) for data in [map(chunked, (A, y)), (A, y)])
    scale = A.std(axis=0)
    assert_allclose(
        ours.coef_ * scale, truth.coef_ * scale, atol=1e-11 * abs(truth.coef_ * scale).max()
    )
    assert ours.intercept_ == pytest.approx(truth.intercept_, rel=1e-9, abs=1e-9)
    assert ours.rank_ == truth.rank_
    model = dualfit.LassoCV(alphas=[1e-2, 1e-6], cv=3)
    ours, truth = (clone(model).fit(*data) for data in [map(chunked, (A, y)), (A, y)])
    assert_allclose(ours.mse_path_, truth.mse_path_, rtol=1e-4)
    assert_allclose(ours.predict(A), truth.predict(A), rtol=1e-12, atol=1e-5)


def test_least_squares_reads_each_chunk_once(monkeypatch):
    monkeypatch.setattr("dualfit.solvers.ridge.primal.EXACT_WORK", 0)
    reads = []
    A = chunked(X).map_blocks(lambda block: reads.append(len(block)) or block, meta=X[:0])
    for model in (dualfit.Ridge(), dualfit.Lasso(), dualfit.LassoCV(), dualfit.RidgeCV(cv=5)):
        reads.clear()
        model.fit(A, A @ np.arange(5) + chunked(np.sin(np.arange(400))))
        assert sum(reads) == 400


def test_frames_other_chunks_groups_and_more_rows():
    frame = (
        pd.DataFrame(X, columns=list("abcde"))
        .astype({"a": "Float64"})
        .assign(y=np.array(list("uvw"))[LABELS])
    )
    parts = dd.from_pandas(frame, npartitions=4)
    parts, frame = parts[parts.b < 1], frame[frame.b < 1]
    for model in (dualfit.RidgeClassifier(), dualfit.LinearSVC(tol=1e-9), dualfit.SVC(tol=1e-9)):
        ours, truth = assert_same_fit(
            model, (parts[list("abcde")], parts.y), (frame[list("abcde")], frame.y), 1e-6
        )
        assert (
            ours.predict(parts[list("abcde")]).compute().tolist()
            == truth.predict(frame[list("abcde")]).tolist()
        )
        assert ours.score(parts[list("abcde")], parts.y) == truth.score(
            frame[list("abcde")], frame.y
        )
        with pytest.raises(ValueError, match="feature names should match"):
            ours.predict(parts[list("bacde")])
    Y, groups = np.column_stack([VALUES, X[:, 0] ** 2]), np.arange(400) % 7
    model = dualfit.RidgeCV(6, cv=GroupKFold(3), alpha_per_target=True)
    assert_same_fit(model, (da.from_array(X, (90, 2)), chunked(Y)), (X, Y), 1e-9, groups=groups)
    grown = dualfit.Ridge().fit(chunked(X), VALUES).partial_fit(chunked(X**2), VALUES)
    assert_allclose(
        grown.coef_, dualfit.Ridge().fit(np.vstack([X, X**2]), np.tile(VALUES, 2)).coef_
    )


@pytest.fixture
def table():
    frame = pd.DataFrame(X, columns=list("abcde")).assign(key=np.arange(400) % 9, y=VALUES)
    return dd.from_pandas(frame, npartitions=8)


def _through_parquet(table, folder):
    table.assign(**{f"unused{k}": 0.0 for k in range(9)}).to_parquet(folder)
    return dd.read_parquet(folder)


REARRANGED = {
    "set_index": lambda table, _: table.set_index("key"),
    "shuffle": lambda table, _: table.shuffle("key"),
    "merge": lambda table, _: table.merge(
        dd.from_pandas(pd.DataFrame({"key": range(9), "z": 1}), 4), on="key"
    ),
    "parquet": _through_parquet,
    "sorted parquet": lambda *given: _through_parquet(*given).sort_values("key"),
}


@pytest.mark.parametrize("how", REARRANGED)
def test_rows_keep_their_targets_however_the_frame_was_made(table, how, tmp_path):
    table = REARRANGED[how](table, tmp_path)
    data = table[list("abcde")], table.y
    plain = pd.DataFrame(X, columns=list("abcde")), VALUES
    for model in (dualfit.Ridge(), dualfit.KernelRidge(kernel="rbf")):
        ours, truth = assert_same_fit(model, data, plain, 1e-6)
        assert ours.score(*data) == pytest.approx(truth.score(*plain))


def test_rows_with_no_fixed_order_are_refused(table):
    table = table.shuffle("key", shuffle_method="disk")
    for data in [(table[["a"]], table.y), (table[["a"]].to_dask_array(), table.y.to_dask_array())]:
        with pytest.raises(ValueError, match=r"change order.*persist"):
            dualfit.Ridge().fit(*data)
    table = table.persist()
    model = dualfit.Ridge().fit(table[list("abcde")], table.y)
    assert_allclose(model.coef_, dualfit.Ridge().fit(X, VALUES).coef_)


def test_as_many_chunks_need_not_have_the_same_lengths():
    y = dd.from_pandas(pd.Series(VALUES), 4)
    assert_same_fit(dualfit.Ridge(), (chunked(X, (130, 130, 130, 10)), y), (X, VALUES), 1e-9)
    with pytest.raises(ValueError, match="X has 300 rows, but y has 400"):
        dualfit.Ridge().fit(chunked(X[:300], (100, 0, 100, 100)), y)


def test_a_scorer_of_ones_own_sees_the_rows():
    model = dualfit.RidgeCV(5, cv=3, scoring=lambda m, A, y: m.score(A, y) + A[:, 1] @ A @ m.coef_)
    assert_same_fit(model, (chunked(X), chunked(VALUES)), (X, VALUES), 1e-9)


@pytest.mark.parametrize(
    "model", [dualfit.Ridge(), dualfit.Lasso(1e-3), dualfit.LinearSVR(tol=1e-8)], ids=repr
)
@pytest.mark.parametrize("narrow", [10, 2048])
def test_sparse_chunks(model, narrow, rng, monkeypatch):
    monkeypatch.setattr("dualfit.data.sharded_regression.NARROW_SPARSE", narrow)
    A = rng.standard_normal((1200, 90)) * (rng.random((1200, 90)) < 0.05)
    A[:, 0] += 1e4
    y = A[:, :9].sum(axis=1) + rng.standard_normal(1200)
    assert_same_fit(model, (chunked(A, 500).map_blocks(sparse.csr_matrix), y), (A, y), 1e-5)


@pytest.mark.parametrize(
    "model",
    [
        dualfit.SVC(kernel="linear"),
        dualfit.LinearSVC(penalty="l1"),
        dualfit.KernelRidge(),
        dualfit.Lasso(0.1),
    ],
    ids=repr,
)
def test_what_needs_the_rows_takes_them_into_memory_or_says_so(model, rng, monkeypatch):
    A = rng.standard_normal((400, 500)) if isinstance(model, dualfit.Lasso) else X
    assert_same_fit(model, (chunked(A), chunked(LABELS)), (A, LABELS), 1e-12)
    monkeypatch.setattr("dualfit.runtime.memory.fits", lambda _: False)
    with pytest.raises(MemoryError, match="takes X into memory"):
        model.fit(chunked(A), chunked(LABELS))


def test_a_linear_svm_that_is_cut_short_still_brackets_the_optimum(monkeypatch):
    monkeypatch.setattr(cluster, "can_hold", lambda _: False)
    y, model = LABELS > 0, dualfit.LinearSVC(loss="hinge", C=5)
    best = clone(model).fit(X, y).certificate_.primal
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.set_params(max_iter=2).fit(chunked(X), chunked(y))
    hinge = np.maximum(1 - (2 * y - 1) * model.decision_function(X), 0).sum()
    assert model.certificate_.primal == pytest.approx((model.coef_**2).sum() / 2 + 5 * hinge)
    assert model.certificate_.dual < best < model.certificate_.primal


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("units", [1e6, 1e12])
def test_a_linear_svm_has_its_safeguards_for_huge_units_on_shards(loss, units):
    for y in (LABELS > 0, X[:, 0] > 0):
        A = X * [units, 1, 1, 1, 1]
        model = dualfit.LinearSVC(loss=loss)
        ours = clone(model).fit(chunked(A), chunked(y)).certificate_
        assert (ours.converged, ours.method) == (True, "distributed_newton")
        assert ours.primal == pytest.approx(model.fit(A, y).certificate_.primal, rel=2e-4)


def test_an_intercept_that_is_not_unique_is_the_one_in_memory():
    y = np.arange(400) % 2
    model = dualfit.LinearSVC(loss="hinge", C=1e-4)
    assert_same_fit(model, (chunked(X), chunked(y)), (X, y), 1e-9)


def test_the_traffic_of_a_linear_svm_does_not_grow_with_the_rows(monkeypatch):
    sizes = []
    compute = cluster.compute

    def measured(tasks):
        results = compute(tasks)
        sizes.append(len(pickle.dumps(results)))
        return results

    monkeypatch.setattr(cluster, "compute", measured)
    monkeypatch.setattr("dualfit.data.examples.SAMPLED_TARGETS", 16)
    A, y = blobs(40_000, 4)
    dualfit.LinearSVC(loss="hinge").fit(chunked(A, 20_000), chunked(y, 20_000))
    assert max(sizes) < 10_000


def test_predict_is_lazy_and_keeps_the_model_of_the_moment():
    reads, model = [], dualfit.SVC(probability=True).fit(X, LABELS)
    A = chunked(X).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    methods = ("predict", "predict_proba", "decision_function")
    pending, expected = ([getattr(model, name)(rows) for name in methods] for rows in (A, X))
    model.fit(-X, LABELS)
    assert not reads
    for found, values in zip(pending, expected, strict=True):
        assert (found.shape, found.dtype) == (values.shape, values.dtype)
        assert_allclose(found.compute(), values)


@pytest.mark.parametrize(
    "model", [dualfit.Ridge(), dualfit.LassoCV(), dualfit.RidgeCV(), dualfit.LinearSVC()], ids=repr
)
def test_a_memory_mapped_array_is_not_copied(model, tmp_path, rng):
    np.save(tmp_path / "X.npy", A := rng.standard_normal((60_000, 200)))
    y, mapped = A[:, 0] + A[:, 1] ** 2 > 1, np.load(tmp_path / "X.npy", mmap_mode="r")
    expected = clone(model).fit(A, y).coef_
    tracemalloc.start()
    model.fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A.nbytes / 2
    assert_allclose(model.coef_, expected)


@pytest.fixture
def parts(command, monkeypatch):
    """One table, whole and in Parquet parts, where some categories and labels come late."""
    monkeypatch.setattr("dualfit.tabular.training.STREAMED_BYTES", 0)
    monkeypatch.setattr("dualfit.files.table_files.PIECE_CELLS", 500)
    frame = pd.DataFrame(X + 1e6, columns=list("abcde")).assign(
        same=1, town=np.arange(400) // 10, value=VALUES, label=np.array(list("uvw"))[LABELS]
    )
    frame["town"] = "t" + frame.town.astype(str)
    frame.loc[::17, "b"] = frame.loc[::23, "value"] = np.nan
    frame.to_csv("whole.csv", index=False)
    os.mkdir("parts")
    for number, rows in [(1, slice(90)), (2, slice(0)), (10, slice(90, None))]:
        frame[rows].to_parquet(f"parts/{number}.parquet", row_group_size=50, index=False)
    return frame


@pytest.mark.parametrize(
    "flags",
    [
        "--target value --set alpha=1",
        "--target value --model lasso --set alpha=0.01 --ignore town",
        "--target label --model linear-svc --set tol=1e-9",
    ],
)
def test_the_command_streams_parts_to_the_same_model(command, parts, flags):
    whole = command(f"fit whole.csv {flags} -o whole --json").json
    streamed = command(f"fit 'parts/*.parquet' {flags} -o streamed --json").json
    assert "pieces" not in whole
    assert streamed["pieces"] > 3
    assert (streamed["columns"], streamed["left_out"]) == (whole["columns"], whole["left_out"])
    assert 50 < streamed["held_out"]["rows"] < 110
    found, expected = (dualfit.load(name).coefficients()[0] for name in ("streamed", "whole"))
    assert_allclose(found, expected, atol=1e-6)
    from_parts, from_whole = (
        command(f"predict whole {name}") for name in ("'parts/*'", "whole.csv")
    )
    assert from_parts.err == from_whole.err


def test_the_command_uses_a_scheduler(command, parts, workers):
    def tasks_done():
        return sum(workers.run(lambda dask_worker: dask_worker.state.executed_count).values())

    for flags in ("--target value --tune --plot out.png", "--target label --set C=1,10 --set cv=2"):
        before, address = tasks_done(), workers.scheduler.address
        found = command(f"fit 'parts/*.parquet' {flags} --scheduler {address} --json").json
        assert found["certificate"]["converged"]
        assert found["tuning"]["score"] > 0.8
        assert tasks_done() > before + 10


def test_a_bad_cell_in_a_late_part_is_named(command, parts):
    parts.assign(a=["1"] * 399 + ["oops"]).to_parquet("parts/11.parquet", row_group_size=50)
    parts.assign(value=["1"] * 399 + ["oops"]).to_parquet("parts/12.parquet")
    assert (
        "parts/11.parquet, row 400, column 'a'"
        in command("fit 'parts/*1.parquet' --target value").error
    )
    assert (
        "parts/12.parquet, row 400"
        in command("fit 'parts/1[02].parquet' --target value --model svr").error
    )
    assert "also an input" in command("fit 'parts/*' --target value -o parts/2.parquet").error
    assert "no file matches" in command("fit 'none/*' --target value").error
