"""Users' names in plots, in any script: drawn with an installed font that has the letters, or else in Latin ones."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from archsim.reports.text import printable

_USUAL_FAMILY = "DejaVu Sans"


def legible(text: str) -> str:
    return "".join(letter if _family_with(letter) else anyascii(letter) or "?" for letter in printable(text))


def choose_fonts(figure: Figure) -> None:
    """Gives each text the further families that its letters need."""
    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            needed = sorted(set(filter(None, map(_family_with, text.get_text()))))
            text.set_fontfamily([*text.get_fontfamily(), *needed])


@cache
def _family_with(letter: str) -> str | None:
    if letter.isascii():
        return _USUAL_FAMILY
    return next((family for family, font in _fonts() if font.get_char_index(ord(letter))), None)


def _fonts() -> Iterator[tuple[str, FT2Font]]:
    """Last Resort has every letter, but only as a box."""
    plain = (entry for entry in font_manager.fontManager.ttflist if entry.style == "normal")
    families = {entry.name for entry in plain if not entry.name.replace(" ", "").lstrip(".").startswith("LastResort")}
    for family in (_USUAL_FAMILY, *sorted(families)):
        if font := _font_of(family):
            yield family, font


@cache
def _font_of(family: str) -> FT2Font | None:
    with suppress(OSError, RuntimeError, ValueError):  # removed since matplotlib listed it, or not scalable
        return FT2Font(font_manager.findfont(font_manager.FontProperties(family=[family]), fallback_to_default=False))
    return None
