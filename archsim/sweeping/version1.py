"""A machine's settings as version 1 of the sweep format digested them, so that its files still resume.

The built-in machines have gained keys since, and some of their figures were corrected. version1.json holds each as it
was: the settings that were `digested`, and the keys that were `left_out` for being at their defaults.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from archsim.config.loader import load_machine
from archsim.config.machine import Machine

_REVISED = ("energy.", "dram.lpddr", "notes.", "not_modelled.")
"""Where a built-in's values have changed. Any other change of value makes another machine."""


def forms_of(machine: Machine) -> Iterator[Mapping[str, object]]:
    """What it may have been, whether or not it derives from a built-in."""
    settings = _digested(machine)
    yield settings
    then = json.loads(Path(__file__).with_suffix(".json").read_text()).get(machine.kind)
    if then:
        builtin = _digested(load_machine(machine.kind))
        yield _undone(settings, builtin, then["digested"], then["left_out"])


def _digested(machine: Machine) -> dict[str, Any]:
    return machine.model_dump(mode="json", exclude_defaults=True)


def _undone(
    block: dict[str, Any], now: dict[str, Any], then: dict[str, Any], left_out: list[str], prefix: str = ""
) -> dict[str, Any]:
    """The block, with what it takes from the built-in as that was then. A missing key reads as None."""
    undone = {}
    for key in block.keys() | then.keys():
        value, builtin_now, builtin_then = block.get(key), now.get(key), then.get(key)
        is_new = key not in then and prefix + key not in left_out
        is_revised = is_new or key not in now or f"{prefix}{key}.".startswith(_REVISED)
        if isinstance(value, dict) and isinstance(builtin_now, dict) and isinstance(builtin_then, dict):
            value = _undone(value, builtin_now, builtin_then, left_out, f"{prefix}{key}.")
        elif value == builtin_now and is_revised:
            value = builtin_then
        if value is not None:
            undone[key] = value
    return undone
