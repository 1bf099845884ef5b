"""The page of one run, and the part of it that a notebook shows."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import yaml

from archsim import _registry
from archsim.config.diagram import Block, Cause, Diagram, Wire
from archsim.config.machine import Machine
from archsim.reports import drawings, glossary, layer_groups, review
from archsim.reports.drawings import Use
from archsim.reports.page import rendered, script
from archsim.reports.records import Row
from archsim.reports.roofline import roofline_of

_COLOURS = ("#56A5DC", "#E69F00", "#2CB58A", "#CC79A7", "#E3D530", "#E57A3A", "#9C8FD9", "#A6B94E", "#B59B7A")
"""Light enough for black text. The first six follow Okabe and Ito, whose colours suit any colour vision."""
_MOST_UNFOLDED = 12


class Extras(NamedTuple):
    """What the page has beyond the result's figures."""

    summary: str
    occupancy: Mapping[str, Sequence[float]]
    tracks: Mapping[str, str]
    gains: Sequence[Row] = ()
    """The rows of `--what-if`."""


def page(title: str, result: Row, machine: Machine, extras: Extras, pictures: Mapping[str, bytes]) -> bytes:
    layers, diagram = result["layers"], _diagram(result, machine)
    folds = {"kind": layer_groups.by_kind(layers), "block": layer_groups.by_block(layers)}
    colours = _colours(layers)
    bound = diagram.causes.get(result["bound"], Cause("", result["bound"])).block
    return rendered(
        "page",
        **vars(glossary) | vars(drawings) | extras._asdict() | script("page.js"),
        title=title,
        result=result,
        version=result["archsim_version"],
        figures=review.headline(result, machine),
        findings=review.findings(result, machine, diagram, folds["kind"], extras.gains),
        drawing=drawings.laid_out(diagram, _uses(result, machine, extras.occupancy), bound),
        shade=_shade,
        roofline=drawings.RooflinePlot(roofline_of(result, machine)),
        colours=colours,
        timeline={
            "cycles": result["cycles"],
            "layers": [(layer["name"], colours[layer["family"]]) for layer in layers],
            "tracks": list(extras.tracks.items()),
        },
        folds={name: each for name, each in folds.items() if _MOST_UNFOLDED < len(layers) > len(each.groups) > 1},
        columns=[key for key in glossary.OF_A_LAYER if any(layer.get(key) is not None for layer in layers)],
        pictures=pictures,
        settings=yaml.safe_dump(result["machine_settings"], sort_keys=False, allow_unicode=True),
    ).encode(errors="replace")


def notebook_summary(result: Row, machine: Machine) -> str:
    """It has no script, since notebooks drop them."""
    figures, findings = [], []
    if result["cycles"]:
        kinds = layer_groups.by_kind(result["layers"])
        figures = review.headline(result, machine)
        findings = review.findings(result, machine, _diagram(result, machine), kinds, gains=())
    caption = f"{result['workload']} on {result['machine']}"
    return rendered("opening", caption=caption, result=result, figures=figures, findings=findings)


def _diagram(result: Row, machine: Machine) -> Diagram:
    """A kind of machine that has none of its own is drawn as its units beside DRAM."""
    if own := _registry.target(machine.kind).diagram(machine):
        return own
    kinds = [kind for kind in review.busy_shares(result, machine) if kind != "DRAM"]
    blocks = Block("DRAM", 0, max(len(kinds) - 1, 0) / 2), *(Block(kind, 1, row) for row, kind in enumerate(kinds))
    return Diagram(blocks, tuple(Wire("DRAM", kind, True) for kind in kinds))


def _uses(result: Row, machine: Machine, occupancy: Mapping[str, Sequence[float]]) -> dict[str, Use]:
    uses = {
        kind: Use(share, f"busy {review.percent(share)}") for kind, share in review.busy_shares(result, machine).items()
    }
    uses["DRAM"] = Use(result["dmc_load"], f"{review.percent(result['dmc_load'])} of its peak")
    for memory, shares in occupancy.items():
        if not memory.endswith("_cycle"):
            uses[memory] = Use(max(shares), f"up to {max(shares):.0%} full")
    return uses


def _shade(share: float) -> str:
    return f"hsl(204, 68%, {97 - 39 * min(share, 1):.0f}%)"


def _colours(layers: Sequence[Row]) -> dict[str, str]:
    """For each family, from the one that takes longest."""
    cycles: dict[str, int] = {}
    for layer in layers:
        cycles[layer["family"]] = cycles.get(layer["family"], 0) + layer["cycles"]
    return dict(zip(sorted(cycles, key=lambda family: -cycles[family]), cycle(_COLOURS)))
