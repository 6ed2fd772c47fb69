"""Tune and score on part of the rows, then fit on all of them."""

import importlib.util
import math
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, clone

from dualfit.estimators.linear_model import LinearModel
from dualfit.runtime import cluster, progress
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.extras import extra
from dualfit.runtime.warning import warn
from dualfit.tabular import dataset
from dualfit.tabular.catalogue import BEST, Choice
from dualfit.tabular.choosing import choose
from dualfit.tabular.dataset import Dataset
from dualfit.tabular.encoder import Encoder
from dualfit.tabular.evaluation import HeldOut, evaluate
from dualfit.tabular.examination import examined
from dualfit.tabular.model import TableModel
from dualfit.tabular.reader import Reader, Roles, Source
from dualfit.tabular.request import Outcome, Request, fitted
from dualfit.tabular.splits import By, Splitter, read_splitter
from dualfit.tabular.streaming import fit_pieces
from dualfit.tabular.survey import SHOWN_REMARKS
from dualfit.tabular.table import Column, Table, listed
from dualfit.tabular.target import Target, holds_labels, is_present, require_positive
from dualfit.tabular.training_rows import TrainingRows

STREAMED_BYTES = 2**26  # of files: fewer are read just once, into memory


def fit_table(source: Source, roles: Roles, request: Request) -> Outcome:
    choice = None if request.model in (None, BEST) else request.choice(request.model)
    _check_options(choice, request)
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


def _check_options(choice: Choice | None, request: Request) -> None:
    """Refuse options that do not go together, before any file is read."""
    if request.time is not None and request.group is not None:
        raise ValueError(
            "Pass --time or --group, not both: --time if the model is for later rows, "
            "and --group if it is for new groups."
        )
    if choice is None:
        return
    if request.logs_target and choice.wants_labels is not False:
        raise ValueError(f"--log-target needs a model of numbers, but the model is {choice.name}.")
    if choice.wants_labels is None and choice.tunes:
        raise ValueError("A one-class model has no target, so it cannot be tuned.")
    if choice.wants_labels is None and not request.splits_at_random:
        raise ValueError("A one-class model holds out no rows, so it takes no --time or --group.")


def _first_choice(targets: Column, request: Request) -> tuple[Choice, str]:
    """Return the model that suits the target, and the reason."""
    if request.logs_target:
        return request.first_choice(as_labels=False), "--log-target makes the target a number"
    as_labels, reason = holds_labels(targets)
    return request.first_choice(as_labels), reason


def _streamed(
    source: Source, head: Table, roles: Roles, choice: Choice | None, request: Request
) -> Outcome | None:
    """Fit piece by piece. Return None unless the model allows that and the table is worth it."""
    is_large = source.byte_size >= STREAMED_BYTES and importlib.util.find_spec("dask")
    if roles.target is None or head.matrix is not None or not source.byte_size:
        return None
    if request.model == BEST or not request.splits_at_random:
        return None
    if not (cluster.client() or (is_large and len(source.pieces()) > 1)):
        return None
    has_target = is_present(head.column(roles.target))
    targets = head.filter(has_target).column(roles.target)
    reason = ""
    if choice is None:
        choice, reason = _first_choice(targets, request)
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
    splitter = _splitter(source, head, roles, request)
    if request.group is not None:
        roles = roles._replace(ignored=[*roles.ignored, request.group])
    data = dataset.read(source, head, roles, request.has_intercept)
    for column in data.report["left_out"]:
        if splitter.kind is By.GROUP and column["name"] == splitter.column:
            column["reason"] = "--group names it"
    if choice is not None and choice.wants_labels is None:
        return _train_without_target(data, choice, request)
    assert data.target is not None
    if choice is None:
        choice, data.report["chosen_because"] = _first_choice(data.target, request)
    target, y, remarks = Target.learn(data.target, bool(choice.wants_labels))
    if request.logs_target:
        require_positive(data.target, y)
    data.report.update(target=target.name, target_remarks=remarks[:SHOWN_REMARKS])
    data = data._replace(target=None)  # its cells may take much memory
    return _train(data, target, y, splitter, choice, request)


def _splitter(source: Source, head: Table, roles: Roles, request: Request) -> Splitter:
    for kind, name in [(By.TIME, request.time), (By.GROUP, request.group)]:
        if name is not None:
            if head.matrix is not None:
                raise ValueError(f"{source.name}: LIBSVM text has no column for --{kind}.")
            assert roles.target is not None
            return read_splitter(source, head, roles.target, kind, name)
    return Splitter()


def _spread(X: Matrix) -> Matrix:
    """Spread the rows over the cluster, if there is one."""
    if not cluster.client():
        return X
    height = math.ceil(X.shape[0] / len(cluster.places()))
    return extra("dask.array", "dask").from_array(X, (height, -1), name=False, asarray=False)


def _every_row(data: Dataset) -> Array:
    if len(data.records.codes) < 2:
        raise ValueError("A model needs at least two rows.")
    return np.arange(len(data.records.codes))


def _train_without_target(data: Dataset, choice: Choice, request: Request) -> Outcome:
    schema, records, _, report = data
    encoder = Encoder.learn(records, _every_row(data), schema, request.scaling)
    X = encoder.encode(records)
    model = fitted(choice.estimator, _spread(X), None, request.verbose)
    outcome = Outcome(TableModel(schema, encoder, model, None, report), X, None)
    return examined(outcome, records, request)


def _train(
    data: Dataset, target: Target, y: Array, splitter: Splitter, choice: Choice, request: Request
) -> Outcome:
    schema, records, _, report = data
    has_classes = target.classes is not None
    every = TrainingRows(
        schema, records, _every_row(data), y, has_classes, request.scaling, splitter
    )
    is_held = splitter.held_out(y, has_classes, request.holdout, request.seed)
    test = np.flatnonzero(is_held)
    rest = every.take(np.flatnonzero(~is_held))
    choice = choose(choice, target, rest, request, report)

    def fitted_on(rows: TrainingRows, estimator: BaseEstimator) -> tuple[TableModel, Matrix]:
        encoder = rows.encoder(choice.scaling(rows.scaling))
        X = encoder.encode(records, rows.rows)
        model = fitted(estimator, _spread(X), choice.modelled(rows.y), request.verbose)
        own = target.after_logarithm(rows.y, model.predict(X)) if choice.logs_target else target
        return TableModel(schema, encoder, model, own, report), X

    def scored() -> HeldOut:
        estimator = clone(choice.estimator)
        if hasattr(estimator, "probability"):
            estimator.probability = False
        trial, _ = fitted_on(rest, estimator)
        assert trial.target is not None
        progress.begin("scoring")
        X = trial.encoder.encode(records, test)
        held = HeldOut.of(trial.estimator, X, y[test], trial.target)
        if splitter.kind is By.GROUP:
            held = held._replace(groups=splitter.take(test).keys)
        report["held_out"] = evaluate(target, rest.y, held)
        return held

    held = scored() if len(test) else None
    model, X = fitted_on(every, choice.estimator)
    return examined(Outcome(model, X, y, held), records, request, lambda: (X, choice.modelled(y)))
