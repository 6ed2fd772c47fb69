"""After one stray word, look through the table for the rest, so that one more run is enough."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dualfit.tabular import kinds, numbers, stray_words
from dualfit.tabular.codes import FEW_VALUES
from dualfit.tabular.reader import Reader, Roles, Source
from dualfit.tabular.schema import Schema
from dualfit.tabular.stray_words import StrayWords

MOST_CELLS = 2**25  # that are looked through: a few seconds' worth, since an error should be quick


@contextlib.contextmanager
def naming_all_words(source: Source, columns: Roles | Schema) -> Iterator[None]:
    """Widen a complaint about words among numbers to all the rows and all columns of numbers."""
    try:
        yield
    except StrayWords as first:
        if isinstance(columns, Schema):
            names = _numbers_of(columns)
        else:
            names = _numbers_in_training(source, columns)
        place, words = _words_in(source, names)
        if not words.get(first.column):  # it lies beyond what was looked through
            raise
        raise ValueError(stray_words.message(place, words, "a number", first.advice)) from None


def _numbers_of(schema: Schema) -> list[str]:
    return [feature.name for feature in schema.features if feature.kind == kinds.NUMBER]


def _numbers_in_training(source: Source, roles: Roles) -> list[str]:
    """List the features that are numbers, and the target unless it may hold labels."""
    head = source.head()
    names = _numbers_of(Reader(head, roles, has_intercept=True).schema)
    if roles.target is not None:
        target = head.column(roles.target)
        if len(np.unique(numbers.parse(target).values)) > FEW_VALUES:
            names.append(target.name)
    return names


def _words_in(source: Source, names: Sequence[str]) -> tuple[str, stray_words.Words]:
    """Return the place of the first word, and all the words."""
    place = ""
    words: dict[str, Counter[str]] = defaultdict(Counter)
    cells = 0
    with contextlib.suppress(ValueError):  # a fault of another kind ends the search
        for table in source.batches():
            for column in map(table.column, sorted(names, key=table.header.position)):
                is_word = numbers.words(column)
                if is_word.any():
                    place = place or stray_words.first_place(column, is_word)
                    words[column.name].update(stray_words.counted(column, is_word))
            cells += len(table.rows) * len(table.columns)
            if cells > MOST_CELLS:
                break
    return place, words
