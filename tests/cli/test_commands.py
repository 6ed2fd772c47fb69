import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, svm
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import dualfit
from dualfit.files import predictions
from dualfit.tabular.catalogue import MODELS
from dualfit.tabular.prediction import Predictor
from dualfit.tabular.splits import Splitter


@pytest.fixture
def frame(command, rng):
    a, b = rng.standard_normal((2, 150))
    town = rng.choice(["Lyon", "Oslo", "Graz"], 150)
    value = 3 * a - 2 * b + 4 * (town == "Oslo") + 0.3 * rng.standard_normal(150)
    frame = pd.DataFrame(
        {"mass": 1e6 + 1e3 * a, "width": b / 1e3, "town": town, "value": 1e4 * value}
    )
    frame.to_csv("numbers.csv", index=False)
    labelled = frame.assign(value=np.where(value > 1, "high", "low"))
    labelled.to_csv("labels.csv", index=False)
    return frame


def test_coefficients_are_in_the_users_units(command, frame):
    found = command("fit numbers.csv --target value --model linear-regression --json").json
    X = frame[["mass", "width"]].assign(oslo=frame.town == "Oslo", lyon=frame.town == "Lyon")
    plain = dualfit.LinearRegression().fit(X, frame.value)
    function = found["coefficients"]["value"]
    w = function["features"]
    base = function["features"]["town = Graz"]
    assert_allclose(
        [w["mass"], w["width"], w["town = Oslo"] - base, w["town = Lyon"] - base],
        plain.coef_,
        rtol=1e-9,
    )
    assert function["intercept"] + base == pytest.approx(plain.intercept_, rel=1e-9)


@pytest.mark.parametrize("tune", ["", "--tune --set cv=2"])
@pytest.mark.parametrize("name", MODELS)
def test_every_model_fits_predicts_and_is_inspected(command, frame, name, tune):
    data = "labels.csv" if "svc" in name or "classifier" in name else "numbers.csv"
    ran = command(f"fit {data} --target value --model {name} -o model --json {tune}")
    if tune and name in ("linear-regression", "one-class-svm"):
        assert "tune" in ran.error
        return
    assert ran.json["certificate"]["converged"]
    assert command("inspect model --json").json | {"output": "model"} == ran.json
    summary = command(f"predict model {data} -o out.csv --json").json
    if name != "one-class-svm":
        key = "accuracy" if data == "labels.csv" else "r2"
        assert min(ran.json["held_out"][key], summary["score"][key]) > 0.7
    written = pl.read_csv("out.csv")["prediction"]
    model = dualfit.load("model")
    for read in (lambda path: pl.read_csv(path).to_pandas(), pl.read_csv):
        assert_array_equal(model.predict(read(data)), written)


@pytest.mark.parametrize(
    ("name", "peer", "grid"),
    [
        ("ridge", linear_model.Ridge(), {"alpha": [0.1, 30.0]}),
        ("lasso", linear_model.Lasso(tol=1e-10, max_iter=10**6), {"alpha": [10.0, 3000.0]}),
        (
            "svr --set epsilon=100 --set tol=1e-8",
            svm.SVR(epsilon=100, tol=1e-4),
            {"C": [1e4, 1e5], "gamma": [0.1, 1.0]},
        ),
    ],
)
def test_folds_learn_their_own_scaling_filling_and_categories(command, frame, name, peer, grid):
    frame.loc[:20, "width"] = np.nan
    frame.loc[30, "mass"] = 2e6
    frame.loc[40, "town"] = "Rare"
    frame.to_csv("numbers.csv", index=False)
    grids = " ".join(f"--set {key}={values[0]},{values[1]}" for key, values in grid.items())
    found = command(
        f"fit numbers.csv --target value --holdout 0 --model {name} {grids} --json"
    ).json
    scaled = make_pipeline(StandardScaler(), SimpleImputer(strategy="constant", fill_value=0))
    encoder = make_column_transformer(
        (scaled, ["mass", "width"]), (OneHotEncoder(handle_unknown="ignore"), ["town"])
    )
    pipeline = make_pipeline(encoder, peer)
    grid = {f"{pipeline.steps[1][0]}__{key}": values for key, values in grid.items()}
    search = GridSearchCV(pipeline, grid, cv=KFold(5, shuffle=True, random_state=0)).fit(
        frame, frame.value
    )
    assert_allclose(
        found["tuning"]["results"]["mean_test_score"],
        search.cv_results_["mean_test_score"],
        rtol=1e-4,
    )


