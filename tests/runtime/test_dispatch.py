"""A compiled function runs the code for its arguments' own types, on every Numba."""

from typing import NamedTuple

import numpy as np

from dualfit.runtime.jit import jit


class Record(NamedTuple):
    values: np.ndarray
    a_name_long_enough_to_overflow_a_short_fingerprint: int


@jit
def first(record, offset=0):
    return record.values[0] + offset


def test_records_that_differ_only_in_their_first_field_are_told_apart():
    for dtype in [np.float64, np.float32, np.int64] * 5000:  # the fault depends on stale memory
        assert first(Record(np.full(2, 3, dtype), 0)) == 3


def test_defaults_and_keywords_work():
    record = Record(np.ones(2), 0)
    assert [first(record), first(record, 2), first(record, offset=3)] == [1, 3, 4]
