"""Reports as HTML pages that need no network. The templates escape every value."""

from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import jinja2

from archsim._registry import version
from archsim.reports.text import typeset

_FOLDER = Path(__file__).parent

Labelled = Sequence[tuple[str, str]]


class Part(NamedTuple):
    """A section of a study's page. It shows, in this order, whichever of these it has."""

    heading: str
    text: str = ""
    picture: bytes | None = None
    cells: Sequence[Sequence[str]] = ()
    """A table, with its headings first."""
    alignments: str = ""
    """A < or a > for each column."""
    facts: Labelled = ()


def study_page(title: str, headline: Labelled, findings: Sequence[str], parts: Sequence[Part]) -> bytes:
    """For a study of many runs: a sweep, a comparison or a server. It opens with its figures and its findings."""
    known = [(label, value) for label, value in headline if value]
    text = rendered("study", title=title, headline=known, findings=findings, parts=parts, version=version())
    return text.encode(errors="replace")


def script(name: str) -> dict[str, object]:
    """What the frame needs to run this file of JavaScript, and no other."""
    text = (_FOLDER / name).read_text("utf-8")
    return {"script": text, "script_digest": sha256(text.encode()).digest()}


def rendered(template: str, /, **values: object) -> str:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True, trim_blocks=True)
    environment.filters |= {"figure": _figure, "typeset": typeset, "base64": lambda data: b64encode(data).decode()}
    return environment.get_template(f"{template}.html.j2").render(values)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.3g}"
