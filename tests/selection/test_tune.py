"""`dualfit fit --tune` runs the search of the CV classes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, StratifiedKFold

import dualfit
from dualfit import plot

FOLDS = KFold(5, shuffle=True, random_state=0)
STRATIFIED = StratifiedKFold(5, shuffle=True, random_state=0)
MSE = "--set scoring=neg_mean_squared_error"


@pytest.fixture
def table(command, rng):
    """Clean numbers with mean 0 and deviation 1, which the encoding of all the rows leaves be."""
    X = rng.standard_normal((120, 12))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X[:, :3] @ [2, -1, 1] + np.sin(2 * X[:, 0]) + 1.5 * rng.standard_normal(120)
    frame = pd.DataFrame(X).add_prefix("x")
    frame.assign(y=y).to_csv("numbers.csv", index=False)
    frame.assign(y=np.where(y > 0, "yes", "no")).to_csv("labels.csv", index=False)
    return X, y


def tuned(command, flags):
    data = "labels.csv" if "svc" in flags or "classifier" in flags else "numbers.csv"
    return command(f"fit {data} --target y --holdout 0 --tune --json -o model --model {flags}")


def results_of(search):
    """Return the grid, the scores and the choice of any CV class."""
    if hasattr(search, "alphas_"):
        return {"alpha": search.alphas_}, search.cv_scores_, {"alpha": search.alpha_}
    results = search.cv_results_
    grid = {name: results[f"param_{name}"] for name in results["params"][0]}
    return grid, results["mean_test_score"], {name: getattr(search, f"{name}_") for name in grid}


SEARCHES = {
    "ridge": dualfit.RidgeCV(cv=FOLDS),
    "ridge --set rule=1se": dualfit.RidgeCV(cv=FOLDS, rule="1se"),
    "ridge --set alphas=7": dualfit.RidgeCV(7, cv=FOLDS),
    "ridge-classifier": dualfit.RidgeClassifierCV(cv=STRATIFIED),
    f"lasso {MSE}": dualfit.LassoCV(cv=FOLDS),
    f"elastic-net {MSE}": dualfit.ElasticNetCV(cv=FOLDS),
    "kernel-ridge": dualfit.KernelRidgeCV(cv=5, scoring="r2", fit_intercept=True),
    "kernel-ridge --set kernel=linear": dualfit.KernelRidgeCV(
        cv=5, scoring="r2", kernel="linear", fit_intercept=True
    ),
    "svc --set tol=1e-8": dualfit.SVCCV(tol=1e-8),
    "svr --set tol=1e-8": dualfit.SVRCV(tol=1e-8),
}


@pytest.mark.parametrize("flags", SEARCHES)
def test_tuning_and_the_cv_class_make_the_same_search(command, table, flags):
    X, y = table
    found = tuned(command, f"{flags} --no-scale").json["tuning"]
    search = SEARCHES[flags]
    grid, scores, best = results_of(search.fit(X, y > 0 if hasattr(search, "class_weight") else y))
    assert list(found["best"]) == list(grid)
    for name, values in grid.items():
        assert_allclose(found["results"][f"param_{name}"], values, rtol=1e-9)
    assert_allclose(found["results"]["mean_test_score"], scores, atol=1e-6)
    assert found["best"] == pytest.approx(best)


@pytest.mark.parametrize("flags", ["ridge", f"lasso {MSE}"])
def test_each_folds_own_scaling_hardly_moves_the_choice(command, table, flags):
    found = tuned(command, flags).json["tuning"]
    grid, scores, best = results_of(SEARCHES[flags].fit(*table))
    assert_allclose(found["results"]["param_alpha"], grid["alpha"], rtol=1e-9)
    assert_allclose(found["results"]["mean_test_score"], scores, rtol=0.05, atol=0.02)
    assert found["best"] == pytest.approx(best, rel=0.25)


def test_each_l1_ratio_has_its_own_penalties(command, table):
    found = tuned(command, f"elastic-net --set l1_ratio=0.2,0.9 {MSE} --no-scale").json["tuning"]
    search = dualfit.ElasticNetCV(l1_ratio=[0.2, 0.9], cv=FOLDS).fit(*table)
    assert_allclose(found["results"]["param_alpha"], search.alphas_.T.ravel())
    assert found["best"] == pytest.approx({"alpha": search.alpha_, "l1_ratio": search.l1_ratio_})

    drawn = plot.cv_map(dualfit.load("model"), ax=Figure().subplots()).images[0].get_array()
    assert drawn.mask.mean() < 0.2  # each row spans most of the penalties, with no holes


@pytest.mark.parametrize(
    ("flags", "searched"),
    [
        ("elastic-net --set l1_ratio=0", ["alpha"]),
        ("lasso --set alpha=1,0.01,0.2 --set scoring=neg_median_absolute_error", ["alpha"]),
        ("ridge --set alpha=1,10,1000 --set positive=true", ["alpha"]),
        ("kernel-ridge --set rule=1se", ["alpha", "gamma"]),
        ("svc --set C=1 --set kernel=poly --set degree=1,2", ["C", "gamma", "degree"]),
        ("svc --set gamma=scale --set Cs=3", ["C"]),
        ("linear-svr --set epsilon=0.5", ["C"]),
        ("nu-svr --set nu=0.3 --set kernel=laplacian --set cv=2", ["C", "gamma"]),
    ],
)
def test_settings_shape_the_grid(command, table, flags, searched):
    found = tuned(command, flags).json["tuning"]
    assert list(found["best"]) == searched
    assert np.isfinite(found["results"]["mean_test_score"]).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("svc --set rule=1se", "a search over alpha"),
        ("svc --set C=0,1", "'C' parameter of SVC"),
        ("svc --set kernel=linear --set gammas=5", "must be a list"),
        ("elastic-net --set l1_ratio=0.5,2", "'l1_ratio' parameter of ElasticNet"),
    ],
)
def test_bad_grids_are_refused(command, table, flags, message):
    assert message in tuned(command, flags).error