def test_the_held_out_rows_have_no_say(command, frame):
    is_held = Splitter().held_out(frame.value.to_numpy(), False, 0.2, 0)
    frame.loc[is_held, "mass"] += 5e3
    frame.to_csv("all.csv", index=False)
    frame[is_held].to_csv("test.csv", index=False)
    frame[~is_held].to_csv("rest.csv", index=False)
    command("fit rest.csv --target value --model svr --tune --set cv=2 --holdout 0 -o model")
    found = command("fit all.csv --target value --model svr --tune --set cv=2 --json").json
    score = command("predict model test.csv -o out --json").json["score"]
    assert {key: found["held_out"][key] for key in score} == pytest.approx(score)


@pytest.mark.parametrize(
    ("values", "model"),
    [
        ([0, 1], "SVC"),
        ([1.5, 2.5], "SVC"),
        ([1, 2, 3], "SVC"),
        (range(50), "Ridge"),
        ([0.1, 0.2, 0.3], "Ridge"),
    ],
)
def test_the_target_chooses_the_model(command, frame, values, model):
    frame.assign(value=np.resize(values, 150)).to_csv("data.csv", index=False)
    found = command("fit data.csv --target value --set cv=2 --json").json
    assert found["model"] == model
    assert found["chosen_because"].startswith("the target ")


def test_labels_come_back_as_they_were_typed_but_never_as_formulas(command):
    labels = ["=1+1", "@x", "-5", "007", 'say "hi", twice', "北京", "+", "\x1b[31mred"]
    with open("data.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["=x", "y"], *([[k, label] for k, label in enumerate(labels)] * 6)]
        )
    fit = command("fit data.csv --target y --set C=1e3 --probability -o model")
    assert "\x1b" not in fit.out
    header, *rows = csv.reader(io.StringIO(command("predict model data.csv --keep =x").out))
    assert [row[1] for row in rows[:8]] == ["'=1+1", "'@x", *labels[2:]]
    assert header[:3] == ["'=x", "prediction", "probability_-5"]
    assert_allclose(np.array([row[2:] for row in rows], float).sum(axis=1), 1)


def test_predict_counts_what_it_has_not_seen(command, frame):
    command("fit labels.csv --target value -o model")
    Path("new.csv").write_text(
        "Value,TOWN,width,mass\nhigh., oslo,0,1001000\n"
        "middle,Rome,NA,1e6\n,Rome,0,1e6\nNA,NA,NA,NA\n"
    )
    summary = command("predict model new.csv -o out --json").json
    assert Path("out").read_text().splitlines()[:2] == ["prediction", "high"]
    assert (summary["rows"], summary["score"]["rows"], summary["score"]["accuracy"]) == (4, 2, 0.5)
    assert summary["filled"] == {"mass": 1, "width": 2}
    assert summary["unseen"] == {
        "town": {"count": 3, "examples": ["Rome", "(missing)"]},
        "value": {"count": 1, "examples": ["middle"]},
    }
    Path("new.csv").write_text("town,mass\nOslo,1\n")
    assert "needs the column 'width'" in command("predict model new.csv").error


