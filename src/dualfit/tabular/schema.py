"""Which columns a model uses, and how it reads each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from dualfit.runtime.arrays import Array, Matrix, SparseMatrix
from dualfit.runtime.text import plural
from dualfit.tabular import dates, numbers
from dualfit.tabular.categories import UNSEEN, Categories, Coded
from dualfit.tabular.kinds import CATEGORY, DATE, NUMBER, TEXT
from dualfit.tabular.table import MISSING, Column, Table, listed
from dualfit.tabular.text import Documents


@dataclass(frozen=True)
class Feature:
    name: str
    kind: str
    day_first: bool | None = None
    categories: Categories | None = None
    unit: str = ""  # that a number's cells have, such as "%", "€" or "seconds"
    short_years: bool = True  # whether a date's cells may be taken to end as 31/01/24 does
    fewest_rows: int = 1  # that a category needs for a column of its own; rarer ones are pooled

    def adapted(self, column: Column) -> "Feature":
        """Follow what the first rows of a new source prove about its way of writing."""
        if self.kind == DATE:
            style = dates.style_shown(column, dates.Style(self.day_first, self.short_years))
            return replace(self, day_first=style.day_first, short_years=style.short_years)
        if self.kind == NUMBER and not column.is_numeric:
            return replace(self, unit=numbers.parse(column).unit_after(self.unit))
        return self

    def values(self, column: Column, advice: str) -> Array:
        """Read a column of numbers or dates."""
        if self.kind == DATE:
            return dates.read(column, self.day_first, self.short_years)
        return numbers.read(column, self.unit, advice)


class Records(NamedTuple):
    """Rows of numbers, with NaN where one is missing, of the categories' codes, and of text."""

    numbers: Matrix
    codes: Array
    documents: Sequence[Documents] = ()

    @classmethod
    def joined(cls, parts: Sequence["Records"]) -> "Records":
        numbers, codes, documents = zip(*parts, strict=True)
        return cls(np.concatenate(numbers), np.concatenate(codes), joined_documents(documents))

    def take(self, rows: Array) -> "Records":
        """Return the rows with these numbers."""
        documents = [Documents(column.cells.take(rows)) for column in self.documents]
        return Records(self.numbers[rows], self.codes[rows], documents)


def joined_documents(parts: Sequence[Sequence[Documents]]) -> list[Documents]:
    """Join the batches, each of which has every column of free text."""
    by_column = zip(*parts, strict=True)
    return [Documents(pa.concat_arrays([part.cells for part in column])) for column in by_column]


class Parsed(NamedTuple):
    """Rows whose categories are still text."""

    numbers: Matrix
    texts: list[Coded]
    documents: Sequence[Documents] = ()


