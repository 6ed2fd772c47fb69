"""The report's figures are those of plain NumPy and scikit-learn, and its remarks are deserved."""

import contextlib
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from rich.cells import cell_len
from sklearn import datasets, metrics

import dualfit
from dualfit.cli import main, terminal
from dualfit.files import delimited
from dualfit.tabular import streaming, training
from dualfit.tabular.categories import Categories
from dualfit.tabular.evaluation import HeldOut, evaluate
from dualfit.tabular.target import Target

LABELS = Target("y", Categories(["a", "b", "c"], ["a", "b", "c"]))
RIDGE = "--model ridge --set alpha=1e-6"
CLASSIFIER = "--model ridge-classifier --set alpha=1"


@pytest.fixture
def frame(rng):
    a, b, noise = rng.standard_normal((3, 300))
    town = rng.choice(["Graz", "Lyon", "Oslo"], 300, p=[0.2, 0.5, 0.3])
    shop = rng.choice(["new", "old"], 300, p=[0.3, 0.7])
    y = 3 * a - b + 2 * (town == "Oslo") + noise
    return pd.DataFrame({"a": 1e4 + 50 * a, "b": b / 100, "town": town, "shop": shop, "y": y})


def fit(command, frame, flags):
    frame.to_csv("data.csv", index=False)
    return command(f"fit data.csv --target y -o model --json {flags}").json


def in_parts(frame, monkeypatch):
    """Write the frame so that it is streamed."""
    monkeypatch.setattr(training, "STREAMED_BYTES", 0)
    monkeypatch.setattr("dualfit.estimators.lazy.SMALL_VALUES", 0)
    Path("parts").mkdir()
    frame[:150].to_csv("parts/1.csv", index=False)
    frame[150:].to_csv("parts/2.csv", index=False)


def made_up_rows(rng, metric, n_groups, size):
    """Return the target and predictions for groups of rows that are much alike."""
    shared = rng.standard_normal((2, n_groups)).repeat(size, axis=1)
    signal, noise = shared + 0.3 * rng.standard_normal(shared.shape)
    groups = np.arange(n_groups).repeat(size) if size > 1 else None
    if metric == "r2":
        return Target("y"), HeldOut(signal + 0.7 * noise, signal, groups=groups)
    edges = [0.6, 1.1] if metric == "balanced_accuracy" else [-0.5, 0.5]
    truth, predicted = np.digitize([signal + 0.5 * noise, signal], edges)
    return LABELS, HeldOut(truth, predicted, np.eye(3)[predicted], groups)


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("metric", ["r2", "accuracy", "balanced_accuracy"])
def test_the_error_bar_is_the_spread_of_the_score_over_new_samples(rng, metric, size):
    training_y = {"r2": [0.0], "accuracy": [0, 1, 2], "balanced_accuracy": [0, 0, 0, 1, 2]}[metric]
    scores = []
    errors = []
    for repeat in range(300):
        target, rows = made_up_rows(rng, metric, 200, size)
        is_right = rows.truth == rows.predicted
        if metric == "r2":
            scores.append(1 - np.mean((rows.truth - rows.predicted) ** 2) / rows.truth.var())
        elif metric == "accuracy":
            scores.append(is_right.mean())
        else:
            scores.append(np.mean([is_right[rows.truth == k].mean() for k in range(3)]))
        if repeat < 10:
            report = evaluate(target, np.array(training_y), rows)
            assert (report["metric"], report[metric]) == (metric, pytest.approx(scores[-1]))
            errors.append(report["error"])
    assert np.mean(errors) == pytest.approx(np.std(scores), rel=0.15)


def test_a_few_right_answers_are_not_certainty():
    truth = np.arange(12) % 3
    assert evaluate(LABELS, truth, HeldOut(truth, truth, np.eye(3)[truth]))["error"] > 0.05


