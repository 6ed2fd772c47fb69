"""The model that `dualfit fit` chooses, and the rows that it chooses on."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, model_selection, pipeline, preprocessing

import dualfit
from dualfit.tabular import choosing, tails
from dualfit.tabular.splits import By, Splitter

N = 200


@pytest.fixture
def table():
    """A price that is a power of a long-tailed area, and a rare label that x hints at."""
    rng = np.random.default_rng(0)
    area = np.exp(rng.normal(4, 1, N))
    is_rare = np.arange(N) % 20 == 0
    x = rng.normal(size=N) + 1.5 * is_rare
    return pd.DataFrame(
        {
            "x": x,
            "area": area,
            "price": area**0.7 * np.exp(0.5 * x + rng.normal(0, 0.1, N)),
            "rare": np.where(is_rare, "yes", "no"),
        }
    )


def fit(command, frame, flags):
    frame.to_csv("data.csv", index=False)
    return command(f"fit data.csv {flags} -o model --json").json


def test_a_rare_class_is_predicted(command, table):
    found = fit(command, table[["x", "rare"]], "--target rare --set cv=2")
    assert found["balanced"]
    assert found["tuning"]["scoring"] == found["held_out"]["metric"] == "balanced_accuracy"
    predicted = dualfit.load("model").predict({"x": [-1, 2]})
    assert_array_equal(predicted, ["no", "yes"])


@pytest.mark.parametrize(
    ("setting", "weights", "scoring"),
    [
        ("class_weight=none", None, "accuracy"),
        ("scoring=accuracy", None, "accuracy"),
        ("scoring=roc_auc", "balanced", "roc_auc"),
        ("\"class_weight={'yes': 3}\"", {"yes": 3}, "balanced_accuracy"),
    ],
)
def test_the_users_weights_and_scoring_win(command, table, setting, weights, scoring):
    flags = f"--target rare --model ridge-classifier --set alpha=1,9 --set cv=2 --set {setting}"
    found = fit(command, table, flags)
    assert (found["parameters"]["class_weight"], found["tuning"]["scoring"]) == (weights, scoring)


def test_weights_leave_the_probabilities_true(command, table):
    fit(command, table[["x", "rare"]], "--target rare --model svc --probability")
    assert dualfit.load("model").predict_proba(table)[:, 1].mean() == pytest.approx(0.05, abs=0.02)


def test_a_sample_keeps_the_rare_rows_and_their_cost(command, table, monkeypatch):
    monkeypatch.setattr(choosing, "QUICK_WORK", 101 * 40.5**2)
    found = fit(command, table[["x", "rare"]], "--target rare --holdout 0 --set cv=2")
    assert found["tuning"]["rows"] == 40
    # A rare row weighs 2 in the sample and 10 in the table, so the grid's C = 1 becomes 0.2.
    assert np.isclose(found["tuning"]["results"]["param_C"], 0.2).any()
    assert found["parameters"]["C"] == found["tuning"]["best"]["C"]


def test_very_many_columns_get_a_linear_model(command):
    rng = np.random.default_rng(0)
    wide = pd.DataFrame(rng.normal(size=(12, 200))).add_prefix("g").assign(y=list("ab") * 6)
    assert fit(command, wide, "--target y")["model"] == "LinearSVC"


def test_ridge_chooses_alpha_by_leave_one_out(command, table):
    X = preprocessing.scale(table[["x", "area"]])
    tuning = fit(command, table.drop(columns="rare"), "--target price --holdout 0")["tuning"]
    alphas = tuning["results"]["param_alpha"]
    peer = linear_model.RidgeCV(alphas, store_cv_results=True).fit(X, table.price)
    scores = 1 - peer.cv_results_.mean(axis=0) / table.price.var(ddof=0)
    assert_allclose(tuning["results"]["mean_test_score"], scores, atol=1e-9)
    assert dualfit.load("model").estimator.alpha == peer.alpha_
    assert "tuning" not in fit(command, table, "--target price --set alpha=2")


def test_ridge_takes_one_fold_where_both_sides_are_long(command, table, monkeypatch):
    monkeypatch.setattr(choosing, "LONGEST_SHORT_SIDE", 1)
    tuning = fit(command, table, "--target price")["tuning"]
    assert (tuning["folds"], len(tuning["results"]["param_alpha"])) == (1, choosing.FEW_ALPHAS)


def test_landmarks_make_the_default_kernel_ridge(command, table):
    assert fit(command, table, "--target price --set landmarks=20")["model"] == "KernelRidge"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_log_target_predicts_in_the_users_units(command, table, monkeypatch, is_streamed):
    table = table[["x", "price"]]
    if is_streamed:
        pytest.importorskip("dask")
        monkeypatch.setattr("dualfit.tabular.training.STREAMED_BYTES", 0)
    table[:90].to_csv("part1.csv", index=False)
    table[90:].to_csv("part2.csv", index=False)
    flags = "--target price --model linear-regression --log-target --holdout 0 -o model --json"
    found = command(f"fit 'part*.csv' {flags}").json
    assert (found["log_target"], "pieces" in found) == (True, is_streamed)
    medians = np.exp(np.polyval(np.polyfit(table.x, np.log(table.price), 1), table.x))
    expected = medians * table.price.sum() / medians.sum()
    assert_allclose(dualfit.load("model").predict(table), expected)
    command("predict model part1.csv -o out.csv")
    assert_allclose(pd.read_csv("out.csv").prediction, expected[:90])
    table.assign(price=0)[:3].to_csv("part3.csv", index=False)
    error = command(f"fit 'part*.csv' {flags}").error
    assert "part3.csv" in error
    assert "has no logarithm" in error


def test_best_finds_a_power_law_without_the_held_out_rows(command, table):
    flags = "--target price --ignore rare --model best --set cv=2"
    found = fit(command, table, flags)
    rows = found["comparison"]
    assert {row["model"] for row in rows} == {"ridge", "lasso", "kernel-ridge", "svr"}
    assert [row["parameters"].get("kernel") for row in rows].count("laplacian") == 1
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    assert (rows[0]["log_target"], rows[0]["compressed"], found["log_target"]) == (True,) * 3
    assert found["held_out"]["r2"] > 0.95
    model = dualfit.load("model")
    assert model.feature_names[0].startswith("asinh(area / ")
    assert model.predict({"x": [0], "area": [100]}) == pytest.approx(100**0.7, rel=0.05)

    is_held = Splitter().held_out(table.price.to_numpy(), False, 0.2, 0)
    rest = table[~is_held]
    (plain,) = (r for r in rows if r["model"] == "ridge" and not r["log_target"] | r["compressed"])
    ridge = linear_model.Ridge(**plain["parameters"])
    peer = pipeline.make_pipeline(preprocessing.StandardScaler(), ridge)
    folds = model_selection.KFold(2, shuffle=True, random_state=0)
    scores = model_selection.cross_val_score(peer, rest[["x", "area"]], rest.price, cv=folds)
    assert plain["score"] == pytest.approx(scores.mean())

    table.loc[is_held, ["area", "price"]] *= [1e3, 1e-3]
    again = fit(command, table, flags)["comparison"]
    assert [row["score"] for row in again] == [row["score"] for row in rows]


def test_best_compares_only_models_with_the_users_parameters(command, table):
    found = fit(command, table[["x", "rare"]], "--target rare --model best --set C=1 --set cv=2")
    assert {row["model"] for row in found["comparison"]} == {"linear-svc", "svc"}


def test_best_with_no_time_still_gives_a_model(command, table):
    table.to_csv("data.csv", index=False)
    ran = command("fit data.csv --target price --model best --set time_limit=1e-9 --json")
    assert "time_limit ended the comparison after 0 of" in ran.words
    assert ran.json["model"] == "Ridge"


def test_only_long_tails_are_compressed():
    rng = np.random.default_rng(0)
    amounts = np.exp(rng.normal(size=N))
    X = np.column_stack([amounts, 1e6 * amounts, rng.normal(size=N), amounts > 5, [np.nan] * N])
    knees = tails.knees_of(X, np.arange(N))
    assert_allclose(knees, [knees[0], 1e6 * knees[0], 0, 0, 0])
    assert 0 < knees[0] < np.quantile(amounts, 0.1)


def test_time_holds_out_the_latest_rows(command, table):
    days = pd.Timestamp("2024-01-20") + pd.to_timedelta(np.arange(N) % 20, "D")
    table = table.assign(day=days.strftime("%d/%m/%Y"), y=table.x + 9 * (np.arange(N) % 20 >= 16))
    table.loc[0, "y"] = None
    found = fit(command, table[["day", "x", "y"]], "--target y --time day --ignore day")
    assert found["split"] == {"kind": "time", "column": "day"}
    assert (found["held_out"]["rows"], found["tuning"]["folds"]) == (40, 5)
    assert found["held_out"]["rmse"] == pytest.approx(9, rel=1e-3)


def test_a_group_cannot_be_memorised(command):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(30, 4)), columns=list("abcy")).assign(who=range(30))
    visits = people.loc[people.index.repeat(4)]
    flags = "--target y --model kernel-ridge --set alpha=1e-3,1e-2 --set gamma=50"
    assert fit(command, visits, f"{flags} --ignore who")["held_out"]["r2"] > 0.9
    found = fit(command, visits, f"{flags} --group who")
    assert max(found["held_out"]["r2"], found["tuning"]["score"]) < 0.1
    assert (found["held_out"]["rows"], found["held_out"]["groups"]) == (24, 6)
    assert found["left_out"] == [{"name": "who", "reason": "--group names it"}]


@settings(max_examples=30)
@given(st.lists(st.integers(0, 9), min_size=12, max_size=40), st.sampled_from([By.TIME, By.GROUP]))
def test_no_time_or_group_is_on_both_sides(values, kind):
    keys = np.unique([*values, 0, 0, 1, 1, 10, 10], return_inverse=True)[1]
    splitter = Splitter(kind, "key", keys)
    y = np.arange(len(keys), dtype=float)
    is_held = splitter.held_out(y, False, 0.2, 0)
    assert is_held.any()
    for train, test in [(~is_held, is_held), *splitter.folds(y, False, 5, 0)]:
        assert not set(keys[train]) & set(keys[test])
        assert kind is By.GROUP or keys[train].max() < keys[test].min()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--target y --time t --group g", "not both"),
        ("--target y --time g", "needs dates or numbers"),
        ("--target y --time gap", "line 3"),
        ("--target y --group g", "at least 3 different values"),
        ("--target y --group y", "names the target"),
        ("--target y --group nothing", "no column 'nothing'"),
        ("--target g --time t", "all have one class"),
        ("--target y --log-target", "has no logarithm"),
        ("--target y --log-target --model svc", "needs a model of numbers"),
        ("--model one-class-svm --time t", "holds out no rows"),
    ],
)
def test_requests_that_cannot_be_met(command, flags, cause):
    rows = "1,a,1,.5\n2,a,,0\n3,a,3,1.5\n4,a,4,2.5\n5,b,5,3.5\n6,b,7,4.5\n"
    Path("data.csv").write_text("t,g,gap,y\n" + rows)
    assert cause in command(f"fit data.csv {flags}").error
