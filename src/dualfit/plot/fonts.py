"""Find installed fonts for the characters that Matplotlib's own lacks, such as Chinese ones."""

import contextlib
from functools import cache

from dualfit.runtime.extras import extra

NORMAL_WEIGHT = 400
# These claim every character, or are for formulas, whose codes may hold other shapes.
_UNFIT = ("Last Resort", "LastResort", ".", "cm", "MathJax", "STIXNonUnicode", "STIXSize")


def families(text: str) -> list[str]:
    """Return the font families in force, and after them any others that the text needs."""
    usual = tuple(extra("matplotlib", "plot").rcParams["font.family"])
    missing = frozenset(text)
    if not text.isascii():
        for family in usual:
            missing -= _drawn_by(family, missing)
        if missing:
            return [*usual, *_covering(missing)]
    return list(usual)


def _drawn_by(
    family: str, characters: frozenset[str], weight: int = NORMAL_WEIGHT
) -> frozenset[str]:
    """Return the characters that the family's font of this weight has."""
    fonts = extra("matplotlib.font_manager", "plot")
    try:
        wanted = fonts.FontProperties(family=[family], weight=weight)
        font = fonts.get_font(fonts.findfont(wanted, fallback_to_default=False))
    except (ValueError, OSError, RuntimeError):  # it was removed, or is damaged
        return frozenset()
    return frozenset(letter for letter in characters if font.get_char_index(ord(letter)))


@cache
def _installed() -> dict[str, int]:
    """Return each family with its most regular weight, those that go best with the rest first.

    Matplotlib's own list lacks the fonts that were installed since it first ran.
    """
    fonts = extra("matplotlib.font_manager", "plot")
    known = {font.fname for font in fonts.fontManager.ttflist}
    for path in sorted(set(fonts.findSystemFonts()) - known):
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # as for a font of bitmaps
            fonts.fontManager.addfont(path)
    upright = [
        (font.name, fonts.weight_dict.get(font.weight, font.weight))
        for font in fonts.fontManager.ttflist
        if font.style == "normal" and not font.name.startswith(_UNFIT)
    ]
    upright.sort(key=lambda font: (abs(font[1] - NORMAL_WEIGHT), "Sans" not in font[0], font[0]))
    weights: dict[str, int] = {}
    for name, weight in upright:
        weights.setdefault(name, weight)
    return weights


@cache
def _covering(missing: frozenset[str]) -> list[str]:
    """Choose one family that has all the characters, or else several that have some."""
    chosen = []
    left = missing
    for family, weight in _installed().items():
        drawn = _drawn_by(family, missing, weight)
        if drawn == missing:
            return [family]
        if drawn & left:
            chosen.append(family)
            left -= drawn
    return chosen
