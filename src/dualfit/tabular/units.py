"""What may stand around a number: a currency, a percent sign, brackets for a minus, or quotes."""

import re
from typing import NamedTuple

LONGEST = 64  # characters of a number with its unit: longer text is not worth matching

_SYMBOLS = "$¢£¤¥֏؋৳฿៛\u20a0-\u20c0"  # Unicode's block of currency signs ends the list
_CURRENCY = (
    f"[A-Z]{{0,3}}[{_SYMBOLS}]|[元円원]|zł|Kč|(?:kr|Fr|Ft|Rs|Rp|lei|руб|грн)\\.?|[Ee]uros?"
    "|USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR"
)
_SHARE = "[%‰]|(?i:per ?cent|pct)"
_UNIT = f"{_CURRENCY}|{_SHARE}|(?P<code>[A-Z]{{3}})"
_WHOLE_UNIT = re.compile(rf"(?P<unit>{_UNIT})(?![^\W\d])")
# The point in Rs.50 ends the unit.
_DIGITS = r"(?:(?<![^\W\d])[.,])?[0-9](?:[0-9.,'’\s]*[0-9])?\.?(?:[eE][-+]?[0-9]+)?"
_AMOUNT = re.compile(rf"(?P<before>[^0-9]*?)(?P<digits>{_DIGITS})(?P<after>[^0-9]*)")
_ACCOUNTING_ZERO = re.compile(rf"(?P<before>{_CURRENCY})\s*-|-\s*(?P<after>{_CURRENCY})")
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_SAME_UNIT = {"USD": "$", "US$": "$", "EUR": "€", "euro": "€", "euros": "€", "GBP": "£"}
_SAME_UNIT |= dict.fromkeys(["percent", "per cent", "pct"], "%")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_INVISIBLE = "\u200b\u200e\u200f\u202a\u202c\ufeff"
_PLAIN_FORMS = _FULL_WIDTH | str.maketrans("−–‐‑￥￡￦٪", "----¥£₩%", _INVISIBLE)
_GUARDED = re.compile(r"""=?"(.*)"|'(.*?)'?""")

#: A quick test for Arrow to run, which every amount and duration passes, but most text fails.
MAY_BE_AMOUNT = rf"^(\PL|{_CURRENCY}|{_SHARE}|[A-Z]{{3}}|(?i:days?|[ap]m|\de))*$"


class Amount(NamedTuple):
    """A number's sign and digits as they were written, and its unit, which may be empty."""

    digits: str
    unit: str


def unguarded(text: str) -> str:
    """Remove the quotes or the apostrophe that keep a spreadsheet from changing a cell."""
    match = _GUARDED.fullmatch(text)
    return (match[1] or match[2] or "").strip() if match else text


def amount(text: str) -> Amount | None:
    """Split a cell such as "($1,200.50)" or "12,5 %". The result is None for other text."""
    if len(text) > LONGEST:
        return None
    text = unguarded(text).translate(_PLAIN_FORMS)
    if zero := _ACCOUNTING_ZERO.fullmatch(text):
        return Amount("0", _usual_name(zero["before"] or zero["after"]))
    match = _AMOUNT.fullmatch(text)
    if match is None or "+" in match["after"]:  # 3+ means three or more
        return None
    around = f"{match['before']} {match['after']}"
    sign = _SIGNS.get("".join(_WHOLE_UNIT.sub("", around).split()))
    found = list(_WHOLE_UNIT.finditer(around))
    # Three capitals may as well start a product's code, so an unfamiliar currency must have cents.
    is_unfamiliar = any(unit["code"] for unit in found)
    if sign is None or (is_unfamiliar and not re.search(r"[.,]\d\d$", match["digits"])):
        return None
    names = dict.fromkeys(_usual_name(unit["unit"]) for unit in found)
    return Amount(sign + match["digits"], " ".join(names))


def _usual_name(unit: str) -> str:
    return _SAME_UNIT.get(unit) or _SAME_UNIT.get(unit.lower()) or unit.removesuffix(".")


def is_currency(unit: str) -> bool:
    """Tell whether a number means the same without this unit. A bare 0.5 may be 50% or 0.5%."""
    return all(re.fullmatch(f"{_CURRENCY}|[A-Z]{{3}}", part) for part in unit.split(" "))
