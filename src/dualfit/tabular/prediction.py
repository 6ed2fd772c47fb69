"""Predict for a table one batch at a time, and keep count of what was met."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier

from dualfit.data.layout import shifted
from dualfit.kernels.any_width import resized
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.threads import split
from dualfit.tabular import numbers, totals
from dualfit.tabular.kinds import NUMBER
from dualfit.tabular.model import Model, TableModel
from dualfit.tabular.report import Report
from dualfit.tabular.schema import Feature, Schema
from dualfit.tabular.table import ROW_NAMES, ROW_NAMES_FIX, Cells, Column, RowNames, Table
from dualfit.tabular.target import Target, is_present

EXAMPLES = 5  # unseen values that are named, for each column
BATCH_VALUES = 2**22  # that are made dense at a time, from LIBSVM's text


@dataclass
class Tally:
    """What was met in the rows that have been predicted."""

    rows: int = 0
    score: Any = None  # `Errors` or `Hits`, each of which adds only to its own kind
    has_row_names: bool = False  # that were left out, though the header does not name them
    filled: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def note_unseen(self, name: str, count: int, values: Sequence[str]) -> None:
        if count:
            self.unseen[name] += count
            distinct = dict.fromkeys([*self.examples[name], *values[:EXAMPLES]])
            self.examples[name] = list(distinct)[:EXAMPLES]

    def include(self, other: "Tally") -> None:
        self.rows += other.rows
        self.has_row_names |= other.has_row_names
        self.filled += other.filled
        self.score = other.score if self.score is None else self.score + other.score
        for name, count in other.unseen.items():
            self.note_unseen(name, count, other.examples[name])

    def summary(self) -> Report:
        return {
            "rows": self.rows,
            "score": self.score.summary() if self.score and self.score.count else None,
            "left_out": [ROW_NAMES] if self.has_row_names else [],
            "filled": dict(self.filled),
            "unseen": {
                name: {"count": count, "examples": self.examples[name]}
                for name, count in self.unseen.items()
            },
        }


def expected(model: Model) -> Schema:
    """Return the columns that the model needs, and how its own table was written."""
    if isinstance(model, TableModel):
        return model.schema
    return Schema([Feature(name, NUMBER) for name in getattr(model, "feature_names_in_", ())])


def _target_in(head: Table, model: TableModel) -> Target | None:
    """Return the model's target if the table has one column for it, which is no feature."""
    if model.target is None:
        return None
    features = {head.header.position(feature.name) for feature in model.schema.features}
    found = head.header.positions(model.target.name)
    return model.target if len(found) == 1 and found[0] not in features else None


