"""Tell apart the columns whose values seldom repeat: free text, identifiers and rare categories."""

import re

import numpy as np

from dualfit.runtime.arrays import Array
from dualfit.tabular.codes import FEW_VALUES
from dualfit.tabular.text import SYLLABLES, UNSPACED_LETTERS

FEW_REPEATS = 10  # rows to a value: with more, even a customer is a category that can be learned
PHRASE_WORDS = 3  # in a cell, on average: codes, e-mail addresses and most names have fewer
SENTENCE_WORDS = 6  # as PHRASE_WORDS: even full names and street addresses have fewer
HINTED_WORDS = 1.5  # as PHRASE_WORDS, in a column with a name such as "comment"
MANY_CATEGORIES = 100  # fewer cost little, however rare some are
MOST_RARE_CATEGORIES = 1000  # fewer are cheap enough to keep, even if they are identifiers

# About a word's worth of a script with no spaces, or else all up to a space, if it has a letter.
_WORD = re.compile(rf"[{SYLLABLES}]{{1,2}}|[{UNSPACED_LETTERS}]{{1,5}}|[^\W\d_][!-~\u00c0-\u0dff]*")
_NAME_OF_TEXT = re.compile(
    r"text|comment|review|message|descr|title|subject|headline|summary|note|remark|feedback|query"
    r"|评论|评价|内容|文本|标题|描述|备注|本文|コメント",
    re.IGNORECASE,
)
_INDIVIDUAL = (
    "(cust(omer)?|client|user|member|patient|person|passenger|employee|student|visitor|account"
    "|order|invoice|ticket|transaction|session|booking|客户|用户|顧客|订单|注文)"
)
_NAME_OF_KEY = re.compile(
    rf"(?i)(.*[\W_])?{_INDIVIDUAL}[\W_]*(id|no\.?|nr\.?|num(ber)?|key|code|ref|#|编?号|番号)|u{{0,2}}id"
)
_NAME_OF_INDIVIDUAL = re.compile(
    rf"(?i)({_INDIVIDUAL}|full|first|last|sur)?[\W_]*(name)?|.*(e-?mail|phone)|姓名|氏名|ชื่อ"
)
_NAME_OF_CATEGORY = re.compile(
    r"zip|post.?code|postal|plz|fips|city|town|county|district|model|brand|product|sku|邮编|型号",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"(?i)[^\s@]+@[^\s@]+\.\w+|(\w+://|www\.)\S+|[\da-f-]{24,}")  # or a hash


def is_free_text(name: str, sample: list[str], distinct: int, rows: int) -> bool:
    """Tell from a `sample` of a column's many distinct values whether they are made of words."""
    words = [word for text in sample for word in _WORD.findall(text)]
    length = len(words) / len(sample)
    if length >= SENTENCE_WORDS:
        return True
    if rows >= FEW_REPEATS * distinct or _NAME_OF_INDIVIDUAL.fullmatch(name):
        return False
    if _NAME_OF_TEXT.search(name):
        return length >= HINTED_WORDS
    are_proper_names = sum(word[0].isupper() for word in words) > 2 / 3 * len(words)
    return length >= PHRASE_WORDS and not are_proper_names


def are_repeated_keys(name: str, distinct: int, rows: int) -> bool:
    """Tell whether the column has a name such as customer_id, and few rows to each value."""
    return _seldom_repeat(distinct, rows) and bool(_NAME_OF_KEY.fullmatch(name))


def are_individuals(name: str, sample: list[str], distinct: int, rows: int) -> bool:
    """Tell whether text stands for people, orders or the like, each of which has few rows."""
    are_addresses = sum(1 for text in sample if _ADDRESS.fullmatch(text)) > len(sample) / 2
    is_named = _NAME_OF_KEY.fullmatch(name) or _NAME_OF_INDIVIDUAL.fullmatch(name)
    return _seldom_repeat(distinct, rows) and bool(are_addresses or is_named)


def _seldom_repeat(distinct: int, rows: int) -> bool:
    return distinct > FEW_VALUES and rows < FEW_REPEATS * distinct


def fewest_rows(name: str, counts: Array) -> int:
    """Return how many rows a category needs for a column of its own, given the rows of each."""
    if len(counts) <= MANY_CATEGORIES:
        return 1
    # Real categories have a long tail, but most rows are in common ones. Identifiers are all tail.
    is_mostly_tail = counts[counts < FEW_REPEATS].sum() > counts.sum() / 2
    are_too_many = np.count_nonzero(counts >= 2) >= MOST_RARE_CATEGORIES
    is_like_identifier = is_mostly_tail and are_too_many and not _NAME_OF_CATEGORY.search(name)
    return FEW_REPEATS if is_like_identifier else 2
