"""The words among a column's numbers or dates, named all at once with the flags that mend them."""

import shlex
from collections import Counter
from collections.abc import Mapping

import pyarrow as pa

from dualfit.runtime.arrays import Array
from dualfit.tabular.table import SHOWN_CHARACTERS, SHOWN_NAMES, Column, listed, quoted

MOST_WORDS = 30  # a column with more holds no markers of missing values, but text or codes

#: How often each word stands in each column, in the order of their first rows.
Words = Mapping[str, Counter[str]]


class StrayWords(ValueError):
    """A column of numbers has words. `advice` says what else to do than to call them missing."""

    column = ""
    advice = ""


def counted(column: Column, is_word: Array) -> Counter[str]:
    counts = column.text().filter(pa.array(is_word)).value_counts()
    return Counter({entry["values"]: entry["counts"] for entry in counts.to_pylist()})


def first_place(column: Column, is_word: Array) -> str:
    return column.header.place(column.rows[is_word.argmax()])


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


def message(place: str, words: Words, wanted: str, advice: str) -> str:
    """Name the words. `place` is that of the first, and `wanted` is such as "a number"."""
    (name, counts), *other_columns = words.items()
    first, *others = counts
    repeats = f", in {counts[first]:,} cells" if counts[first] > 1 else ""
    text = f"{place}, column {quoted(name)}: {quoted(first)} is not {wanted}{repeats}"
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


def error(column: Column, is_word: Array, advice: str) -> StrayWords:
    words = {column.name: counted(column, is_word)}
    found = StrayWords(message(first_place(column, is_word), words, "a number", advice))
    found.column = column.name
    found.advice = advice
    return found
