"""A callable scorer in a kernel search gets the user's own rows, as in `GridSearchCV`."""

import numpy as np
import pandas as pd
import pytest
from dask import dataframe as dd
from sklearn.model_selection import KFold, cross_val_score

import dualfit
from dualfit.estimators import lazy


def by_name(model, X, y):
    errors = model.predict(X[["a", "b"]]) - np.asarray(y)
    return -np.average(errors**2, weights=X["a"].abs())


def on_a_copy(model, X, y):
    return -np.mean((model.predict(X.copy()) - y) ** 2)


@pytest.mark.parametrize("form", ["pandas", "dask", "precomputed"])
@pytest.mark.parametrize("name", ["SVC", "SVR", "KernelRidge"])
def test_a_scorer_may_use_the_frame(rng, monkeypatch, name, form):
    monkeypatch.setattr(lazy, "SMALL_VALUES", 0)
    X = pd.DataFrame(rng.standard_normal((60, 2)), columns=["a", "b"])
    y = (X["a"] + rng.standard_normal(60) > 0).to_numpy(int)
    scorer = by_name
    kernel = "rbf"
    if form == "precomputed":
        X = (X @ X.T).to_numpy()
        scorer = on_a_copy
        kernel = form
    model = getattr(dualfit, name)(kernel=kernel, gamma=0.5)
    right = cross_val_score(model, X, y, scoring=scorer, cv=KFold(3)).mean()
    search = getattr(dualfit, name + "CV")([1.0], [0.5], kernel=kernel, scoring=scorer, cv=KFold(3))
    search.set_params(**{"epsilons": [0.1]} if name == "SVR" else {})
    search.fit(dd.from_pandas(X, 2) if form == "dask" else X, y)
    assert search.best_score_ == pytest.approx(right, rel=1e-3)
