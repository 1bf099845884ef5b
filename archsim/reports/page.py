"""Reports as HTML pages that need no network. The templates escape every value."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import jinja2

from archsim._registry import version
from archsim.reports import glossary
from archsim.reports.records import Row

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


def page(title: str, result: Row, summary: str, pictures: Mapping[str, bytes]) -> str:
    script = (_FOLDER / "page.js").read_text("utf-8")
    return _template("page").render(
        vars(glossary),
        title=title,
        result=result,
        summary=summary,
        pictures=pictures,
        script=script,
        script_digest=sha256(script.encode()).digest(),
        version=result["archsim_version"],
    )


def study_page(title: str, headline: Labelled, findings: Sequence[str], parts: Sequence[Part]) -> bytes:
    """For a study of many runs: a sweep, a comparison or a server. It opens with its figures and its findings."""
    known = [(label, value) for label, value in headline if value]
    text = _template("study").render(title=title, headline=known, findings=findings, parts=parts, version=version())
    return text.encode(errors="replace")


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True, trim_blocks=True)
    environment.filters |= {"figure": _figure, "base64": lambda data: b64encode(data).decode()}
    return environment.get_template(f"{name}.html.j2")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.3g}"
