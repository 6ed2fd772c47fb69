"""Equal rows neither give their held-out twins away, nor hide the rates of a few points."""

import numpy as np
import pytest

from dualfit import SVC


@pytest.mark.parametrize("rows", ["each twice", "a bootstrap sample"])
def test_copies_of_rows_do_not_give_their_twins_away(rng, rows):
    X, y = rng.standard_normal((200, 50)), rng.integers(2, size=200)
    chosen = np.arange(400) % 200 if rows == "each twice" else rng.integers(200, size=200)
    copied = SVC(probability=True).fit(X[chosen], y[chosen])
    weighted = SVC(probability=True).fit(X, y, np.bincount(chosen, minlength=200))
    Z = rng.standard_normal((500, 50))
    assert abs(copied.predict_proba(Z) - 0.5).mean() < 0.1
    assert abs(copied.predict_proba(Z) - weighted.predict_proba(Z)).max() < 1e-6


def test_counts_of_a_few_points_give_their_rates():
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (2, 1)), np.repeat([0, 1], 4)
    model = SVC(kernel="linear", probability=True).fit(X, y, [425, 425, 75, 75, 75, 75, 425, 425])
    assert abs(model.predict_proba(X[:4])[:, 1] - [0.15, 0.15, 0.85, 0.85]).max() < 0.02


def test_a_few_points_that_never_disagree_are_certain():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (50, 1))
    model = SVC(probability=True).fit(X, X[:, 0] ^ X[:, 1])
    assert abs(model.predict_proba(X[:4])[:, 1] - [0, 1, 1, 0]).max() < 0.05
