"""Predict for a table one batch at a time, and keep count of what was met."""

import itertools
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier

from dualfit.data.layout import shifted
from dualfit.kernels.any_width import resized
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.threads import split
from dualfit.tabular import numbers, totals
from dualfit.tabular.categories import UNSEEN
from dualfit.tabular.kinds import NUMBER
from dualfit.tabular.model import Model, TableModel
from dualfit.tabular.report import Report
from dualfit.tabular.schema import Feature, Parsed, Schema
from dualfit.tabular.table import ROW_NAMES, ROW_NAMES_FIX, Cells, Column, RowNames, Table
from dualfit.tabular.tally import EXAMPLES, LateRow, Tally
from dualfit.tabular.target import Target, is_present

BATCH_VALUES = 2**22  # that are made dense at a time, from LIBSVM's text


class Wanted(NamedTuple):
    """What the user asks of the output, besides the predictions."""

    kept: Sequence[str] = ()
    keeps_all: bool = False
    decisions: bool = False
    keeps_totals: bool = False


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

    def __init__(self, model: Model, head: Table, wanted: Wanted) -> None:
        self._model = model
        self._wanted = wanted
        self._header = head.header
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
        self._methods = [m for m in ("predict", "predict_proba") if hasattr(self._estimator, m)]
        if wanted.decisions:
            if not hasattr(self._estimator, "decision_function"):
                raise ValueError(
                    "--decision needs a classifier or a one-class model, but this is "
                    f"{type(self._estimator).__name__}. Its prediction is its only value."
                )
            self._methods.append("decision_function")
        # One made-up row shows the output's shape, whatever the table's first row holds.
        self._no_answers = [values[:0] for values in self._answers(self._any_row(head))]
        self.names = self._output_names(head)

    def _any_row(self, head: Table) -> Matrix:
        if isinstance(self._model, TableModel):
            return np.zeros((1, self._model.encoder.width))
        return self._bare_input(head.take(slice(1)))

    def _output_names(self, head: Table) -> list[str]:
        answers = dict(zip(self._methods, self._no_answers, strict=True))
        predicted = answers["predict"]
        names = ["prediction"]
        if predicted.ndim > 1:
            names = [f"prediction_{j + 1}" for j in range(predicted.shape[1])]
        if "predict_proba" in answers:
            names += [f"probability_{label}" for label in self._labels]
        if "decision_function" in answers:
            names += self._decision_names(answers["decision_function"])
        kept = [head.column(name).name for name in self._wanted.kept]
        if self._wanted.keeps_all:
            kept = head.header.names
        return [f"{name}_input" if name in names else name for name in kept] + names

    def _decision_names(self, values: Array) -> list[str]:
        if values.ndim == 1:
            return ["decision"]
        estimator = getattr(self._estimator, "best_estimator_", self._estimator)
        if getattr(estimator, "decision_function_shape", "ovr") == "ovo":
            pairs = itertools.combinations(self._labels, 2)
            return [f"decision_{first}_against_{second}" for first, second in pairs]
        return [f"decision_{label}" for label in self._labels]

    def _kept_cells(self, table: Table) -> list[Cells]:
        """Return the cells to copy. A later file may lack some of the first one's columns."""
        if not self._wanted.keeps_all:
            return [table.column(name).cells for name in self._wanted.kept]
        if table.header.names == self._header.names:
            return list(table.columns)
        absent = pa.nulls(len(table.rows), pa.string())
        return [
            table.column(name).cells if table.header.positions(name) else absent
            for name in self._header.names
        ]

    def ranges(self) -> list[Report]:
        """Describe each numeric column's training range, if the model has kept it."""
        if not isinstance(self._model, TableModel) or (profile := self._model.profile) is None:
            return []
        schema = self._model.schema
        kinds = [feature.kind for feature in schema.numeric] or itertools.repeat(NUMBER)
        ends = (profile.least.tolist(), profile.most.tolist())
        return [
            {"name": name, "kind": kind, "least": least, "most": most}
            for name, kind, least, most in zip(schema.encoded_names(), kinds, *ends, strict=False)
        ]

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

    def _input(self, table: Table, tally: Tally, parsed: Parsed | None = None) -> Matrix:
        if not isinstance(self._model, TableModel):
            return self._bare_input(table)
        parsed = parsed or self._schema.parse(table)
        records = self._schema.records(parsed)
        for name, count, values in self._schema.unseen(table, parsed, records):
            tally.note_unseen(name, count, values)
        if table.matrix is None:
            gaps = np.isnan(records.numbers).sum(axis=0).tolist()
            names = [feature.name for feature in self._schema.numeric]
            tally.filled += Counter(dict(zip(names, gaps, strict=True)))
        if self._model.profile is not None:
            counts = self._model.profile.far_counts(records.numbers)
            tally.far += Counter({int(j): int(counts[j]) for j in counts.nonzero()[0]})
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
        """Return the predictions, and then any probabilities and decision values."""
        answers = [getattr(self._estimator, method)(X) for method in self._methods]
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

    def _without_totals(self, table: Table) -> tuple[Table, Parsed | None, list[int]]:
        """Drop the rows that are surely totals. Return the rest, parsed, and the likely totals.

        Rows to predict for are often made up, and so add up by chance. It takes both a word and
        the sums to be sure, or else a word where a number or a date must be.
        """
        is_sought = isinstance(self._model, TableModel) and table.matrix is None
        if self._wanted.keeps_totals or not is_sought:
            return table, None, []
        numeric = {table.header.position(feature.name) for feature in self._schema.numeric}
        sure = []
        likely = []
        for column, row in totals.named_rows(table):
            if numeric.intersection(table.header.positions(column.name)):
                sure.append(table.rows[row])
            elif not self._is_category(column, row):
                likely.append(table.rows[row])
        table = table.filter(~np.isin(table.rows, sure))
        parsed = self._schema.parse(table)
        sums = list(totals.summing_rows(table, self._schema, parsed, self._numeric_truth(table)))
        likely += [table.rows[found.row] for found in sums]
        if sure := [table.rows[found.row] for found in sums if found.is_announced]:
            return table.filter(~np.isin(table.rows, sure)), None, likely
        return table, parsed, likely

    def _is_category(self, column: Column, row: int) -> bool:
        """Tell whether a cell holds one of its column's categories or labels from training."""
        known = list(self._schema.categorical)
        if self._target is not None and self._target.classes is not None:
            known.append((self._target.name, self._target.classes))
        return any(
            column.header.positions(name) == column.header.positions(column.name)
            and categories.code(column.shown(row).strip()) != UNSEEN
            for name, categories in known
        )

    def _score(
        self, table: Table, predicted: Array, likely_totals: list[int], tally: Tally
    ) -> None:
        assert self._target is not None
        targets = table.column(self._target.name)
        truth, is_known = self._target.truth(targets)
        self._note_odd_targets(targets, truth, is_known, tally)
        is_total = is_known & np.isin(table.rows, likely_totals)
        tally.unscored = list(map(table.header.place, table.rows[is_total]))
        rows = np.flatnonzero(is_known & ~is_total)
        if self._target.classes is None and not self._wanted.keeps_totals:
            tally.footer = totals.Footer.of(truth[rows])
            tally.late = [
                LateRow(truth[row], predicted[row], table.header.place(table.rows[row]))
                for row in rows[-totals.FOOTER_ROWS :]
            ]
            rows = rows[: -totals.FOOTER_ROWS]
        tally.score = self._target.score(truth[rows], predicted[rows])

    def _answer_cells(self, answers: list[Array]) -> list[Cells]:
        cells = [pa.array(line) for values in answers for line in np.atleast_2d(values.T)]
        if is_classifier(self._estimator) and answers[0].ndim == 1:
            classes = np.searchsorted(self._estimator.classes_, answers[0])
            cells[0] = pa.array(self._labels).take(classes)
        return cells

    def __call__(self, batch: Table) -> tuple[list[Cells], Tally]:
        """Return the columns `names` for these rows, and what was met in them."""
        self._check_row_names(batch)
        table, parsed, likely_totals = self._without_totals(batch)
        tally = Tally(len(table.rows), has_row_names=table.header.row_names is not RowNames.NONE)
        answers = self._no_answers
        if len(table.rows):
            inputs = (self._input(table.take(rows), tally, parsed) for rows in self._parts(table))
            answers = list(map(np.concatenate, zip(*map(self._answers, inputs), strict=True)))
            if self._target is not None:
                self._score(table, answers[0], likely_totals, tally)
        cells = self._answer_cells(answers)
        if len(table.rows) < len(batch.rows):
            is_skipped = ~np.isin(batch.rows, table.rows)
            tally.skipped = list(map(batch.header.place, batch.rows[is_skipped]))
            places = pa.array(np.cumsum(~is_skipped) - 1, mask=is_skipped)
            cells = [column.take(places) for column in cells]
        return [*self._kept_cells(batch), *cells], tally
