"""The one unit in which plans compare methods.

Work is counted in multiply-adds of a matrix product. Anything slower, such as reading a sparse
value, counts as the multiply-adds that fit in its time. Counts make plans repeatable, as no clock
would.
"""

from typing import NamedTuple

#: The multiply-adds of one core in a nanosecond, for turning a measured time into work.
WORK_PER_NANOSECOND = 35


class Cost(NamedTuple):
    """What a method is expected to take."""

    work: float = 0.0
    memory: float = 0.0  # bytes
    longest_call: float = 0.0  # the most work in one piece that a deadline cannot cut short
