"""The report as one HTML page that needs no network."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from html import escape
from typing import Any

from archsim.reports.glossary import OF_A_LAYER, OF_A_PLOT, OF_A_RUN

_HEADINGS = {
    "roofline": "Roofline",
    "utilisation": "Utilisation",
    "bus_saturation": "Bus saturation",
    "critical_path": "Critical path",
    "occupancy": "Scratchpad occupancy",
}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 75rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc }
img { max-width: min(100%, 56rem) }
pre { background: #f5f5f5; padding: 1rem; overflow-x: auto; font-size: 13px }
.scroll { overflow: auto; max-height: 36rem }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #e4e4e4; text-align: left }
th { position: sticky; top: 0; background: #eef3f7 }
td[data-value] { text-align: right }
#layers td { white-space: nowrap }
th button { all: unset; cursor: pointer; white-space: nowrap }
th button:focus-visible { outline: 2px solid #0072B2 }
th[aria-sort=descending] button::after { content: " ▼" }
th[aria-sort=ascending] button::after { content: " ▲" }
"""
_SCRIPT = """
for (const head of document.querySelectorAll("#layers th")) {
  head.addEventListener("click", () => {
    const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
    for (const other of head.parentNode.children) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const body = head.closest("table").tBodies[0];
    const compare = (a, b) => !a.textContent - !b.textContent || sign * (a.dataset.value && b.dataset.value
      ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent, "en", {numeric: true}));
    const column = head.cellIndex;
    for (const row of [...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column]))) body.append(row);
  });
}
"""


def page(title: str, result: Mapping[str, Any], summary: str, pictures: Mapping[str, bytes]) -> str:
    digest = b64encode(sha256(_SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title>\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><style>{_STYLE}</style></head>'
    )
    body = "\n".join([f"<h1>{escape(title)}</h1>", *_sections(result, summary, pictures)])
    return f"{head}\n<body>{body}\n<script>{_SCRIPT}</script></body></html>\n"


def _sections(result: Mapping[str, Any], summary: str, pictures: Mapping[str, bytes]) -> Iterator[str]:
    yield f"<h2>Summary</h2><pre>{escape(summary)}</pre>"
    for name, heading in _HEADINGS.items():
        yield f"<h2>{heading}</h2>"
        if name in pictures:
            source = f"data:image/png;base64,{b64encode(pictures[name]).decode()}"
            yield f'<p>{OF_A_PLOT[name][1]}</p><img alt="{heading}, in {OF_A_PLOT[name][0]}" src="{source}">'
        else:
            yield "<p>This machine's model has none to show for this run.</p>"
    if energy := result["energy_by_part"]:
        area = result["area_by_part"] or {}
        rows = [
            [part, joules, joules / (result["energy_joules"] or 1), area.get(part)] for part, joules in energy.items()
        ]
        yield f"<h2>Energy and area{escape(' at ' + result['technology']) if result['technology'] else ''}</h2>"
        yield _table(["part", "energy, J", "share", "area, mm²"], rows)
    buttons = [
        f'<button title="{escape(unit)}: {escape(text)}">{key}</button>' for key, (unit, text) in OF_A_LAYER.items()
    ]
    layers = _table(buttons, ([layer[key] for key in OF_A_LAYER] for layer in result["layers"]))
    yield f'<h2>Layers</h2><p>Select a heading to sort by it.</p><div class="scroll" id="layers">{layers}</div>'
    yield "<h2>Definitions</h2><h3>The run</h3>"
    totals = ([key, result[key], *meaning] for key, meaning in OF_A_RUN.items() if result[key] is not None)
    yield _table(["figure", "value", "unit", "definition"], totals)
    for heading, glossary in (("A layer", OF_A_LAYER), ("The plots", OF_A_PLOT)):
        yield f"<h3>{heading}</h3>"
        yield _table(["figure", "unit", "definition"], ([key, *meaning] for key, meaning in glossary.items()))
    yield f"<p>Made by archsim {escape(result['archsim_version'])}.</p>"


def _table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Headings are markup; cells are text or numbers."""
    body = "\n".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    head = "".join(f"<th>{each}</th>" for each in headings)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _cell(value: Any) -> str:
    if isinstance(value, int | float):
        shown = f"{value:,.0f}" if isinstance(value, int) or value >= 1000 else f"{value:.3g}"
        return f'<td data-value="{value}">{shown}</td>'
    return f"<td>{escape(str(value or ''))}</td>"
