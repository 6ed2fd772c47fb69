"""The ways to write a date, and the moment that each stands for."""

import re
from datetime import UTC, datetime, timedelta

from dualfit.tabular.durations import hour_of_day
from dualfit.tabular.units import unguarded

#: The parts of a date by their names in the forms below. `first` and `other` are a day and a month
#: in an order that the text does not show.
Fields = dict[str, str]

FIRST_SHORT_YEAR = 1969  # as in POSIX
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_NEAR_YEAR = r"(?P<year>(1[89]|2[01])\d\d)"  # where a code might look the same
_MONTH = r"(?P<month>0?[1-9]|1[0-2])"
_DAY = r"(?P<day>\d\d?)(st|nd|rd|th)?"
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_ZONE = r"\s*(Z|UTC|GMT|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
_TIME = (
    r"(,?[T ]\s*(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d([.,]\d+)?))?\s*(?P<half>[ap]m)?"
    rf"{_ZONE})?"
)
_DAYS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    r"(?P<first>\d\d?)(/|-(?=\d\d?-\d{4}))(?P<other>\d\d?)[-/]" + _YEAR,
    rf"{_DAY}[-/ ]?{_NAME},?[-/ ]?{_YEAR}",
    rf"{_NAME}[- ]{_DAY},?[- ](?P<year>\d{{4}})",
    rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}",
)
_PERIODS = (
    rf"{_NEAR_YEAR}([-/_年]|-?M){_MONTH}月?",
    rf"{_MONTH}[-/]{_NEAR_YEAR}",
    rf"(?P<month>0[1-9]|1[0-2])\.{_NEAR_YEAR}",
    rf"{_NAME},?[-/ ]?{_NEAR_YEAR}",
    rf"{_NAME}([-/ ]| ?['’])(?P<year>\d\d)",
    rf"{_NEAR_YEAR}[-/ ]?{_NAME}",
    rf"{_NEAR_YEAR}[-/ ]?Q(?P<quarter>[1-4])",
    rf"Q(?P<quarter>[1-4])[-/ ]?{_NEAR_YEAR}",
    rf"{_NEAR_YEAR}-?W(?P<week>\d\d)",
)
_COMPACT = (
    rf"{_NEAR_YEAR}(?P<month>0[1-9]|1[0-2])((?P<day>0[1-9]|[12]\d|3[01])"
    rf"([T _]?(?P<hour>[01]\d|2[0-3])(:?(?P<minute>[0-5]\d)(:?(?P<second>[0-5]\d))?)?{_ZONE})?)?"
    r"(\.0)?"  # pandas writes whole numbers so, if their column has gaps
)
_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (*(_WEEKDAY + day + _TIME for day in _DAYS), *_PERIODS, _COMPACT)
]


def fields(text: str) -> Fields:
    """Split a date into its fields. The result is empty if the text has no known form."""
    text = unguarded(text)
    for form in _FORMS:
        if match := form.fullmatch(text):
            return {name: value for name, value in match.groupdict().items() if value}
    return {}


def microseconds(found: Fields, day_first: bool | None) -> int:
    """Count from the start of 1970. A period, such as a month, stands for its first day."""
    hour = hour_of_day(int(found.get("hour", 0)), found.get("half"))
    moment = _day(found, day_first).replace(hour=hour, minute=int(found.get("minute", 0)))
    seconds = timedelta(seconds=float(found.get("second", "0").replace(",", ".")))
    zone = timedelta(hours=int(found.get("zone_hour", 0)), minutes=int(found.get("zone_minute", 0)))
    offset = -zone if found.get("sign") == "-" else zone
    return (moment - _EPOCH + seconds - offset) // timedelta(microseconds=1)


def month_number(name: str) -> int:
    """Turn a `name` field, such as "Feb", into a number from 1 to 12."""
    return _MONTHS.index(name.lower()) + 1


def _day(found: Fields, day_first: bool | None) -> datetime:
    year = int(found["year"])
    if len(found["year"]) == 2:
        year = FIRST_SHORT_YEAR + (year - FIRST_SHORT_YEAR) % 100
    if "week" in found:
        return datetime.fromisocalendar(year, int(found["week"]), 1).replace(tzinfo=UTC)
    day = int(found.get("day", 1))
    if "first" in found:
        day = int(found["first" if day_first else "other"])
        month = int(found["other" if day_first else "first"])
    elif "quarter" in found:
        month = 3 * int(found["quarter"]) - 2
    elif "name" in found:
        month = month_number(found["name"])
    else:
        month = int(found["month"])
    return datetime(year, month, day, tzinfo=UTC)
