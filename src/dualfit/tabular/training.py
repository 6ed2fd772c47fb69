"""Tune and score on part of the rows, then fit on all of them."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import warn
from dualfit.tabular import dataset
from dualfit.tabular.catalogue import Choice
from dualfit.tabular.dataset import SHOWN_REMARKS, Dataset, Roles, Source
from dualfit.tabular.encoder import Encoder
from dualfit.tabular.model import TableModel
from dualfit.tabular.table import listed
from dualfit.tabular.target import Target, holds_labels
from dualfit.tabular.tuning import tune

FEWEST_HELD_OUT = 2


class Request(NamedTuple):
    """Without a `model`, the target decides."""

    model: str | None
    parameters: dict[str, Any]
    tunes: bool = False
    holdout: float = 0.2
    seed: int = 0
    scales: bool = True
    verbose: bool = False

    def choice(self, model: str) -> Choice:
        choice = Choice.of(model, self.parameters, self.tunes)
        choice.search.setdefault("random_state", self.seed)
        return choice


class Outcome(NamedTuple):
    """The model, with what its pictures need."""

    model: TableModel
    X: Matrix
    y: Array | None


def held_out(y: Array, has_classes: bool, request: Request) -> Array:
    """A seeded share of the rows: of each class, if there are classes, but never a whole one."""
    order, strata = np.random.default_rng(request.seed).permutation(len(y)), y * has_classes
    order = order[np.argsort(strata[order], kind="stable")] if has_classes else order
    counts = np.bincount(strata.astype(np.intp))
    wanted = np.minimum(np.rint(request.holdout * counts), counts - 1)
    is_held = np.zeros(len(y), bool)
    is_held[order] = np.arange(len(y)) < (counts.cumsum() - counts + wanted).repeat(counts)
    return is_held & (is_held.sum() >= FEWEST_HELD_OUT)


def fitted(estimator: Any, X: Any, y: Any, verbose: bool, **changes: Any) -> Any:
    model = clone(estimator).set_params(verbose=verbose, **changes).fit(X, y)
    if hasattr(model, "_shed"):
        model._shed()
    return model.set_params(verbose=False)


def fit_table(source: Source, roles: Roles, request: Request) -> Outcome:
    choice = None if request.model is None else request.choice(request.model)
    head, is_supervised = source.head(), choice is None or choice.wants_labels is not None
    if roles.target is None and head.matrix is None and is_supervised:
        raise ValueError(
            f"{head.header.source}: name the column to predict with --target. "
            f"The columns are {listed(head.header.names)}."
        )
    if not is_supervised and roles.target is not None and head.matrix is None:
        roles = roles._replace(target=None, ignored=[*roles.ignored, roles.target])
    data, target, y = dataset.read(source, head, roles), None, None
    data.report["file"] = Path(head.header.source).name
    del head
    if is_supervised:
        assert data.target is not None
        if choice is None:
            as_labels, data.report["chosen_because"] = holds_labels(data.target)
            choice = request.choice("svc" if as_labels else "ridge")
        target, y, remarks = Target.learn(data.target, bool(choice.wants_labels))
        data.report.update(target=target.name, target_remarks=remarks[:SHOWN_REMARKS])
    assert choice is not None
    return _train(data._replace(target=None), target, y, choice, request)


def _train(
    data: Dataset, target: Target | None, y: Array | None, choice: Choice, request: Request
) -> Outcome:
    records, report, estimator = data.records, dict(data.report), choice.estimator
    every = np.arange(len(records.codes))
    if len(every) < 2:
        raise ValueError("A model needs at least two rows.")

    def learn(rows: Array) -> Encoder:
        return Encoder.learn(records, rows, data.sizes, request.scales)

    choice.default(kernel="rbf", fit_intercept=True)
    if target is None or y is None:
        if choice.tunes:
            raise ValueError("A one-class model has no target, so it cannot be tuned.")
    else:
        is_held = held_out(y, target.classes is not None, request)
        rest, test = every[~is_held], every[is_held]
        choice.adapt(target, y[rest])
        if choice.tunes:
            report["tuning"] = tune(
                choice,
                lambda part: learn(rest[part]).encode(records, rest),
                y[rest],
                request.verbose,
            )
        if len(test):
            encoder, plain = (
                learn(rest),
                {"probability": False} if hasattr(estimator, "probability") else {},
            )
            trial = fitted(
                estimator, encoder.encode(records, rest), y[rest], request.verbose, **plain
            )
            predicted = trial.predict(encoder.encode(records, test))
            report["held_out"] = target.score(y[test], predicted).summary()
            del trial
    encoder = learn(every)
    X = encoder.encode(records)
    model = fitted(estimator, X, y, request.verbose)
    if hasattr(model, "l1_ratio") and not model.coef_.any():
        warn(f"Every coefficient is zero at alpha={model.alpha:g}. Try a lower one.")
    return Outcome(TableModel(data.schema, encoder, model, target, report), X, y)
