"""Text for messages: users' own words made safe to show, and plurals."""

import re

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the control characters, which a terminal would obey."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def plural(noun: str, count: int) -> str:
    """Return the form of a regular noun that goes with this count."""
    return noun if count == 1 else f"{noun}s"
