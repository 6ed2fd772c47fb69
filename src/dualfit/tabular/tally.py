"""Keep count of what `predict` meets, over the batches of a table."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dualfit.tabular.report import Report
from dualfit.tabular.scores import Errors
from dualfit.tabular.table import ROW_NAMES
from dualfit.tabular.totals import FOOTER_ROWS, Footer

EXAMPLES = 5  # unseen values that are named, for each column


class LateRow(NamedTuple):
    """A row that is not scored yet, since it may prove to be the total of all the batches."""

    truth: float
    predicted: float
    place: str


@dataclass
class Tally:
    """What was met in the rows that have been predicted."""

    rows: int = 0
    score: Any = None  # `Errors` or `Hits`, each of which adds only to its own kind
    has_row_names: bool = False  # that were left out, though the header does not name them
    filled: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    far: Counter[int] = field(default_factory=Counter)  # by the place among the numeric columns
    skipped: list[str] = field(default_factory=list)  # the places of sure rows of totals
    unscored: list[str] = field(default_factory=list)  # and of likely ones
    footer: Footer = field(default_factory=Footer)
    late: list[LateRow] = field(default_factory=list)

    def note_unseen(self, name: str, count: int, values: Sequence[str]) -> None:
        if count:
            self.unseen[name] += count
            distinct = dict.fromkeys([*self.examples[name], *values[:EXAMPLES]])
            self.examples[name] = list(distinct)[:EXAMPLES]

    def include(self, later: "Tally") -> None:
        self.rows += later.rows
        self.has_row_names |= later.has_row_names
        self.filled += later.filled
        self.far += later.far
        self.skipped += later.skipped
        self.unscored += later.unscored
        self.footer += later.footer
        self.late += later.late
        if later.score is not None:
            self.score = later.score if self.score is None else self.score + later.score
        self._score_late_rows(self.late[:-FOOTER_ROWS])
        del self.late[:-FOOTER_ROWS]
        for name, count in later.unseen.items():
            self.note_unseen(name, count, later.examples[name])

    def _score_late_rows(self, rows: list[LateRow]) -> None:
        if rows:
            truth, predicted, _ = zip(*rows, strict=True)
            self.score += Errors.of(np.array(truth), np.array(predicted))

    def conclude(self, ranges: Sequence[Report]) -> Report:
        """Summarise after the last batch. `ranges` describe the numeric columns."""
        total = self.footer.sum_of_earlier_rows()
        self.unscored += [row.place for row in self.late if row.truth == total]
        self._score_late_rows([row for row in self.late if row.truth != total])
        self.late.clear()
        far = [ranges[j] | {"count": self.far[j]} for j in sorted(self.far)]
        return {
            "rows": self.rows,
            "score": self.score.summary() if self.score and self.score.count else None,
            "left_out": [ROW_NAMES] if self.has_row_names else [],
            "filled": dict(self.filled),
            "unseen": {
                name: {"count": count, "examples": self.examples[name]}
                for name, count in self.unseen.items()
            },
            "far": {column.pop("name"): column for column in far},
            "totals": {"skipped": self.skipped, "unscored": self.unscored},
        }
