"""After one stray word, look through the table for the rest, so that one more run is enough."""

import contextlib
import copy
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dualfit.tabular import numbers, stray_words, totals
from dualfit.tabular.codes import FEW_VALUES
from dualfit.tabular.kinds import NUMBER
from dualfit.tabular.reader import Reader, Roles, Source
from dualfit.tabular.schema import Feature, Schema
from dualfit.tabular.stray_words import Finding, StrayWords
from dualfit.tabular.table import quoted

MOST_CELLS = 2**25  # that are looked through, since an error should come quickly


@contextlib.contextmanager
def naming_all_words(source: Source, columns: Roles | Schema) -> Iterator[None]:
    """Widen a complaint about a word to all the rows, and all the columns of numbers or dates."""
    try:
        yield
    except StrayWords as error:
        first = error.finding
        _refuse_totals(first, source.name)
        words: dict[str, Counter[str]] = defaultdict(Counter)
        words[first.column].update(dict.fromkeys(first.counts, 0))  # so that they come first
        for finding in _findings(source, _features(source, columns)):
            for word in itertools.filterfalse(totals.is_word, finding.counts):
                words[finding.column][word] += finding.counts[word]
        words[first.column] |= first.counts  # it may lie beyond what was looked through
        raise ValueError(stray_words.message(first, words, error.advice)) from None


def _features(source: Source, columns: Roles | Schema) -> list[Feature]:
    """List the columns that take no words. In training, the target is one unless it has labels."""
    head = source.head()
    if isinstance(columns, Schema):
        return [f.adapted(head.column(f.name)) for f in columns.numeric]
    features = Reader(head, columns, has_intercept=True).schema.numeric
    if columns.target is not None:
        target = head.column(columns.target)
        if len(np.unique(numbers.parse(target).values)) > FEW_VALUES:
            features.append(Feature(target.name, NUMBER))
    return features


def _findings(source: Source, features: Sequence[Feature]) -> Iterator[Finding]:
    """Yield the words of each batch and column. A fault of another kind waits for a later run."""
    cells = 0
    with contextlib.suppress(ValueError):
        for table in source.batches():
            header = copy.copy(table.header)
            header.place = lambda _row: source.name  # finding a line means reading up to it
            for feature in sorted(features, key=lambda f: table.header.position(f.name)):
                try:
                    feature.values(replace(table.column(feature.name), header=header), "")
                except StrayWords as error:
                    yield error.finding
                except ValueError:
                    continue
            cells += len(table.rows) * len(table.columns)
            if cells > MOST_CELLS:
                return


def _refuse_totals(finding: Finding, source: str) -> None:
    """Advise against --missing for a word such as "Total", since its row would pass for data."""
    for word in filter(totals.is_word, finding.counts):
        place = finding.place if len(finding.counts) == 1 else source
        raise ValueError(
            f"{place}, column {quoted(finding.column)}: {quoted(word)} marks a row of totals. "
            "Remove that row."
        )
