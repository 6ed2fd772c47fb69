"""pandas' periods, which Parquet and Arrow hold as counts from 1970, as their first moments."""

import json

import numpy as np
import pyarrow as pa

_PERIOD = "pandas.period"
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_IN = {"Y": 12, "A": 12, "Q": 3, "M": 1}
# NumPy's name for each of the rest. Before version 2.2, pandas wrote them as capitals.
_UNITS = {"min": "m", "H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}


def frequency(field: pa.Field) -> str | None:
    """Return such as "Q-DEC". The type is an extension only once pandas has registered it."""
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == _PERIOD:
        return str(field.type.freq)
    if metadata.get(b"ARROW:extension:name") == _PERIOD.encode():
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def starts(cells: pa.Array, frequency: str) -> pa.Array:
    """Convert the counts. A frequency names the month or the weekday on which its periods end."""
    counts = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
    count = counts.fill_null(0).to_numpy()
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    if unit in _MONTHS_IN:
        shift = _MONTHS.index(end or "DEC") - _MONTHS.index("DEC")
        moments = (_MONTHS_IN[unit] * count + shift).astype("datetime64[M]")
    elif unit == "W":
        first_start = np.datetime64("1969-12-29") + _WEEKDAYS.index(end or "SUN")  # of week 1
        moments = first_start + 7 * (count - 1)
    elif unit == "B":
        moments = np.busday_offset(np.datetime64("1970-01-01"), count)
    else:
        moments = count.astype(f"datetime64[{_UNITS.get(unit, unit)}]")
    is_missing = counts.is_null().to_numpy(zero_copy_only=False)
    return pa.array(moments.astype("datetime64[us]"), mask=is_missing)
