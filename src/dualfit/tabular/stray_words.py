"""The words among a column's numbers or dates, named all at once with the flags that mend them."""

import shlex
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from dualfit.runtime.arrays import Array
from dualfit.tabular.table import SHOWN_CHARACTERS, SHOWN_NAMES, Column, listed, quoted

MOST_WORDS = 30  # a column with more holds no markers of missing values, but text or codes

#: How often each word stands in each column, in the order of their first rows.
Words = Mapping[str, Counter[str]]


class Finding(NamedTuple):
    """The words in some rows of one column."""

    column: str
    wanted: str  # such as "a number"
    counts: Counter[str]
    place: str  # of the first


class StrayWords(ValueError):
    """A column of numbers or dates has words. `advice` is a way out besides --missing."""

    def __init__(self, finding: Finding, advice: str) -> None:
        super().__init__(finding, advice)  # so that it can come back from a Dask worker
        self.finding = finding
        self.advice = advice

    def __str__(self) -> str:
        return message(self.finding, {self.finding.column: self.finding.counts}, self.advice)


def error(column: Column, is_word: Array, wanted: str, advice: str = "") -> StrayWords:
    found = column.text().filter(pa.array(is_word)).value_counts()
    counts = Counter({entry["values"]: entry["counts"] for entry in found.to_pylist()})
    place = column.header.place(column.rows[is_word.argmax()])
    return StrayWords(Finding(column.name, wanted, counts, place), advice)


def _named(counts: Counter[str], words: list[str]) -> str:
    shown = [
        quoted(word) + (f" ({counts[word]:,} cells)" if counts[word] > 1 else "")
        for word in words[:MOST_WORDS]
    ]
    more = f" and {len(words) - MOST_WORDS:,} more" if len(words) > MOST_WORDS else ""
    return ", ".join(shown) + more


def _flags(words: Words) -> str:
    """Call each word missing, except in a column that they do not suit."""
    flags: dict[str, None] = {}
    for counts in words.values():
        if len(counts) <= MOST_WORDS and all(map(_can_be_typed, counts)):
            flags |= dict.fromkeys(f"--missing {shlex.quote(word)}" for word in counts)
    return " ".join(flags)


def _can_be_typed(word: str) -> bool:
    return len(word) <= SHOWN_CHARACTERS and word.isprintable()


def message(start: Finding, words: Words, advice: str) -> str:
    """Name the `words`, of which the first is in `start`."""
    (name, counts), *other_columns = words.items()
    first, *others = counts
    repeats = f", in {counts[first]:,} cells" if counts[first] > 1 else ""
    text = f"{start.place}, column {quoted(name)}: {quoted(first)} is not {start.wanted}{repeats}"
    if others:
        text += f"; nor {'is' if len(others) == 1 else 'are'} {_named(counts, others)}"
    for name, counts in other_columns[:SHOWN_NAMES]:
        text += f". Column {quoted(name)} has {_named(counts, list(counts))}"
    if rest := other_columns[SHOWN_NAMES:]:
        text += f". There are words in {listed([name for name, _ in rest])} too"
    is_one = len(words) == 1 and counts.total() == 1
    flags = _flags(words)
    fix = f"Correct {'it' if is_one else 'them'}" + (f", or pass {flags}" if flags else "")
    return f"{text}. {fix}{advice}."