@pytest.mark.parametrize("route", ["data.csv", "parts"])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_held_out_scores_are_scikit_learns(command, frame, monkeypatch, n_classes, route):
    if n_classes:
        frame["y"] = np.digitize(frame.y, [2, 4][: n_classes - 1])
    frame.to_csv("data.csv", index=False)
    if route == "parts":
        in_parts(frame, monkeypatch)
    seen = []
    for module in (training, streaming):
        monkeypatch.setattr(module, "evaluate", lambda *a: seen.append(a) or evaluate(*a))
    found = command(f"fit {route} --target y --json {CLASSIFIER if n_classes else RIDGE}").json
    assert ("pieces" in found) == (route == "parts")
    score = found["held_out"]
    truth, predicted, decisions, _ = seen[0][2]
    if not n_classes:
        mean = (frame.y.sum() - truth.sum()) / (len(frame) - len(truth))
        for found, guess in (score, predicted), (score["trivial"], np.full(len(truth), mean)):
            assert found["mae"] == pytest.approx(metrics.mean_absolute_error(truth, guess))
            assert found["r2"] == pytest.approx(metrics.r2_score(truth, guess))
        return
    precision, recall, _, rows = metrics.precision_recall_fscore_support(truth, predicted)
    signs = np.where(truth[:, None] == np.arange(n_classes), 1, -1)
    areas = [(d[s > 0, None] > d[s < 0]).mean() for d, s in zip(decisions.T, signs.T, strict=True)]
    classes = pd.DataFrame(score["classes"]).loc[["precision", "recall", "rows", "auc"]]
    assert_allclose(classes, [precision, recall, rows, areas])
    assert score["auc"] == pytest.approx(np.mean(areas))
    assert score["auc"] > 0.7
    assert score["metric"] == "balanced_accuracy"
    assert score["trivial"] == {
        "accuracy": (truth == 0).mean(),
        "balanced_accuracy": 1 / n_classes,
        "prediction": "0",
    }


@pytest.mark.parametrize("case", ["plain", "streamed", "no intercept", "sparse", "iterative"])
def test_standard_errors_are_those_of_treatment_coding(command, frame, rng, monkeypatch, case):
    if case in ("sparse", "iterative"):
        frame["shop"] = np.where(
            frame.shop == "old", "old", rng.choice(list("ABCDEFGHIJKLMN"), 300)
        )
    if case == "iterative":
        fit_ = dualfit.LinearRegression.fit

        def with_no_factor(*arguments):
            model = fit_(*arguments)
            model._factor.curvature.__init__()
            return model

        with_no_factor.rules = fit_.rules
        monkeypatch.setattr(dualfit.LinearRegression, "fit", with_no_factor)
    frame.to_csv("data.csv", index=False)
    if case == "streamed":
        in_parts(frame, monkeypatch)
    flags = "--set fit_intercept=false" if case == "no intercept" else ""
    data = "parts" if case == "streamed" else "data.csv"
    ran = command(f"fit {data} --target y --model linear-regression --json {flags}")
    found = ran.json["least_squares"]
    X = pd.get_dummies(frame.drop(columns="y"), prefix_sep=" = ").astype(float)
    X = X.drop(columns="town = Lyon")
    terms = found["features"]
    if case != "no intercept":
        X = X.drop(columns="shop = old").assign(intercept=1.0)
        terms["intercept"] = found["intercept"]
    inverse = np.linalg.pinv(X / X.abs().max()) / X.abs().max().to_numpy()[:, None]
    w = inverse @ frame.y
    freedom = X.shape[0] - X.shape[1]
    noise = np.sqrt(((frame.y - X @ w) ** 2).sum() / freedom)
    assert set(terms) == set(X)
    assert_allclose([terms[name]["coefficient"] for name in X], w, rtol=1e-6)
    errors = [terms[name]["standard_error"] for name in X]
    assert_allclose(errors, noise * np.linalg.norm(inverse, axis=1), rtol=1e-6)
    assert (found["residual_std"], found["residual_df"]) == (pytest.approx(noise), freedom)


