"""The one search, on a path model whose scores are a formula."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning

import dualfit
from dualfit.runtime.budget import Budget
from dualfit.runtime.status import Status
from dualfit.selection.folds import RowFolds
from dualfit.selection.grid import Axis, GrowingAxis
from dualfit.selection.path_model import OUT_OF_TIME, PathModel, Scores, Shortfall
from dualfit.selection.scoring import Metric
from dualfit.selection.search import search

TWO_FOLDS = RowFolds([None, None])
DECADES = np.array([1.0, 10, 100])


class Bowl(PathModel):
    """The score peaks at these parameters, and its standard error is 0.5."""

    def __init__(self, axes, shortfalls=None, keeps_scores=False, **peak):
        self.axes = axes
        self.shortfalls = shortfalls or {}
        self.keeps_scores = keeps_scores
        self.peak = peak
        self.tried = []

    def grid(self, budget):
        return self.axes

    def folds(self, splits):
        return RowFolds(splits)

    def score(self, line, folds, scorer, budget):
        self.tried += [(alpha, *line.others.values()) for alpha in line.penalties]
        point = line.others | {"alpha": line.penalties}
        means = -sum(abs(np.log10(point[name] / best)) for name, best in self.peak.items())
        shortfalls = {
            step: self.shortfalls[alpha]
            for step, alpha in enumerate(line.penalties)
            if alpha in self.shortfalls
        }
        if not self.keeps_scores:
            means[list(shortfalls)] = np.nan
        return Scores(np.array([means - 0.5, means + 0.5]), shortfalls)


def run(model, **options):
    return search(model, TWO_FOLDS, Metric.R2, Budget(), **options)


def test_axes_grow_at_either_end_and_no_point_is_fitted_twice():
    axes = {"alpha": GrowingAxis(DECADES, 10), "gamma": GrowingAxis(DECADES, 10)}
    model = Bowl(axes, alpha=0.1, gamma=1e4)
    result = run(model)
    assert result.best_params == pytest.approx({"alpha": 0.1, "gamma": 1e4})
    assert len(model.tried) == len(set(model.tried)) == 5 * 6
    assert model.tried[0] == (1, 10)  # the middle line comes first
    results = result.table.cv_results()
    distances = abs(np.log10(results["param_alpha"]) + 1) + abs(
        np.log10(results["param_gamma"]) - 4
    )
    assert results["mean_test_score"] == pytest.approx(-distances)
    assert results["rank_test_score"][result.best_index] == 1


def test_growth_ends_with_a_warning():
    with pytest.warns(UserWarning, match="upper edge"):
        result = run(Bowl({"alpha": GrowingAxis(DECADES, 10)}, alpha=1e9))
    assert result.best_params == {"alpha": 1e5}


def test_one_standard_error_keeps_the_other_parameters():
    axes = {"alpha": Axis(np.array([2.0, 30, 1, 3, 0.5])), "gamma": Axis(DECADES)}
    assert run(Bowl(axes, alpha=1, gamma=10), rule="1se").best_params == {"alpha": 3, "gamma": 10}


@pytest.mark.parametrize(
    ("status", "category"), [(None, FitFailedWarning), (Status.STALLED, ConvergenceWarning)]
)
def test_the_status_decides_the_warning(status, category):
    model = Bowl({"alpha": Axis(DECADES)}, {10: Shortfall(status, "Any words.")}, alpha=20)
    with pytest.warns(category, match="1 of 3 grid points have no score. Any words."):
        result = run(model)
    assert result.best_params == {"alpha": 100}
    assert result.doubt is None


def test_a_score_that_is_kept_in_spite_of_a_shortfall_casts_doubt():
    shortfalls = {1: Shortfall(Status.STALLED, "a"), 10: Shortfall(Status.STEP_LIMIT, "b")}
    with pytest.warns(ConvergenceWarning, match="fits fell short"):
        result = run(Bowl({"alpha": Axis(DECADES)}, shortfalls, keeps_scores=True, alpha=10))
    assert result.best_params == {"alpha": 10}
    assert result.doubt.status is Status.STEP_LIMIT


def test_a_fit_that_had_no_time_ends_the_search():
    axes = {"alpha": GrowingAxis(DECADES, 10), "gamma": Axis(DECADES)}
    model = Bowl(axes, {100: OUT_OF_TIME}, alpha=0.01)
    with pytest.warns(ConvergenceWarning, match="7 of 9 grid points have no score. time_limit"):
        assert run(model).best_params == {"alpha": 1, "gamma": 10}


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("KernelRidgeCV", lambda f: dualfit.KernelRidge(f.alpha_, kernel="rbf", gamma=f.gamma_)),
        ("SVRCV", lambda found: dualfit.SVR(**found.best_params_)),
    ],
)
def test_the_certificate_names_the_method_of_the_final_fit(rng, name, plain):
    X = rng.standard_normal((80, 6))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.standard_normal(80)
    found = getattr(dualfit, name)().fit(X, y)
    assert found.certificate_.method == plain(found).fit(X, y).certificate_.method != ""


def test_a_lasso_search_names_the_method_of_its_path(rng):
    X = rng.standard_normal((80, 6))
    y = X[:, 0] + rng.standard_normal(80)
    found = dualfit.LassoCV().fit(X, y)
    path = dualfit.solve_lasso(X, y, len(y) * found.alphas_)
    assert found.certificate_.method == path.certificate.method != ""
