"""What one pass over a training table finds in each column."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dualfit.runtime.arrays import Array
from dualfit.tabular import identifiers
from dualfit.tabular.categories import Categories
from dualfit.tabular.kinds import CATEGORY, TEXT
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
    why_useless: str = ""  # although it varies


@dataclass
class Survey:
    """What one pass over the rows has found. Those of several batches add up."""

    rows: int
    without_target: Counter[str]  # the rows, by what stands in its place
    missing: Array  # for each numeric feature, as are the next two
    least: Array
    most: Array
    counts: list[Counter[str]]  # for each categorical feature
    empty: Array  # for each feature of free text
    text_bytes: int  # of them all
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
            empty=np.array([pc.equal(d.cells, "").true_count for d in parsed.documents], int),
            text_bytes=sum(column.cells.nbytes for column in parsed.documents),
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
            self.empty + other.empty,
            self.text_bytes + other.text_bytes,
            self.footer + other.footer,
            self.late_columns | other.late_columns,
        )

    def findings(self, features: list[Feature], unpooled: Collection[str]) -> Iterator[Finding]:
        """Yield a finding for each of the features by which the rows were parsed."""
        empty = iter(self.empty.tolist())
        categorical = iter(self.counts)
        numeric = zip(self.missing.tolist(), self.least.tolist(), self.most.tolist(), strict=True)
        for feature in features:
            if feature.kind == CATEGORY:
                yield self._of_categories(feature, next(categorical), feature.name not in unpooled)
            elif feature.kind == TEXT:
                missing = next(empty)
                is_empty = missing == self.rows
                yield Finding(feature, missing, not is_empty, is_empty, facts={}, remarks=[])
            else:
                yield self._of_numbers(feature, *next(numeric))

    def _of_categories(self, feature: Feature, counts: Counter[str], may_pool: bool) -> Finding:
        categories = Categories.of(counts)
        missing = counts[""]
        count = len(categories.keys)
        remarks = categories.remarks(counts)[:SHOWN_REMARKS]
        facts = {"categories": count - 1 if missing else count}
        rows = categories.rows(counts)
        fewest = identifiers.fewest_rows(feature.name, rows) if may_pool else 1
        # What is rare among all the rows is rare in every fold, so the model need not hold it.
        is_common = rows >= fewest
        if pooled := count - int(is_common.sum()):
            facts["pooled"] = pooled
            remarks.insert(0, f"{pooled:,} with under {fewest} rows pooled; see --categorical")
        why = f"an identifier: no value has {fewest} rows; see --categorical"
        return Finding(
            replace(feature, categories=categories.take(is_common), fewest_rows=fewest),
            missing,
            varies=count > 1,
            is_zero=missing == self.rows,
            facts=facts,
            remarks=remarks,
            why_useless="" if is_common.any() else why,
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
