"""Categories and labels. Spellings that differ only by a slip of the hand are the same category."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.tabular.table import Column, as_numpy

UNSEEN = -1
SHORTEST_WORD = 3  # in shorter codes, such as Aa and aa, the case may matter
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_PADDED = re.compile(r"0[0-9]+")
_IDLE_ZEROS = re.compile(r"( 00:00:00(\.0+)?|(?<=:\d\d)\.0+)(?=z?$)")  # at the end of a time


def _tidied(text: str) -> str:
    """Remove the quotes that stay on a cell after a space, and compose its accents."""
    text = text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] == '"' else text
    return unicodedata.normalize("NFC", text)


def _loose_key(key: str) -> str:
    """Return what is shared by keys that may be one category, such as 3.1 and 3.10."""
    if _NUMBER.fullmatch(key):
        return f"{Context(prec=len(key) + 1).normalize(Decimal(key)) or Decimal(0):f}"
    return _IDLE_ZEROS.sub("", key.removesuffix(".").casefold())


def key(text: str) -> str:
    """Return what all the spellings of one category share.

    Saved models hold these keys, so a change here needs a migration of the model file.
    """
    text = " ".join(unicodedata.normalize("NFKC", _tidied(text)).split())
    if _NUMBER.fullmatch(text):
        return text if "." in (shortest := _loose_key(text)) else shortest  # 3.1 may not be 3.10
    word = text.removesuffix(".").casefold()
    return word if len(word) >= SHORTEST_WORD or word == "no" else text


class Coded(NamedTuple):
    """Row i holds `texts[which[i]]`. A missing cell is the empty text."""

    texts: list[str]
    which: Array

    @classmethod
    def of(cls, column: Column) -> "Coded":
        coded = column.text().fill_null("").dictionary_encode()
        return cls(coded.dictionary.to_pylist(), as_numpy(coded.indices))

    def counts(self, rows: Array | slice = slice(None)) -> Counter[str]:
        counts = np.bincount(self.which[rows], minlength=len(self.texts))
        return Counter(dict(zip(self.texts, counts.tolist(), strict=True)))


@dataclass(frozen=True)
class Categories:
    keys: list[str]
    names: list[str]  # the commonest spelling of each

    @classmethod
    def of(cls, counts: Counter[str]) -> "Categories":
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for text, count in sorted(counts.items()):
            spellings[key(text)][_tidied(text)] += count
        for shared, group in list(spellings.items()):
            # A spreadsheet turns 007 into 7, but never into 07: that is another code.
            if sum(1 for text in group if _PADDED.fullmatch(text)) > 1:
                del spellings[shared]
                for text, count in group.items():
                    spellings[text if _PADDED.fullmatch(text) else shared][text] = count
        keys = sorted(spellings, key=lambda k: (float(k) if _NUMBER.fullmatch(k) else math.inf, k))
        return cls(keys, [spellings[k].most_common(1)[0][0] for k in keys])

    def take(self, is_kept: Array) -> "Categories":
        return Categories(list(compress(self.keys, is_kept)), list(compress(self.names, is_kept)))

    @property
    def are_numbers(self) -> bool:
        """Tell whether they are numbers, and not codes such as 007 or 3.10 that look like them."""
        has_leading_zeros = any(re.match(r"[-+]?0\d", name) for name in self.names)
        are_distinct = len(self._by_loose_key) == len(self.keys)
        return all(map(_NUMBER.fullmatch, self.keys)) and are_distinct and not has_leading_zeros

    @cached_property
    def _by_key(self) -> dict[str, int]:
        return {exact: code for code, exact in enumerate(self.keys)}

    @cached_property
    def _by_loose_key(self) -> dict[str, int]:
        """Give the code for each loose key that only one category has."""
        loose_keys = list(map(_loose_key, self.keys))
        counts = Counter(loose_keys)
        return {loose: code for code, loose in enumerate(loose_keys) if counts[loose] == 1}

    def code(self, text: str) -> int:
        exact = self._by_key
        if _PADDED.fullmatch(padded := _tidied(text)) and padded in exact:
            return exact[padded]
        found = key(text)
        return exact.get(found, self._by_loose_key.get(_loose_key(found), UNSEEN))

    def codes(self, coded: Coded) -> Array:
        return np.array(list(map(self.code, coded.texts)), np.int32)[coded.which]

    def rows(self, counts: Counter[str]) -> Array:
        """Count the rows of each category, given those of each spelling."""
        codes = np.array(list(map(self.code, counts)), int)
        rows = np.array(list(counts.values()), int)
        return np.bincount(codes[codes != UNSEEN], rows[codes != UNSEEN], len(self.keys))

    def remarks(self, counts: Counter[str]) -> list[str]:
        """Say what was merged, and what was kept apart although it is nearly the same."""
        readings = ((_tidied(text), self.names[self.code(text)]) for text in sorted(counts))
        remarks = [f"{text!r} read as {name!r}" for text, name in readings if text != name]
        alike = [
            name
            for exact, name in zip(self.keys, self.names, strict=True)
            if _loose_key(exact) not in self._by_loose_key
        ]
        if alike:
            remarks.append(f"{', '.join(map(repr, alike))} kept apart")
        return remarks
