"""Free text as TF-IDF features. Terms are counted once, and each fit weighs them by its own rows.

A token is a word, a symbol, or one character of a script that has no spaces. A term is a token or
a pair of neighbours. Saved models hold terms, so a change here needs a migration of the model file.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from dualfit.runtime import memory
from dualfit.runtime.arrays import Array, SparseMatrix
from dualfit.tabular.table import Cells, as_numpy

MOST_TERMS = 50_000  # of one column: rarer ones add little, and the model's file stays small
FEWEST_ROWS = 2  # a term of one row teaches nothing about other rows, and may be private
COUNTING_BYTES = 30  # for each byte of text, while its terms are Python's strings
SYLLABLES = "\u3005\u3040-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"  # of CJK
UNSPACED_LETTERS = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese, Khmer
_UNSPACED = SYLLABLES + UNSPACED_LETTERS
_VOWELS_BEFORE = "\u0e40-\u0e44\u0ec0-\u0ec4"  # of Thai and Lao, which join their consonant
_VOWELS_AFTER = "\u0e30\u0e32\u0eb0\u0eb2"
_SYMBOLS = "!?%$¢-¥\u20a0-\u20c0\u2600-\u27bf\U0001f300-\U0001faff"  # with currencies and emoji
_LONG_NUMBER = re.compile(r"\d{5,}")  # of a telephone or an order, say: only its length recurs
_ADDED_SPACE = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")


@cache
def _token_pattern() -> str:
    # Python's \w lacks the combining marks, in which Hindi and Thai write their vowels.
    marks = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
    character = f"[{_VOWELS_BEFORE}]?[{_UNSPACED}][{marks}{_VOWELS_AFTER}]*"
    letters = rf"[^\W_{_UNSPACED}]+"
    return f"{character}|{letters}(?:[{marks}]+(?:{letters})?)*|[{_SYMBOLS}]"


def _normalised(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).casefold()
    return _LONG_NUMBER.sub(lambda number: "0" * len(number[0]), text)


class Counts(NamedTuple):
    terms: Cells  # in alphabetical order
    matrix: SparseMatrix  # how often each row has each term


@dataclass(frozen=True)
class Documents:
    """The cells of a column of free text. A missing one is empty."""

    cells: Cells

    @cached_property
    def counts(self) -> Counts:
        size = COUNTING_BYTES * self.cells.nbytes
        memory.require(size, "Counting the words", "Use fewer rows, or --ignore the text.")
        counter = CountVectorizer(
            preprocessor=_normalised,
            token_pattern=_token_pattern(),
            ngram_range=(1, 2),
            dtype=np.float64,
        )
        texts = self.cells.to_pylist()
        if not any(map(counter.build_analyzer(), texts)):  # which scikit-learn refuses
            return Counts(pa.array([], pa.large_string()), sparse.csr_array((len(texts), 0)))
        matrix = sparse.csr_array(counter.fit_transform(texts))
        return Counts(pa.array(counter.get_feature_names_out(), pa.large_string()), matrix)


@dataclass(frozen=True)
class Vocabulary:
    """The terms that a fit has chosen, with their inverse document frequencies."""

    terms: list[str]
    idf: Array
    length: float  # of each row that has any of the terms

    @classmethod
    def learn(cls, documents: Documents, rows: Array, length: float) -> "Vocabulary":
        """Choose the terms that most of these rows have. Other rows have no say, even in a tie."""
        terms, matrix = documents.counts
        matrix = matrix[rows]
        frequency = np.bincount(matrix.indices, minlength=len(terms))
        recurring = np.flatnonzero(frequency >= FEWEST_ROWS)
        if not len(recurring):
            return cls([], np.empty(0), length)
        commonest = np.argsort(-frequency[recurring], kind="stable")[:MOST_TERMS]
        chosen = np.sort(recurring[commonest])
        idf = TfidfTransformer().fit(matrix[:, chosen]).idf_
        return cls(terms.take(chosen).to_pylist(), idf, length)

    @property
    def names(self) -> list[str]:
        """Return the terms as their scripts write them."""
        return [_ADDED_SPACE.sub("", term) for term in self.terms]

    def encode(self, documents: Documents, rows: Array) -> SparseMatrix:
        terms, matrix = documents.counts
        if not (self.terms and len(rows)):
            return sparse.csr_array((len(rows), len(self.terms)))
        places = pc.index_in(terms, pa.array(self.terms, terms.type))
        known = np.flatnonzero(as_numpy(places.is_valid()))
        selection = sparse.csr_array(
            (np.ones(len(known)), (known, as_numpy(places.drop_null()))),
            (len(terms), len(self.terms)),
        )
        weights = TfidfTransformer(sublinear_tf=True)
        weights.idf_ = self.idf
        counts = (matrix[rows] @ selection).sorted_indices()
        return self.length * sparse.csr_array(weights.transform(counts, copy=False))
