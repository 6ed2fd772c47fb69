"""Tune and score on part of the rows, then fit on all of them."""

import importlib.util
import math
from pathlib import Path

import numpy as np
from sklearn.base import clone

from dualfit.estimators.linear_model import LinearModel
from dualfit.runtime import cluster
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.extras import extra
from dualfit.runtime.warning import warn
from dualfit.tabular import dataset
from dualfit.tabular.catalogue import Choice
from dualfit.tabular.dataset import Dataset
from dualfit.tabular.encoder import Encoder
from dualfit.tabular.evaluation import HeldOut, evaluate
from dualfit.tabular.model import TableModel
from dualfit.tabular.reader import Reader, Roles, Source
from dualfit.tabular.request import Outcome, Request, fitted
from dualfit.tabular.streaming import fit_pieces
from dualfit.tabular.survey import SHOWN_REMARKS
from dualfit.tabular.table import Table, listed
from dualfit.tabular.target import Target, holds_labels, is_present
from dualfit.tabular.tuning import tune

FEWEST_HELD_OUT = 2  # one row has no R²
STREAMED_BYTES = 2**26  # of files: fewer are read just once, into memory


def fit_table(source: Source, roles: Roles, request: Request) -> Outcome:
    choice = None if request.model is None else request.choice(request.model)
    head = source.head()
    is_supervised = choice is None or choice.wants_labels is not None
    if roles.target is None and head.matrix is None and is_supervised:
        raise ValueError(
            f"{source.name}: name the column to predict with --target. "
            f"The columns are {listed(head.header.names)}."
        )
    if not is_supervised and roles.target is not None and head.matrix is None:
        roles = roles._replace(target=None, ignored=[*roles.ignored, roles.target])
    outcome = _streamed(source, head, roles, choice, request)
    if outcome is None:
        outcome = _in_memory(source, head, roles, choice, request)
    model = outcome.model.estimator
    if hasattr(model, "l1_ratio") and not model.coef_.any():
        warn(f"Every coefficient is zero at alpha={model.alpha:g}. Try a lower one.")
    outcome.model.report["file"] = Path(source.name).name
    return outcome


def _streamed(
    source: Source, head: Table, roles: Roles, choice: Choice | None, request: Request
) -> Outcome | None:
    """Fit piece by piece. Return None unless the model allows that and the table is worth it."""
    is_large = source.byte_size >= STREAMED_BYTES and importlib.util.find_spec("dask")
    if roles.target is None or head.matrix is not None or not source.byte_size:
        return None
    if not (cluster.client() or (is_large and len(source.pieces()) > 1)):
        return None
    has_target = is_present(head.column(roles.target))
    targets = head.filter(has_target).column(roles.target)
    reason = ""
    if choice is None:
        as_labels, reason = holds_labels(targets)
        choice = request.choice("svc" if as_labels else "ridge")
    if not (
        isinstance(choice.estimator, LinearModel) or getattr(choice.estimator, "landmarks", None)
    ):
        return None
    reader = Reader(head, roles, request.has_intercept)
    outcome = fit_pieces(source.pieces(), reader, targets, choice, request)
    outcome.model.report["chosen_because"] = reason
    return outcome


def _in_memory(
    source: Source, head: Table, roles: Roles, choice: Choice | None, request: Request
) -> Outcome:
    data = dataset.read(source, head, roles, request.has_intercept)
    target = y = None
    if choice is None or choice.wants_labels is not None:
        assert data.target is not None
        if choice is None:
            as_labels, data.report["chosen_because"] = holds_labels(data.target)
            choice = request.choice("svc" if as_labels else "ridge")
        target, y, remarks = Target.learn(data.target, bool(choice.wants_labels))
        data.report.update(target=target.name, target_remarks=remarks[:SHOWN_REMARKS])
    return _train(data._replace(target=None), target, y, choice, request)


def held_out(y: Array, has_classes: bool, request: Request) -> Array:
    """Flag a seeded share of the rows: of each class, if there are any, but never a whole one."""
    strata = y if has_classes else np.zeros(len(y), np.intp)
    order = np.random.default_rng(request.seed).permutation(len(y))
    order = order[np.argsort(strata[order], kind="stable")]
    counts = np.bincount(strata)
    wanted = np.minimum(np.rint(request.holdout * counts), counts - 1)
    is_held = np.zeros(len(y), bool)
    is_held[order] = np.arange(len(y)) < (counts.cumsum() - counts + wanted).repeat(counts)
    return is_held & (is_held.sum() >= FEWEST_HELD_OUT)


def _spread(X: Matrix) -> Matrix:
    """Spread the rows over the cluster, if there is one."""
    if not cluster.client():
        return X
    height = math.ceil(X.shape[0] / len(cluster.places()))
    return extra("dask.array", "dask").from_array(X, (height, -1), name=False, asarray=False)


def _train(
    data: Dataset, target: Target | None, y: Array | None, choice: Choice, request: Request
) -> Outcome:
    schema, records, _, report = data
    every = np.arange(len(records.codes))
    estimator = choice.estimator
    if len(every) < 2:
        raise ValueError("A model needs at least two rows.")

    def learn(rows: Array) -> Encoder:
        return Encoder.learn(records, rows, schema, request.scaling)

    def encoded_as(part: Array) -> Matrix:
        return learn(rest[part]).encode(records, rest)

    held = None
    if target is None or y is None:
        if choice.tunes:
            raise ValueError("A one-class model has no target, so it cannot be tuned.")
    else:
        is_held = held_out(y, target.classes is not None, request)
        rest = every[~is_held]
        test = every[is_held]
        choice.adapt(target, y[rest], schema, report)
        if choice.tunes:
            report["tuning"] = tune(choice, encoded_as, y[rest], request.verbose)
        if len(test):
            encoder = learn(rest)
            trial = clone(estimator)
            if hasattr(trial, "probability"):
                trial.probability = False
            trial = fitted(trial, _spread(encoder.encode(records, rest)), y[rest], request.verbose)
            held = HeldOut.of(trial, encoder.encode(records, test), y[test], target)
            report["held_out"] = evaluate(target, y[rest], held)
    encoder = learn(every)
    X = encoder.encode(records)
    model = fitted(estimator, _spread(X), y, request.verbose)
    is_exact = not model.certificate_.landmarks
    if is_exact and getattr(model, "support_", None) is not None:  # a linear model's file has none
        report["support_vectors"] = len(model.support_)
    return Outcome(TableModel(schema, encoder, model, target, report), X, y, held)
