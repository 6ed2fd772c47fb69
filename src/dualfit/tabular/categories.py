"""Categories and labels. Spellings that differ only by a slip of the hand are the same category."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass
from decimal import Context, Decimal
from functools import cached_property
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
    """After a space, the quotes of a cell count as part of it."""
    text = text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] == '"' else text
    return unicodedata.normalize("NFC", text)


def _loosely(key: str) -> str:
    if _NUMBER.fullmatch(key):
        return f"{Context(prec=len(key) + 1).normalize(Decimal(key)) or Decimal(0):f}"
    return _IDLE_ZEROS.sub("", key.removesuffix(".").casefold())


def key(text: str) -> str:
    """Saved models hold these keys: a change here needs a migration of the model file."""
    text = " ".join(unicodedata.normalize("NFKC", _tidied(text)).split())
    if _NUMBER.fullmatch(text):
        return text if "." in (shortest := _loosely(text)) else shortest  # 3.1 may not be 3.10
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

    def counts(self) -> Counter[str]:
        return Counter(dict(zip(self.texts, np.bincount(self.which).tolist(), strict=True)))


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
            if sum(bool(_PADDED.fullmatch(text)) for text in group) > 1:
                del spellings[shared]
                for text, count in group.items():
                    spellings[text if _PADDED.fullmatch(text) else shared][text] = count
        keys = sorted(spellings, key=lambda k: (float(k) if _NUMBER.fullmatch(k) else math.inf, k))
        return cls(keys, [spellings[k].most_common(1)[0][0] for k in keys])

    @property
    def are_numbers(self) -> bool:
        """Not codes, such as 007 or 3.10, that only look like numbers."""
        is_coded = any(re.match(r"[-+]?0\d", name) for name in self.names)
        return (
            all(map(_NUMBER.fullmatch, self.keys))
            and not is_coded
            and len(self._codes[1]) == len(self.keys)
        )

    @cached_property
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        """By key, and by loose key where only one category has it."""
        folded = Counter(_loosely(k) for k in self.keys)
        exact = {k: code for code, k in enumerate(self.keys)}
        return exact, {_loosely(k): code for k, code in exact.items() if folded[_loosely(k)] == 1}

    def code(self, text: str) -> int:
        exact, loose = self._codes
        if _PADDED.fullmatch(padded := _tidied(text)) and padded in exact:
            return exact[padded]
        return exact.get(found := key(text), loose.get(_loosely(found), UNSEEN))

    def codes(self, coded: Coded) -> Array:
        return np.array(list(map(self.code, coded.texts)), np.int32)[coded.which]

    def remarks(self, counts: Counter[str]) -> list[str]:
        """What was merged, and what was kept apart although it is nearly the same."""
        names = ((_tidied(text), self.names[self.code(text)]) for text in sorted(counts))
        merged = [f"{text!r} read as {name!r}" for text, name in names if text != name]
        alike = [
            n
            for k, n in zip(self.keys, self.names, strict=True)
            if _loosely(k) not in self._codes[1]
        ]
        return merged + [f"{', '.join(map(repr, alike))} kept apart"] * bool(alike)