@pytest.mark.parametrize("density", [0.1, 1])
def test_libsvm_text_is_a_table_too(command, rng, density):
    X = rng.standard_normal((200, 12)) * (rng.random((200, 12)) < density) * np.logspace(-3, 3, 12)
    y = 2 + X @ np.logspace(3, -3, 12)
    dump_svmlight_file(X, y, "data", zero_based=False)
    found = command("fit data --model linear-regression -o model --json").json
    assert found["sparse"] == (density < 1)
    assert found["coefficients"]["value"]["features"]["feature 1"] == pytest.approx(1000)
    assert_allclose(dualfit.load("model").predict(X), y, atol=1e-9)
    Path("new").write_text("0 1:0.001 99:5\n0\n")
    ran = command("predict model new")
    assert_allclose(np.array(ran.out.split()[1:], float), [3, 2])
    assert "1 unseen in training, such as '99'" in ran.err


def test_an_estimator_from_python_predicts_by_name_or_by_position(command, frame):
    X = frame[["width", "mass"]]
    dualfit.save(named := dualfit.Ridge().fit(X, frame.value), "named")
    dualfit.save(dualfit.Ridge().fit(X.to_numpy(), frame.value), "bare")
    X.to_csv("two.csv", index=False)
    for line in ("named numbers.csv", "bare two.csv"):
        assert_allclose(
            np.array(command(f"predict {line}").out.split()[1:], float), named.predict(X)
        )
    assert "must have just those" in command("predict bare numbers.csv").error


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "--target. The columns are 'mass'"),
        ("--target value --model forest", "no model 'forest'"),
        ("--target value --set C=10", "Ridge has no parameter 'C'"),
        ("--target value --set alpha=-1", "'alpha' parameter of Ridge"),
        ("--target town --tune --set C=abc", "'C' parameter of SVC"),
        (
            "--target town --model ridge-classifier --tune --set scoring=neg_log_loss",
            "fails with the scoring",
        ),
        ("--target value --set penalty_factor=0,1", "the columns 'mass', 'width', 'town'"),
        ("--target value --tune --set scoring=accuracy", "the scoring 'accuracy'"),
        ("--target value --model svr --set cv=10", "Pass --tune"),
        ("--target value --set alpha", "NAME=VALUE"),
        ("--target value --probability", "need --model svc"),
        ("--target value --model svc", "too many to classify"),
        ("--target town --model ridge", "line 2, column 'town'"),
        ("--target town --set class_weight={\\'Rome\\':2}", "may name only"),
        ("--target value -o numbers.csv", "also an input"),
        ("--target value -o link", "also an input"),
        ("--target value -o a.png --plot a.png", "also another output"),
        ("--target value -o nowhere/model", "folder does not exist"),
        ("--target value --plot picture.txt", "must end in"),
    ],
)
def test_bad_requests(command, frame, flags, cause):
    os.symlink("numbers.csv", "link")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in command(f"fit numbers.csv {flags}").error
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_interrupt_leaves_the_old_output_whole(command, frame, monkeypatch):
    command("fit numbers.csv --target value -o model")
    Path("out").write_text("old")
    Path("out").chmod(0o600)

    def interrupted(file, text):
        file.write(text)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(predictions, "write", interrupted)
        assert command("predict model numbers.csv -o out").status == 130
    assert Path("out").read_text() == "old"
    assert len(list(Path().iterdir())) == 4
    command("predict model numbers.csv -o out")
    assert Path("out").stat().st_mode & 0o777 == 0o600


def test_predict_streams_in_order(command, frame, monkeypatch):
    command("fit numbers.csv --target value -o model")
    whole = command("predict model numbers.csv")
    sizes = []
    call = Predictor.__call__
    monkeypatch.setattr("dualfit.files.delimited.BLOCK_BYTES", 1)
    monkeypatch.setattr("dualfit.files.delimited.BLOCK_LINES", 3)
    monkeypatch.setattr(
        Predictor,
        "__call__",
        lambda self, table: sizes.append(len(table.rows)) or call(self, table),
    )
    streamed = command("predict model numbers.csv")
    assert_allclose(*(np.array(ran.out.split()[1:], float) for ran in (streamed, whole)))
    assert streamed.err == whole.err
    assert max(sizes) < 6


