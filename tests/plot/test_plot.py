import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager, pyplot
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose, assert_array_equal
from truth import blobs

import dualfit
from dualfit import plot
from dualfit.cli import picture
from dualfit.plot import fonts

pyplot.switch_backend("agg")
X, y = blobs(60, 2)


@pytest.fixture(autouse=True)
def _closed():
    yield
    pyplot.close("all")


def test_the_lines_lie_where_the_decision_is_zero_and_one():
    fit = dualfit.solve_svm(X, y, C=1)
    ax = plot.boundary(fit, X, y)
    contours = [artist for artist in ax.collections if isinstance(artist, ContourSet)]
    drawn = [
        (level, path) for c in contours for level, path in zip(c.levels, c.get_paths(), strict=True)
    ]
    assert [level for level, _ in drawn] == [0, -1, 1]
    for level, path in drawn:
        assert_allclose(path.vertices @ fit.w + fit.b, level, atol=1e-9)
    assert_array_equal(ax.collections[-1].get_offsets(), X[fit.support])
    with pytest.raises(ValueError, match="two features"):
        plot.boundary(fit, X[:, :1], y)


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("points", [X, X * [1, 3] + 50, np.c_[y, np.arange(60) % 2]])
def test_the_arrows_are_the_normal_and_the_margin(points):
    fit = dualfit.solve_svm(points, y, C=1)
    ax = plot.boundary(fit, points, y)
    assert ax.get_aspect() == 1
    normal, margin = (np.array(arrow._posA_posB) for arrow in ax.patches)
    direction = normal[1] - normal[0]
    assert_allclose(direction / np.linalg.norm(direction), fit.w * fit.margin / 2, atol=1e-9)
    assert_allclose(fit.decision(normal[:1]), 0, atol=1e-9)
    assert_allclose(fit.decision(margin), [-1, 1])
    assert_allclose(np.linalg.norm(margin[1] - margin[0]), fit.margin)
    assert f"width 2/‖w‖ = {fit.margin:.3g}" in legend_of(ax)


def test_a_boundary_owns_up_to_unequal_axes_and_to_landmarks():
    ax = plot.boundary(dualfit.RidgeClassifier().fit(X * [1, 1e3], y), X * [1, 1e3], y)
    assert "unequal axes" in ax.get_title()
    assert not ax.patches
    labels = legend_of(plot.boundary(dualfit.SVC(landmarks=10).fit(X, y), X, y))
    assert "landmarks" in labels
    assert "support vectors" not in labels


def test_the_confusion_matrix_counts_every_row():
    points, labels = blobs(4500, 2, classes=3)
    model = dualfit.RidgeClassifier().fit(points[:90], labels[:90])
    counts = pd.crosstab(labels, model.predict(points)).to_numpy()
    ax = plot.confusion(model, points, labels)
    assert {text.get_position()[::-1]: int(text.get_text()) for text in ax.texts} == dict(
        np.ndenumerate(counts)
    )
    with pytest.raises(ValueError, match="label 3, which is none"):
        plot.confusion(model, points, labels + 1)


def test_a_path_shows_the_twins_shrink_from_no_penalty():
    twins, target = [[1, 1], [1, 1.001]], [1, 0.001]
    ax = plot.path(dualfit.solve_ridge(twins, target, [1, 0, 1e-6]))
    assert_array_equal(ax.lines[0].get_xdata(), [0, 1e-6, 1])
    drawn = np.array([line.get_ydata() for line in ax.lines[:2]]).T
    assert_allclose(drawn[[0, 2]], [[1000, -999], [0.2, 0.2]], atol=1e-3)
    assert ax.get_xlim() == (0, 1)
    assert plot.path(dualfit.solve_lasso(twins, target, [1, 2])).get_title() == "LASSO path"
    with pytest.raises(ValueError, match="several λ"):
        plot.path(dualfit.solve_ridge(twins, np.eye(2), 1))


def test_a_legend_covers_neither_curves_nor_labels():
    fit = dualfit.solve_lasso(np.eye(12), np.arange(12), [1, 2])
    ax = plot.path(fit, names=[f"a long name of a column, {j}" for j in range(12)])
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.y0 < box.y1 <= ax.xaxis.label.get_window_extent().y0
    assert 0 <= box.x0 < box.x1 <= ax.figure.bbox.x1


def test_chinese_labels_find_a_font_that_matplotlib_has_not_listed(monkeypatch):
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh-cn"])):
        pytest.skip("needs a font with Chinese characters")
    own = [font for font in font_manager.fontManager.ttflist if "mpl-data" in font.fname]
    monkeypatch.setattr(font_manager.fontManager, "ttflist", own)
    fonts._installed.cache_clear()
    fonts._covering.cache_clear()
    labels = np.array(["垃圾短信", "正常"])[y]
    ax = plot.confusion(dualfit.SVC().fit(X, labels), X, labels)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        ax.figure.draw_without_rendering()
    family = ax.get_xticklabels()[0].get_fontfamily()[-1]
    assert "Last" not in family
    assert font_manager.get_font(font_manager.findfont(family)).get_char_index(ord("垃"))
    fonts._installed.cache_clear()
    fonts._covering.cache_clear()


