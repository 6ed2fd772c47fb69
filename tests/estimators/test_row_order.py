"""Rows of Dask frames keep their targets and their predictions. Here y = a + 2b exactly."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from test_inputs import ESTIMATORS

import dualfit

N = 600
COLUMNS = ["a", "b"]
_random = np.random.default_rng(0)
TABLE = pd.DataFrame(_random.standard_normal((N, 2)), columns=COLUMNS).assign(
    y=lambda table: table.a + 2 * table.b,
    key=_random.integers(90, size=N),
    unique=_random.permutation(N),
)
KEYS = pd.DataFrame({"key": range(90), "z": 1})
NO_ORDER = r"change order.*persist"

# With the forms of a computed y that must work: any, one with its index, or none.
CHANGES = {
    "filter": (lambda f: f[f.a > 0], "any"),
    "sample": (lambda f: f.sample(frac=0.5), "any"),
    "unique index": (lambda f: f.set_index("unique"), "any"),
    "unique sort": (lambda f: f.sort_values("unique"), "any"),
    "lookup": (lambda f: f.merge(KEYS, on="key"), "any"),
    "shuffle by tasks": (lambda f: f.shuffle("key", shuffle_method="tasks"), "any"),
    "drop_duplicates": (lambda f: f.drop_duplicates("key"), "any"),
    "groupby": (lambda f: f.groupby("key").mean(), "any"),
    "split groupby": (lambda f: f.groupby("key").mean(split_out=3), "indexed"),
    "shuffle": (lambda f: f.shuffle("key"), "indexed"),
    "sort with ties": (lambda f: f.sort_values("key"), "indexed"),
    "index with ties": (lambda f: f.set_index("key"), "none"),
    "merge": (lambda f: f.merge(dd.from_pandas(KEYS, 3), on="key"), "none"),
    "renumbered": (lambda f: f.shuffle("key", npartitions=1).reset_index(drop=True), "none"),
}
# On Parquet, the optimiser's choice of partitions decides the order of these.
BY_PARTITION = ("sample", "shuffle by tasks", "drop_duplicates", "groupby")


@pytest.fixture
def frame():
    return dd.from_pandas(TABLE, 4)


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    dd.from_pandas(TABLE, 4).to_parquet(folder)
    return dd.read_parquet(folder)


def assert_matched(X, y):
    model = dualfit.LinearRegression().fit(X, y)
    assert_allclose(model.coef_, [1, 2])
    assert model.score(X, y) == pytest.approx(1)


def assert_matched_or_refused(frame, works):
    X, y = frame[COLUMNS], frame.y.compute()
    model = dualfit.LinearRegression().fit(TABLE[COLUMNS], TABLE.y)
    assert_matched(X, frame.y)
    if works != "none":
        assert_matched(X, y)
        assert_matched(X.compute(), frame.y)
    if works == "any":
        assert_matched(X, y.to_numpy())
        assert_allclose(model.predict(X).compute(), y)
        return
    refused = [(X, y.to_numpy()), (X, y.reset_index(drop=True)), (np.zeros((len(y), 2)), frame.y)]
    for data in [*refused, (X, y)] if works == "none" else refused:
        for call in (model.fit, model.score, dualfit.SVR().fit, dualfit.solve_least_squares):
            with pytest.raises(ValueError, match=NO_ORDER):
                call(*data)
    with pytest.raises(ValueError, match=NO_ORDER):
        model.predict(X)


@pytest.mark.parametrize("how", CHANGES)
def test_rows_are_matched_wherever_that_can_be_known(frame, how):
    change, works = CHANGES[how]
    assert_matched_or_refused(change(frame), works)


@pytest.mark.parametrize("how", [*BY_PARTITION, "filter", "lookup", "unique sort"])
def test_parquet_partitions_may_be_joined(parquet, how):
    change, works = CHANGES[how]
    assert_matched_or_refused(change(parquet), "indexed" if how in BY_PARTITION else works)


def test_a_cluster_shuffles_in_no_fixed_order(frame):
    options = {"processes": False, "n_workers": 1, "host": "127.0.0.1", "protocol": "tcp://"}
    with Client(dashboard_address="127.0.0.1:0", **options):
        shuffled = frame.shuffle("key")
        X, y = shuffled[COLUMNS], shuffled.y.compute()
        assert_allclose(dualfit.LinearRegression().fit(X, y).coef_, [1, 2])
        with pytest.raises(ValueError, match=NO_ORDER):
            dualfit.LinearRegression().fit(X, y.to_numpy())
        held = shuffled.persist()
        assert_matched(held[COLUMNS], held.y.compute().to_numpy())


def test_different_operations_on_one_table_are_matched_by_label(frame):
    assert_matched(frame.shuffle("key")[COLUMNS], frame.y)
    merged = CHANGES["merge"][0](frame)
    assert_matched(merged[COLUMNS] - merged[COLUMNS].mean(), merged.y - merged.y.max())
    assert_matched(frame[COLUMNS], frame.sort_values("unique").y)
    assert_matched(frame.sample(frac=1)[COLUMNS], frame.sample(frac=1).y)
    assert_matched(frame.shuffle("key")[COLUMNS], frame.shuffle("key").y.repartition(npartitions=3))


def test_labels_that_contradict_the_positions_are_refused(frame):
    mixed = TABLE.sample(frac=1, random_state=0)
    for data in [
        (dd.from_pandas(mixed[COLUMNS], 3), mixed.y),  # which sorts X
        (frame.set_index("unique")[COLUMNS], frame.y),
        (frame.sample(frac=0.5, random_state=0)[COLUMNS], frame.sample(frac=0.5, random_state=1).y),
    ]:
        with pytest.raises(ValueError, match="not in the same order"):
            dualfit.Ridge().fit(*data)


def test_unrelated_labels_are_matched_by_position(frame):
    assert_matched(frame[COLUMNS], TABLE.y.set_axis(np.arange(N)[::-1] + 5))
    assert_matched(frame[COLUMNS].reset_index(drop=True), TABLE.y)


def test_a_function_that_orders_rows_at_random_is_noticed(frame):
    frame = frame.map_partitions(lambda part: part.sample(frac=1))
    for call in (
        dualfit.Ridge().fit,
        dualfit.SVR().fit,
        dualfit.Ridge().fit(TABLE[COLUMNS], TABLE.y).score,
    ):
        with pytest.raises(ValueError, match=NO_ORDER):
            call(frame[COLUMNS], frame.y)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_every_estimator_matches_its_weights(frame, kind):
    shuffled = frame.shuffle("key")
    with pytest.raises(ValueError, match="matched with those of sample_weight"):
        kind().fit(shuffled[COLUMNS], shuffled.y > 0, sample_weight=np.ones(N))


def test_a_search_refits_on_matched_rows(frame):
    shuffled = frame.shuffle("key")
    weights = (shuffled.key + 1).compute()
    model = dualfit.SVRCV(Cs=[1], epsilons=[0.01], kernel="linear", cv=2)
    model.fit(shuffled[COLUMNS], shuffled.y, weights)
    assert_allclose(model.predict(TABLE[COLUMNS]), TABLE.y, atol=0.05)


def test_rows_that_a_users_function_reorders_are_matched_by_their_labels(rng):
    table = pd.DataFrame(rng.standard_normal((200, 2)), columns=list("ab"))
    frame = dd.from_pandas(table.assign(y=table.a + 2 * table.b), 4)
    for change in (lambda part: part.sort_values("a"), lambda part: part.reset_index(drop=True)):
        model = dualfit.LinearRegression().fit(frame.map_partitions(change)[["a", "b"]], frame.y)
        assert model.coef_ == pytest.approx([1, 2])