def test_help_and_libsvms_commands_load_no_heavy_library(command):
    Path("data").write_text("1 1:1\n-1 1:2\n")
    for arguments, absent in [
        ("--help", "numpy"),
        ("svm-scale data", "sklearn"),
        ("svm-train data", "sklearn"),
        ("svm-predict data data.model out", "sklearn"),
    ]:
        ran = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "dualfit", *arguments.split()],
            capture_output=True,
            text=True,
            check=True,
        )
        assert "typer" in ran.stderr
        assert absent not in ran.stderr


def test_adult_with_the_spaces_and_full_stops_of_its_original(command, data_folder):
    flags = "--target income --set C=1 --set class_weight=none --holdout 0 -o model --json"
    found = command(f"fit {data_folder}/csv/adult.csv.xz {flags}").json
    test = pd.read_csv(data_folder / "csv/adult_test.csv.xz")
    Path("test.csv").write_text(
        test.assign(income=test.income + ".").to_csv(index=False).replace(",", ", ")
    )
    summary = command("predict model test.csv -o out.csv --json").json
    assert (found["encoded_columns"], summary["unseen"]) == (108, {})
    assert summary["score"]["accuracy"] > 0.855
    assert_array_equal(pd.read_csv("out.csv").prediction, dualfit.load("model").predict(test))


def test_settings_mean_what_they_do_in_the_users_columns(command):
    x = np.arange(60.0, 90)
    pd.DataFrame({"z": x, "a": np.sin(x), "y": 2 * x}).to_csv("data.csv", index=False)
    for flags in (
        "--model linear-regression --set fit_intercept=false",
        "--model lasso --set alpha=100 --set penalty_factor=0,1",
        "--model lasso --set alpha=100 --set \"penalty_factor={'Z': 0}\"",
    ):
        function = command(f"fit data.csv --target y --json {flags}").json["coefficients"]["value"]
        assert (function["intercept"], function["features"]["z"]) == pytest.approx((0, 2), abs=1e-9)


def test_a_feature_is_never_taken_for_the_target(command):
    Path("data.csv").write_text("Y,y\n1,2.5\n2,4.5\n3,6.5\n")
    Path("new.csv").write_text("Y\n1\n2\n")
    command("fit data.csv --target y -o model")
    assert command("predict model new.csv -o out --json").json["score"] is None


def test_a_scorer_that_needs_probabilities_gets_them(command, frame):
    flags = "--set C=1,10 --set gamma=0.2 --set scoring=neg_log_loss --json"
    assert -0.5 < command(f"fit labels.csv --target value {flags}").json["tuning"]["score"] < 0


@pytest.mark.parametrize("setting", ["gamma=scale", "kernel=polynomial", "kernel=cosine"])
def test_kernel_ridge_is_tuned_with_any_kernel(command, frame, setting):
    found = command(
        f"fit numbers.csv --target value --model kernel-ridge-cv --set {setting} --json"
    )
    assert ("gamma" in found.json["tuning"]["best"]) == (setting == "kernel=polynomial")


@pytest.mark.parametrize("name", ["lasso", "elastic-net"])
def test_tuning_reaches_unscaled_columns_of_small_units(command, rng, name):
    Z = rng.standard_normal((200, 3))
    units = [1e9, 30, 0.5]
    table = pd.DataFrame(Z * units, columns=list("abc"))
    table.assign(y=Z.sum(axis=1) + rng.standard_normal(200) / 10).to_csv("raw.csv", index=False)
    assert command(f"fit raw.csv --target y --model {name} --tune --no-scale -o model").status == 0
    assert_allclose(dualfit.load("model").estimator.coef_ * units, 1, atol=0.05)