def test_a_column_that_others_can_replace_has_no_standard_error(command, frame):
    plain = fit(command, frame, "--model linear-regression")["least_squares"]["features"]
    found = fit(command, frame.assign(twice=2 * frame.a), "--model linear-regression")
    terms = found["least_squares"]["features"]
    assert terms["a"]["standard_error"] is terms["twice"]["standard_error"] is None
    assert terms["town = Oslo"] == pytest.approx(plain["town = Oslo"])
    assert "undetermined" in command("inspect model").out


def test_coefficients_are_ranked_by_their_effect(command, frame):
    frame.loc[0, ["town", "y"]] = "Once", 60
    frame["note"] = np.where(frame.y > 1, "well above it", "far below it")
    frame.loc[1:2, ["note", "y"]] = "freak", 40
    found = fit(command, frame, f"{RIDGE} --text note")
    w = found["coefficients"]["value"]["features"]
    assert next(iter(w)) == "a"
    assert min(w["town = Once"], w["note: freak"]) > 5 * abs(w["a"] * frame.a.std())
    assert list(found["effects"].values()) == sorted(found["effects"].values(), reverse=True)
    model = dualfit.load("model")
    change = model.predict(frame) - model.predict(frame.assign(a=frame.a.mean()))
    assert found["effects"]["a"] == pytest.approx(abs(change).mean())
    towns = np.array([w[f"town = {town}"] for town in frame.town])
    is_oslo = (frame.town == "Oslo").to_numpy()
    against_others = np.where(is_oslo, towns, towns[~is_oslo].mean())
    expected = abs(against_others - against_others.mean()).mean()
    assert found["effects"]["town = Oslo"] == pytest.approx(expected)


@pytest.mark.parametrize("model", ["linear-svc --set loss=hinge", "svc --set kernel=linear"])
def test_a_linear_svm_shows_its_margin_and_support_vectors(command, model):
    frame = pd.DataFrame(
        {"u": [-1.5, -4, -6, 1.5, 5, 7], "v": [0, 1, -2, 0, 1, 3], "y": [*"aaabbb"]}
    )
    found = fit(
        command, frame, f"--model {model} --set C=1e3 --set tol=1e-9 --no-scale --holdout 0"
    )
    assert found["margins"] == {"b against a": pytest.approx(3)}
    assert "2 support vectors Margin 2 / ‖w‖ = 3," in command("inspect model").words


def test_a_streamed_svm_estimates_its_support_vectors(command, frame, monkeypatch):
    frame["y"] = frame.y > 1
    flags = "--model linear-svc --holdout 0"
    whole = fit(command, frame, flags)
    in_parts(frame, monkeypatch)
    found = command(f"fit parts --target y --json {flags}").json
    assert found["support_share"] == pytest.approx(whole["support_vectors"] / 300, abs=0.01)


def test_the_report_says_what_was_chosen(command, frame):
    fit(command, frame.assign(y=frame.y > 3), "--model svc --set landmarks=20 --group town")
    words = command("inspect model").words
    assert "support vector" not in words
    for phrase in "on 20 landmarks", "a rare class counts", "1 whole group of town":
        assert phrase in words
    found = fit(
        command, frame.assign(y=np.exp(frame.y / 3)), "--model best --set alpha=0.1,1 --time a"
    )
    words = command("inspect model").words
    assert found["log_target"]
    for phrase in "its logarithm is fitted", "the latest 60 rows by a", "ridge, log target":
        assert phrase in words
    assert all(f"{entry['score']:.4f} ±" in words for entry in found["comparison"])