@dataclass(frozen=True)
class Schema:
    """For a table, the `features` by name. For LIBSVM's text, the `indices` that are used."""

    features: list[Feature]
    missing: tuple[str, ...] = ()  # markers besides the usual ones
    indices: Array | None = None
    is_sparse: bool = False
    decimal: str | None = None
    not_missing: tuple[str, ...] = ()

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(m for m in (*MISSING, *self.missing) if m not in self.not_missing)

    @property
    def numeric(self) -> list[Feature]:
        return [feature for feature in self.features if feature.kind in (NUMBER, DATE)]

    @property
    def textual(self) -> list[str]:
        """Name the columns of free text."""
        return [feature.name for feature in self.features if feature.kind == TEXT]

    @property
    def categorical(self) -> list[tuple[str, Categories]]:
        return [(f.name, f.categories) for f in self.features if f.categories is not None]

    @property
    def first_index(self) -> int:
        """Return the first index of LIBSVM's text, which is 1 unless it has a feature 0."""
        return 0 if self.indices is not None and 0 in self.indices[:1] else 1

    @property
    def sizes(self) -> Array:
        """Count the categories of each categorical column."""
        return np.array([len(categories.keys) for _, categories in self.categorical], int)

    @property
    def fewest_rows(self) -> Array:
        """Return the training rows that each category of each column needs."""
        fewest = [f.fewest_rows for f in self.features if f.categories is not None]
        return np.repeat(fewest, self.sizes)

    def encoded_names(self) -> list[str]:
        """Name the encoded columns, up to the terms of free text, which the encoder chooses."""
        if self.indices is not None:
            return [f"feature {index}" for index in self.indices.tolist()]
        levels = (
            f"{name} = {level or '(missing)'}"
            for name, categories in self.categorical
            for level in categories.names
        )
        return [*(feature.name for feature in self.numeric), *levels]

    def for_source(self, head: Table) -> "Schema":
        """Check that a new source has the features, and follow its way of writing them."""
        source = head.header.source
        if (head.matrix is None) != (self.indices is None):
            fitted = _kind_of_source(is_libsvm=self.indices is not None)
            given = _kind_of_source(is_libsvm=head.matrix is not None)
            raise ValueError(f"{source}: the model was fitted on {fitted}, but this is {given}.")
        if head.matrix is not None and self._is_numbered_otherwise(head.matrix):
            raise ValueError(
                f"{source}: its features are numbered from {1 - self.first_index}, but the "
                f"model's are numbered from {self.first_index}. Write it as the training file is."
            )
        if absent := [f.name for f in self.features if not head.header.positions(f.name)]:
            raise ValueError(
                f"{source}: the model needs the {plural('column', len(absent))} {listed(absent)}. "
                f"The columns are {listed(head.header.names)}."
            )
        if len({head.header.position(f.name) for f in self.features}) < len(self.features):
            raise ValueError(
                f"{source}: some names differ only in case, so they must match exactly."
            )
        features = [feature.adapted(head.column(feature.name)) for feature in self.features]
        return replace(self, features=features)

    def _is_numbered_otherwise(self, X: SparseMatrix) -> bool:
        """Tell whether X counts its features from another start.

        In sparse data, an index at either end may just be one that training did not meet.
        """
        if self.indices is None or self.is_sparse or not X.nnz:
            return False
        if self.first_index == 1:
            return bool(X.indices.min() == 0)
        return bool(X.indices.min() > 0 and X.indices.max() == self.indices[-1] + 1)

    def parse(self, table: Table, advice: str = "") -> Parsed:
        """Read the features' cells. `advice` adds to the message about a word among numbers."""
        if self.indices is not None:
            X = _at_indices(table.matrix, self.indices)
            return Parsed(X if self.is_sparse else X.toarray(), [])
        numeric = self.numeric
        values = np.empty((len(numeric), len(table.rows)))
        for line, feature in zip(values, numeric, strict=True):
            line[:] = feature.values(table.column(feature.name), advice)
        texts = [Coded.of(table.column(f.name)) for f in self.features if f.kind == CATEGORY]
        documents = [Documents(table.column(name).text().fill_null("")) for name in self.textual]
        return Parsed(values.T, texts, documents)

    def quantities(self, parsed: Parsed, most: int) -> Array:
        """Return the first of the columns that a row of totals might add up."""
        chosen = [j for j, feature in enumerate(self.numeric) if feature.kind == NUMBER]
        return np.asarray(parsed.numbers[:, chosen[:most]])

    def records(self, parsed: Parsed) -> Records:
        codes = np.empty((parsed.numbers.shape[0], len(parsed.texts)), np.int32)
        for j, (_, categories) in enumerate(self.categorical):
            codes[:, j] = categories.codes(parsed.texts[j])
        return Records(parsed.numbers, codes, parsed.documents)

    def unseen(
        self, table: Table, parsed: Parsed, records: Records
    ) -> Iterator[tuple[str, int, list[str]]]:
        """Yield each column's name, how many of its values training did not have, and which."""
        if table.matrix is not None and self.indices is not None:
            new = table.matrix.indices[table.matrix.data != 0]
            new = new[~np.isin(new, self.indices)]
            yield "features", len(new), list(map(str, np.unique(new).tolist()))
        for (name, _), coded, codes in zip(
            self.categorical, parsed.texts, records.codes.T, strict=True
        ):
            new = coded.which[codes == UNSEEN]
            yield name, len(new), [coded.texts[k] or "(missing)" for k in np.unique(new).tolist()]


def _kind_of_source(is_libsvm: bool) -> str:
    return "LIBSVM text" if is_libsvm else "a table with named columns"


def _at_indices(X: SparseMatrix, indices: Array) -> SparseMatrix:
    """Return X[:, indices], with no array as wide as X, and for indices beyond it too."""
    columns = np.searchsorted(indices, X.indices)
    is_used = indices.take(columns, mode="clip") == X.indices
    starts = np.append(0, is_used.cumsum())[X.indptr]
    return sparse.csr_array((X.data[is_used], columns[is_used], starts), (X.shape[0], len(indices)))
