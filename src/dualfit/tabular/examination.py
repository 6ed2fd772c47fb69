"""Look a fitted model over, and record what its report and `predict` will say."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from dualfit.data.layout import with_layout
from dualfit.estimators.linear_svm import LinearSVC
from dualfit.estimators.ridge import LinearRegression
from dualfit.runtime import progress
from dualfit.runtime.arrays import Array, Matrix
from dualfit.tabular.model import TableModel
from dualfit.tabular.profile import Profile, effects_of
from dualfit.tabular.remarks import remarks_on
from dualfit.tabular.request import Outcome, Request
from dualfit.tabular.schema import Records
from dualfit.tabular.standard_errors import standard_errors
from dualfit.tabular.suspects import Sample

ON_MARGIN = 1e-3  # of the decision value: a solver leaves a support vector about so near to ±1


def examined(
    outcome: Outcome,
    records: Records,
    request: Request,
    every_row: Callable[[], tuple[Matrix, Array]] | None = None,
) -> Outcome:
    """Complete the model. `records` are the rows of `outcome.X`, which may be only a sample.

    `every_row` returns the X and y that a supervised estimator was fitted on.
    """
    progress.begin("checking")
    model = outcome.model
    estimator = model.estimator
    report = model.report
    effects = None
    if hasattr(estimator, "coef_"):
        coef = with_layout(estimator.coef_, False).reshape(-1, model.encoder.width)
        effects = effects_of(coef, outcome.X, model.encoder)
    if model.target is not None and outcome.y is not None:
        sample = None
        if model.schema.indices is None:  # no flag names a feature of LIBSVM's text
            sample = Sample.of(model.schema, records, outcome.y, model.target.classes is not None)
        report["remarks"] = remarks_on(model, sample, request.numeric)
    if isinstance(estimator, LinearRegression) and every_row is not None:
        report["least_squares"] = standard_errors(model, outcome.X, every_row)
    support = getattr(estimator, "support_", None)
    if support is not None and not estimator.certificate_.landmarks:
        report["support_vectors"] = len(support)  # a linear model's file will not have them
    elif isinstance(estimator, LinearSVC):  # it was fitted in pieces
        report["support_share"] = _support_share(outcome)
    profile = Profile(*_ranges(model, records), effects)
    return outcome._replace(model=replace(model, profile=profile))


def _ranges(model: TableModel, records: Records) -> tuple[Array, Array]:
    """Take a table's from its survey, which saw every row even if the table was streamed."""
    if model.schema.indices is None:
        columns = {column["name"]: column for column in model.report["columns"]}
        ends = [(columns[f.name]["least"], columns[f.name]["most"]) for f in model.schema.numeric]
        least, most = np.array(ends, float).reshape(-1, 2).T
        return least, most
    least = records.numbers.min(axis=0)
    most = records.numbers.max(axis=0)
    if sparse.issparse(least):
        return least.toarray().ravel(), most.toarray().ravel()
    return least, most


def _support_share(outcome: Outcome) -> float:
    """Return the share of the rows that are on or within the margin of some machine."""
    estimator = outcome.model.estimator
    assert outcome.y is not None
    values = estimator.decision_function(outcome.X).reshape(len(outcome.y), -1)
    positive_classes = estimator.classes_[-values.shape[1] :]
    signs = np.where(outcome.y[:, None] == positive_classes, 1, -1)
    return float((signs * values <= 1 + ON_MARGIN).any(axis=1).mean())