SUSPECTS = {
    "a copy in another unit": ("leak", lambda f, noise: f.assign(z=np.exp(f.y + 0.1 * noise))),
    "its complement": ("leak", lambda f, _: f.assign(z=24 - f.y)),
    "its bands": ("leak", lambda f, _: f.assign(z=pd.qcut(f.y, 3, ["low", "mid", "top"]))),
    "a sum's term": ("leak", lambda f, noise: f.assign(z=noise, y=100 * f.b + noise)),
    "the label by another name": (
        "leak",
        lambda f, _: f.assign(y=f.y > 4, z=np.where(f.y > 4, "left", "stayed")),
    ),
    "what only one class has": (
        "leak",
        lambda f, noise: f.assign(y=f.y > 4, z=np.where(f.y > 4, noise, np.nan)),
    ),
    "a name for codes": ("codes", lambda f, _: f.assign(zipCode=10001 + f.index % 37)),
    "jagged": ("codes", lambda f, _: f.assign(z=f.index % 9, y=f.y + 4 * (f.index % 9 % 2))),
    "noise": ("trivial", lambda f, noise: f.assign(y=noise)),
    "random labels": ("trivial", lambda f, noise: f.assign(y=noise > 1)),
    "a curved count": (None, lambda f, _: f.assign(z=f.index % 9, y=f.y + (f.index % 9 - 4) ** 2)),
    "a threshold": (None, lambda f, _: f.assign(z=f.index % 9, y=f.y + 9 * (f.index % 9 > 3))),
    "a strong cause": (None, lambda f, noise: f.assign(z=f.y + 0.8 * noise)),
}


@pytest.mark.parametrize("case", SUSPECTS)
def test_a_remark_names_the_flag_that_ends_it(command, frame, rng, case):
    kind, change = SUSPECTS[case]
    frame = change(frame, rng.standard_normal(len(frame)))
    model = CLASSIFIER if frame.y.dtype == bool else RIDGE
    remarks = fit(command, frame, model)["remarks"]
    assert [remark["kind"] for remark in remarks] == ([kind] if kind else [])
    if kind in ("leak", "codes"):
        assert frame.columns[-1] in remarks[0]["columns"]
        flags = " ".join(re.findall(r"--(?:ignore|categorical) \w+", remarks[0]["text"]))
        assert kind not in [r["kind"] for r in fit(command, frame, f"{model} {flags}")["remarks"]]
    if kind == "codes":
        assert not fit(command, frame, f"{model} --numeric {frame.columns[-1]}")["remarks"]


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_ordinary_tables_get_no_remark(command, name):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame.rename(columns={"target": "y"})
    assert not fit(command, frame, RIDGE if name == "diabetes" else CLASSIFIER)["remarks"]


def test_predict_counts_values_far_outside_the_training_range(command, frame):
    fit(command, frame, RIDGE)
    least, most = frame.a.min(), frame.a.max()
    steps = np.array([-0.6, -0.4, 0.5, 1.4, 1.6, 1000, np.nan])
    frame[:7].assign(a=least + steps * (most - least)).to_csv("new.csv", index=False)
    far = command("predict model new.csv -o out --json").json["far"]
    assert far == {"a": {"kind": "number", "least": least, "most": most, "count": 3}}
    assert "a: 3 far outside the training range" in command("predict model new.csv").words


@pytest.mark.parametrize("label", ["", "Total"])
def test_a_total_of_many_batches_is_not_scored(command, frame, monkeypatch, label):
    frame["y"] += 100
    fit(command, frame, RIDGE)
    clean = command("predict model data.csv -o out --json").json["score"]
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(delimited, "BLOCK_LINES", 40)
    Path("new.csv").write_text(frame.to_csv(index=False) + f"{label},,,,{frame.y.sum()}\n")
    summary = command("predict model new.csv -o out --json").json
    assert summary["score"] == pytest.approx(clean)
    assert summary["totals"]["skipped" if label else "unscored"] == ["new.csv, line 302"]
    assert len(pd.read_csv("out")) == 301