def test_the_command_draws_held_out_rows_and_the_users_units(command, monkeypatch):
    outcomes = []
    monkeypatch.setattr(picture, "draw", lambda outcome, _: outcomes.append(outcome))
    points = X * [1, 1000] + 50
    pd.DataFrame({"a": points[:, 0], "b": points[:, 1], "y": y}).to_csv("data.csv", index=False)
    found = command("fit data.csv --target y --model linear-svc --plot out.png --json").json
    boundary, confusion = (
        panel.draw(ax=pyplot.subplots()[1]) for panel in picture._panels(outcomes[0])[:2]
    )
    assert_allclose(boundary.collections[0].get_offsets(), points)
    assert boundary.get_aspect() == pytest.approx(points[:, 0].std() / points[:, 1].std())
    margin = np.array(boundary.patches[1]._posA_posB).T
    assert_allclose(outcomes[0].model.decision_function({"a": margin[0], "b": margin[1]}), [-1, 1])
    counts = np.array([int(text.get_text()) for text in confusion.texts]).reshape(2, 2)
    assert counts.sum() == found["held_out"]["rows"] == 12
    assert counts.trace() / 12 == pytest.approx(found["held_out"]["accuracy"])


def test_the_command_draws_the_effects_on_a_log_target(command, monkeypatch):
    outcomes = []
    monkeypatch.setattr(picture, "draw", lambda outcome, _: outcomes.append(outcome))
    is_rare = np.arange(60) < 3
    price = np.exp(2 * X[:, 0] + is_rare)
    table = {"a": X[:, 0], "kind": np.where(is_rare, "rare", "usual"), "price": price}
    pd.DataFrame(table).to_csv("data.csv", index=False)
    command("fit data.csv --target price --log-target --model linear-regression --plot out.png")
    paths, predictions = picture._panels(outcomes[0])
    pair = pyplot.subplots(1, 2)[1]
    paths.draw(ax=pair)
    least_penalised = [abs(line.get_ydata()[-1]) for line in pair[0].lines[:3]]
    assert_allclose(least_penalised, [2 * X[:, 0].std(), *[is_rare.std() / 2] * 2], rtol=0.05)
    drawn = predictions.draw(ax=pair[0].figure.add_subplot()).collections[0].get_offsets()
    assert_allclose(drawn[:, 0], drawn[:, 1])
    assert len(drawn) == 12


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_paths_are_those_of_the_estimators(fit_intercept):
    ridge, lasso = plot.paths(X, y, fit_intercept=fit_intercept)
    for ax, estimator in [(ridge, dualfit.Ridge), (lasso, dualfit.Lasso)]:
        alpha = ax.lines[0].get_xdata()[40]
        drawn = sorted(line.get_ydata()[40] for line in ax.lines[:2])
        assert_allclose(
            drawn, sorted(estimator(alpha, fit_intercept=fit_intercept).fit(X, y).coef_)
        )


@pytest.mark.filterwarnings("ignore:The chosen alpha")
def test_searches_show_their_scores():
    search = dualfit.SVCCV([10, 0.01, 1], [0.1, 9]).fit(X, y)
    (_, given) = pyplot.subplots()
    scores = search.cv_results_["mean_test_score"].reshape(3, 2)[[1, 2, 0]]
    assert plot.cv_map(search, ax=given) is given
    assert_array_equal(given.images[0].get_array(), scores.T)
    assert_array_equal(
        plot.cv_curve(search).lines[0].get_ydata(), scores[:, int(search.gamma_ == 9)]
    )
    net = dualfit.ElasticNetCV(l1_ratio=[0.3, 0.9]).fit(X, y)
    assert net.alpha_ in plot.cv_curve(net).lines[0].get_xdata()
    assert net.alpha_ in plot.path(net).lines[0].get_xdata()


def test_the_gap_closes_on_the_certificate():
    fit = dualfit.solve_svm(X, y, C=10, kernel="rbf")
    primal, dual = (line.get_ydata() for line in plot.gap(fit).lines)
    assert (primal >= dual).all()
    assert (primal[-1], dual[-1]) == (fit.certificate.primal, fit.certificate.dual)


@pytest.mark.parametrize(
    ("flags", "titles"),
    [
        ("--target label --ignore value", ["Decision boundary", "$x^$", "_low\\x1b"]),
        (
            "--target label --tune --set cv=2",
            ["Distance from the boundary", "12 held-out rows", "Cross-validation"],
        ),
        ("--target many --holdout 0", ["Classes, as predicted", "60 training rows", "$1^$"]),
        ("--target value --tune", ["LASSO sets them to zero in turn", "Cross-validation", "$x^$"]),
        ("--model one-class-svm --ignore label --ignore value", ["Decision boundary", "outside"]),
    ],
)
def test_the_command_picks_pictures_and_keeps_text_as_text(command, monkeypatch, flags, titles):
    monkeypatch.setitem(pyplot.rcParams, "svg.fonttype", "none")
    table = {
        "$x^$": X[:, 0],
        "b": X[:, 1],
        "value": X[:, 0] + y,
        "label": np.array(["_low\x1b", "<&>"])[y],
    }
    table |= {"many": [f"${k % 3}^$" for k in range(60)]} if "many" in flags else {}
    pd.DataFrame(table).to_csv("data.csv", index=False)
    assert command(f"fit data.csv --plot out.svg {flags}")[::2] == (0, "")
    assert set(titles) <= set(ElementTree.parse("out.svg").getroot().itertext())


def test_a_missing_extra_names_its_install_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    Path("data.csv").write_text("x,y\n1,2\n")
    assert 'pip install ".[plot]"' in command("fit data.csv --target y --plot a.png").error
