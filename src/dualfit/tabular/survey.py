"""What one pass over a training table finds in each column."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.tabular.categories import Categories
from dualfit.tabular.kinds import CATEGORY
from dualfit.tabular.report import Report
from dualfit.tabular.schema import Feature, Parsed
from dualfit.tabular.totals import Footer

SHOWN_REMARKS = 5  # on one column's spellings: enough to show what kind of slips it has


class Finding(NamedTuple):
    """What all the rows show of one feature."""

    feature: Feature  # with its categories, if it has any
    missing: int
    varies: bool
    is_zero: bool  # whether it is 0 or missing in every row
    facts: Report
    remarks: list[str]


@dataclass
class Survey:
    """What one pass over the rows has found. Those of several batches add up."""

    rows: int
    without_target: Counter[str]  # the rows, by what stands in its place
    missing: Array  # for each numeric feature, as are the next two
    least: Array
    most: Array
    counts: list[Counter[str]]  # for each categorical feature
    footer: Footer  # of a target of numbers
    late_columns: frozenset[str] = frozenset()  # that the first file lacks

    @classmethod
    def of(cls, parsed: Parsed, without_target: Counter[str], footer: Footer) -> "Survey":
        X = parsed.numbers
        return cls(
            rows=len(X),
            without_target=without_target,
            missing=np.isnan(X).sum(axis=0),
            least=np.fmin.reduce(X, initial=np.inf),
            most=np.fmax.reduce(X, initial=-np.inf),
            counts=[coded.counts() for coded in parsed.texts],
            footer=footer,
        )

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            self.rows + other.rows,
            self.without_target + other.without_target,
            self.missing + other.missing,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
            [own + more for own, more in zip(self.counts, other.counts, strict=True)],
            self.footer + other.footer,
            self.late_columns | other.late_columns,
        )

    def findings(self, features: list[Feature]) -> Iterator[Finding]:
        """Yield a finding for each of the features by which the rows were parsed."""
        categorical = iter(self.counts)
        numeric = zip(self.missing.tolist(), self.least.tolist(), self.most.tolist(), strict=True)
        for feature in features:
            if feature.kind == CATEGORY:
                yield self._of_categories(feature, next(categorical))
            else:
                yield self._of_numbers(feature, *next(numeric))

    def _of_categories(self, feature: Feature, counts: Counter[str]) -> Finding:
        categories = Categories.of(counts)
        missing = counts[""]
        count = len(categories.keys)
        return Finding(
            replace(feature, categories=categories),
            missing,
            varies=count > 1,
            is_zero=missing == self.rows,
            facts={"categories": count - 1 if missing else count},
            remarks=categories.remarks(counts)[:SHOWN_REMARKS],
        )

    def _of_numbers(self, feature: Feature, missing: int, least: float, most: float) -> Finding:
        return Finding(
            feature,
            missing,
            varies=least < most,
            is_zero=missing == self.rows or least == most == 0,
            facts={"least": least, "most": most},
            remarks=[],
        )