@pytest.mark.parametrize(
    ("edges", "flags", "names"),
    [
        ([1], "", ["decision"]),
        ([0, 2], "", ["decision_0", "decision_1", "decision_2"]),
        (
            [0, 2],
            "--set decision_function_shape=ovo",
            ["decision_0_against_1", "decision_0_against_2", "decision_1_against_2"],
        ),
    ],
)
def test_predict_writes_decision_values_and_all_columns(command, frame, edges, flags, names):
    frame["y"] = np.digitize(frame.y, edges)
    fit(command, frame, f"--model svc {flags}")
    frame.assign(prediction="=1+1").to_csv("new.csv", index=False)
    command("predict model new.csv --decision --keep-all -o out")
    written = pd.read_csv("out")
    assert list(written) == [*frame, "prediction_input", "prediction", *names]
    pd.testing.assert_frame_equal(written[list(frame)], frame)
    assert (written.prediction_input == "'=1+1").all()
    values = dualfit.load("model").decision_function(frame)
    assert_allclose(written[names], values.reshape(len(frame), -1))
    fit(command, frame, RIDGE)
    assert "--decision needs a classifier" in command("predict model new.csv --decision").error


@settings(max_examples=20)
@given(st.lists(st.lists(st.text("a 北é", max_size=120), min_size=4, max_size=4), min_size=1))
def test_a_table_fits_and_loses_no_letter(rows):
    lines = terminal.aligned(rows)
    assert max(map(cell_len, lines)) <= 80
    letters = "".join(map("".join, rows))
    assert sorted("".join(lines).replace(" ", "")) == sorted(letters.replace(" ", ""))


def test_every_line_fits_80_columns(command, frame):
    long = "每平方米的平均价格" * 9
    labels = np.array([f"{k} {long}" for k in range(6)])[np.digitize(frame.y, [-3, -1, 1, 2, 4])]
    frame = frame.assign(y=labels, town=frame.town + "_" * 90, leak=labels)
    frame.rename(columns={"a": long}).to_csv(f"{long}.csv", index=False)
    lines = [
        f"fit {long}.csv --target y --model linear-svc -o {long}",
        f"fit {long}.csv --target b --model linear-regression",
        f"fit {long}.csv --target {long * 2}",
        f"fit {long}.csv --holdout {long}",
        f"fit {long}.csv --{'x' * 90}",
        f"predict {long} {long}.csv -o out",
        "--help",
        *(
            f"{name} --help"
            for name in ["fit", "predict", "inspect", "svm-train", "svm-scale", "svm-predict"]
        ),
        *(f"inspect {path}" for path in (Path(__file__).parents[1] / "models").glob("*/table*it")),
    ]
    for line in lines:
        ran = command(line)
        assert max(map(cell_len, (ran.out + ran.err).splitlines())) <= 80, line
        assert ran.status == 0 or line.startswith("fit")


@pytest.mark.skipif(sys.platform == "win32", reason="It has no pseudo-terminals.")
def test_the_bar_names_its_stages_and_vanishes(command, frame, monkeypatch):
    frame.to_csv("data.csv", index=False)
    monkeypatch.setenv("TERM", "xterm")
    screen, device = os.openpty()

    def read_screen():
        shown = b""
        while b"END\r\n" not in shown:
            shown += os.read(screen, 2**16)
        return shown

    with ThreadPoolExecutor() as pool, open(device, "w", encoding="utf-8") as stream:
        reading = pool.submit(read_screen)
        with contextlib.redirect_stderr(stream):
            status = main.run(["fit", "data.csv", "--target", "y"])
        print("END", file=stream, flush=True)
        shown = reading.result()
    os.close(screen)
    assert status == 0
    frames = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", shown.decode()).splitlines()
    stages = dict.fromkeys(frame.split()[0] for frame in frames if frame.strip())
    assert list(stages) == ["reading", "tuning", "fitting", "scoring", "checking", "END"]
    assert max(map(cell_len, frames)) < 80
    assert shown.count(b"\n") == 2
    assert shown.endswith(b"\x1b[1A\x1b[2KEND\r\n")  # up to the bar's line, and erase it
