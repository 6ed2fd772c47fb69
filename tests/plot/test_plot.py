import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose, assert_array_equal
from truth import blobs

import dualfit
from dualfit import plot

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


def test_paths_are_those_of_the_estimators():
    ridge, lasso = plot.paths(X, y)
    for ax, estimator in [(ridge, dualfit.Ridge), (lasso, dualfit.Lasso)]:
        alpha = ax.lines[0].get_xdata()[40]
        drawn = sorted(line.get_ydata()[40] for line in ax.lines[:2])
        assert_allclose(drawn, sorted(estimator(alpha).fit(X, y).coef_))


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
        ("--target label --tune --set cv=2", ["Distance from the boundary", "Cross-validation"]),
        ("--target many", ["Classes, as predicted", "$1^$"]),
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