class Predictor:
    """Predictions of a `TableModel`, or of a bare estimator, which takes numbers with no gaps."""

    def __init__(self, model: Model, head: Table, kept: Sequence[str]) -> None:
        self._model = model
        self._kept = kept
        self._estimator = model.estimator if isinstance(model, TableModel) else model
        self._labels = list(map(str, getattr(self._estimator, "classes_", ())))
        self._target: Target | None = None
        self._check_row_names(head)
        if isinstance(model, TableModel):
            self._schema = model.schema.for_source(head)
            self._target = _target_in(head, model)
            if model.target is not None and model.target.classes is not None:
                self._labels = [model.target.classes.names[k] for k in self._estimator.classes_]
        else:
            self._units = {
                name: numbers.parse(head.column(name)).unit_after("")
                for name in self._bare_columns(head)
            }
            # Names were matched above, so scikit-learn need not miss them.
            warnings.filterwarnings("ignore", "X does not have valid feature names")
        self.names = self._output_names(head)

    def _output_names(self, head: Table) -> list[str]:
        """Name the columns of the output, by predicting for one row."""
        predicted, *probabilities = self._answers(self._input(head.take(slice(1)), Tally()))
        names = [head.column(name).name for name in self._kept]
        if predicted.ndim == 1:
            names.append("prediction")
        else:
            names += [f"prediction_{j + 1}" for j in range(predicted.shape[1])]
        if probabilities:
            names += [f"probability_{label}" for label in self._labels]
        return names

    def _check_row_names(self, table: Table) -> None:
        """Refuse doubtful row names, lest a stray cell at each row's end shift the columns."""
        header = table.header
        if header.row_names is not RowNames.LIKELY:
            return
        report = self._model.report if isinstance(self._model, TableModel) else {}
        had_row_names = any(column["name"] == ROW_NAMES for column in report.get("left_out", ()))
        features = expected(self._model).features
        starts_with_number = any(
            feature.kind == NUMBER and header.positions(feature.name) == [1] for feature in features
        )
        are_words = np.isnan(numbers.parse(table.column(ROW_NAMES)).values).all()
        if not (had_row_names or (starts_with_number and are_words)):
            raise ValueError(
                f"{header.place(table.rows[0])}: the header has {len(header.names) - 1} cells, but "
                f"every row has one more. {ROW_NAMES_FIX} Otherwise remove the extra cell."
            )

    def _bare_columns(self, head: Table) -> list[str]:
        if head.matrix is not None:
            return []
        names = [feature.name for feature in expected(self._model).features]
        count = getattr(self._model, "n_features_in_", None)
        if not names and count not in (None, len(head.header.names)):
            raise ValueError(
                f"{head.header.source}: the model was fitted on {count} columns without names, so "
                f"the table must have just those, but it has {len(head.header.names)}."
            )
        return names or head.header.names

    def _input(self, table: Table, tally: Tally) -> Matrix:
        if not isinstance(self._model, TableModel):
            return self._bare_input(table)
        parsed = self._schema.parse(table)
        # Rows to predict for are often made up, and so add up by chance.
        truth = self._numeric_truth(table)
        totals.refuse_by_sums(table, self._schema, parsed, truth, needs_word=True)
        records = self._schema.records(parsed)
        for name, count, values in self._schema.unseen(table, parsed, records):
            tally.note_unseen(name, count, values)
        if table.matrix is None:
            gaps = np.isnan(records.numbers).sum(axis=0).tolist()
            names = [feature.name for feature in self._schema.numeric]
            tally.filled += Counter(dict(zip(names, gaps, strict=True)))
        return self._model.encoder.encode(records)

    def _numeric_truth(self, table: Table) -> Array | None:
        if self._target is None or self._target.classes is not None:
            return None
        return self._target.truth(table.column(self._target.name))[0]

    def _bare_input(self, table: Table) -> Matrix:
        if table.matrix is not None:
            X = table.matrix
            count = getattr(self._model, "n_features_in_", None)
            if not 1 <= X.indices.min(initial=1) <= X.indices.max(initial=1) <= (count or np.inf):
                raise ValueError(
                    f"{table.header.source}: the model takes the indices from 1 to {count}."
                )
            return resized(shifted(X, -1), count or X.shape[1])
        columns = [table.column(name) for name in self._units]
        X = np.column_stack(list(map(numbers.read, columns, self._units.values())))
        if np.isnan(X).any():
            row, j = np.argwhere(np.isnan(X))[0]
            raise columns[j].error("a value is missing, and this model cannot fill it.", row)
        return X

    def _answers(self, X: Matrix) -> list[Array]:
        """Return the predictions, and then the probabilities if the model has them."""
        methods = [m for m in ("predict", "predict_proba") if hasattr(self._estimator, m)]
        answers = [getattr(self._estimator, method)(X) for method in methods]
        if isinstance(self._model, TableModel) and self._model.target is not None:
            answers[0] = self._model.target.in_own_units(answers[0])
        return answers

    def _note_odd_targets(
        self, column: Column, truth: Array, is_known: Array, tally: Tally
    ) -> None:
        """Count the labels that are new, or the cells that a numeric score has to pass over."""
        assert self._target is not None
        if self._target.classes is not None:
            is_odd = is_known & (truth < 0)
        elif is_known.all():
            return
        else:
            is_odd = ~is_known & is_present(column, among_numbers=True)
        odd = column.text().filter(pa.array(is_odd))
        tally.note_unseen(self._target.name, len(odd), odd.unique()[:EXAMPLES].to_pylist())

    def _parts(self, table: Table) -> list[slice]:
        """Cut LIBSVM's text into parts, if the model makes it dense and so far larger."""
        n_rows = len(table.rows)
        is_dense = isinstance(self._model, TableModel) and not self._schema.is_sparse
        if table.matrix is None or not is_dense:
            return split(n_rows, 1)
        return split(n_rows, n_rows * self._estimator.n_features_in_ // BATCH_VALUES)

    def __call__(self, table: Table) -> tuple[list[Cells], Tally]:
        """Return the columns `names` for these rows, and what was met in them."""
        self._check_row_names(table)
        n_rows = len(table.rows)
        tally = Tally(n_rows, has_row_names=table.header.row_names is not RowNames.NONE)
        parts = [self._answers(self._input(table.take(rows), tally)) for rows in self._parts(table)]
        predicted, *probabilities = map(np.concatenate, zip(*parts, strict=True))
        if self._target is not None:
            targets = table.column(self._target.name)
            truth, is_known = self._target.truth(targets)
            tally.score = self._target.score(truth[is_known], predicted[is_known])
            self._note_odd_targets(targets, truth, is_known, tally)
        columns = [table.column(name).cells for name in self._kept]
        if is_classifier(self._estimator) and predicted.ndim == 1:
            classes = np.searchsorted(self._estimator.classes_, predicted)
            columns.append(pa.array(self._labels).take(classes))
        else:
            columns += map(pa.array, predicted.reshape(n_rows, -1).T)
        for values in probabilities:
            columns += map(pa.array, values.T)
        return columns, tally
