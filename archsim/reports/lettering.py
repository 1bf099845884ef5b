"""Users' names in plots, in any script: drawn with an installed font that has the letters, or else in Latin ones."""

from collections.abc import Container
from functools import cache

from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from archsim.reports.text import printable

_USUAL_FAMILY, _USUAL_WEIGHT = "DejaVu Sans", 400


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
    return next((family for family, file in _font_files().items() if ord(letter) in _letters_of(file)), None)


@cache
def _font_files() -> dict[str, str]:
    """By family, the usual one first and then those nearest the usual weight."""

    def rank(entry: font_manager.FontEntry) -> tuple[bool, int, str]:
        weight = int(font_manager.weight_dict.get(str(entry.weight), entry.weight))
        return entry.name != _USUAL_FAMILY, abs(weight - _USUAL_WEIGHT), entry.name

    files: dict[str, str] = {}
    for entry in sorted(font_manager.fontManager.ttflist, key=rank):
        is_all_boxes = "LastResort" in entry.name.replace(" ", "")
        if entry.style == "normal" and not is_all_boxes:
            files.setdefault(entry.name, entry.fname)
    return files


@cache
def _letters_of(file: str) -> Container[int]:
    try:
        return FT2Font(file).get_charmap()
    except (OSError, RuntimeError):  # removed since matplotlib listed it, or not scalable
        return ()
