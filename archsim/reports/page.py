"""The report as one HTML page that needs no network. The template escapes every value."""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

import jinja2

from archsim.reports import glossary
from archsim.reports.records import Row

_FOLDER = Path(__file__).parent


def page(title: str, result: Row, summary: str, pictures: Mapping[str, bytes]) -> str:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True, trim_blocks=True)
    environment.filters |= {"figure": _figure, "base64": lambda data: b64encode(data).decode()}
    script = (_FOLDER / "page.js").read_text("utf-8")
    return environment.get_template("page.html.j2").render(
        vars(glossary),
        title=title,
        result=result,
        summary=summary,
        pictures=pictures,
        script=script,
        script_digest=sha256(script.encode()).digest(),
    )


def _figure(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.3g}"
