"""Lengths of time and times of day, as numbers of seconds whatever unit they are stored in."""

import re

import numpy as np
import pyarrow as pa

from dualfit.runtime.arrays import Array
from dualfit.tabular.units import LONGEST, Amount

SECONDS = "seconds"
# 12:30 may hold hours or minutes, so it has a unit of its own and is never mixed with 1:12:30.
MINUTES = "minutes"

_DECIMAL_PLACES = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_DURATION = re.compile(
    r"((?P<days>-?[0-9]+) days?,? ?)?"
    r"((?P<sign>[-+])?(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9])"
    r"(:(?P<seconds>[0-5][0-9])([.,](?P<fraction>[0-9]+))?)?\s*(?P<half>[AaPp][Mm])?)?"
)
_LAP = re.compile(r"[-+]?(?P<minutes>[0-9]+):[0-5][0-9][.,][0-9]+")


def is_timed(kind: pa.DataType) -> bool:
    return bool(pa.types.is_duration(kind) or pa.types.is_time(kind))


def _counts(cells: pa.Array) -> pa.Array:
    return cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())


def seconds(cells: pa.Array) -> Array:
    """Convert Arrow's durations or times. A missing one becomes NaN."""
    counts = np.asarray(_counts(cells).to_numpy(zero_copy_only=False), float)
    return counts / 10.0 ** _DECIMAL_PLACES[cells.type.unit]


def as_text(cells: pa.Array) -> pa.Array:
    """Write Arrow's durations as 26:00:01.5, since its own text is a count with no unit."""
    places = _DECIMAL_PLACES[cells.type.unit]

    def written(count: int) -> str:
        whole, fraction = divmod(abs(count), 10**places)
        clock = f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"
        decimals = f".{fraction:0{places}}".rstrip("0") if fraction else ""
        return ("-" if count < 0 else "") + clock + decimals

    counts = _counts(cells).to_pylist()
    return pa.array([None if count is None else written(count) for count in counts], pa.string())


def amount(text: str) -> Amount | None:
    """Read "1:30:00", "1:23.456" or "2 days 01:30:00". The result is None for other text."""
    if not 0 < len(text) <= LONGEST:
        return None
    if lap := _LAP.fullmatch(text):  # only seconds have a fraction, so the hours are left off
        hours, minutes = divmod(int(lap["minutes"]), 60)
        text = f"{text[: lap.start('minutes')]}{hours}:{minutes:02}{text[lap.end('minutes') :]}"
    match = _DURATION.fullmatch(text)
    if match is None:
        return None
    hours = hour_of_day(int(match["hours"] or 0), match["half"])
    minutes = 60 * hours + int(match["minutes"] or 0)
    sign = -1 if match["sign"] == "-" else 1
    if not (match["days"] or match["seconds"]):
        return Amount(str(sign * minutes), MINUTES)
    fraction = match["fraction"] or ""
    clock = int(f"{60 * minutes + int(match['seconds'] or 0)}{fraction}")
    days = 86_400 * int(match["days"] or 0) * 10 ** len(fraction)
    # With an exponent in place of a decimal mark, the digits suit a file with either mark.
    return Amount(f"{days + sign * clock}e-{len(fraction)}", SECONDS)


def hour_of_day(hour: int, half: str | None) -> int:
    """Turn an hour with "am" or "pm" after it into one from 0 to 23."""
    if not half:
        return hour
    start = 12 if half.lower() == "pm" else 0
    return start + hour % 12
