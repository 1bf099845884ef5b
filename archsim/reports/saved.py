"""Results as files. A saved one holds every table, and a thinned timeline, but not the spans that they came from."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from archsim._files import read_json
from archsim.config.validation import validated
from archsim.errors import InputError
from archsim.reports.glossary import OF_A_MAPPING
from archsim.reports.measured import LAYER_COLUMNS
from archsim.reports.records import Row

FORMAT_VERSION = 1
FILE_NAME = "result.json"
_LATER_COLUMNS = tuple(OF_A_MAPPING)
"""Of the layers, which a result from an earlier release lacks."""

Status = Literal["ok", "deadlock", "race", "fault", "mismatch", "timeout"]


class _Part(BaseModel):
    """Declares what the summary and the report read. Other keys pass through."""

    model_config = ConfigDict(extra="ignore", defer_build=True)


class _Tables(_Part):
    unit_states: dict[str, dict[str, int]] | None = None
    headlines: list[tuple[str, str]] = []
    bus: dict[str, list[int | float]] = {}
    occupancy: dict[str, list[int | float]] = {}
    tracks: dict[str, Annotated[str, Field(pattern=r"^[-0-9 ]+$")]] = {}


class _Memory(_Part):
    weights_bytes: int
    kv_bytes: int
    activation_bytes: int
    capacity_bytes: int | None


class _Document(_Part):
    version: Literal[1]
    status: Status
    machine: str
    workload: str
    precision: str | None = None
    parameters: int | None = None
    memory: _Memory | None = None
    cycles: int | None
    seconds: float | None
    device_seconds: float | None
    macs: int | None
    dram_read_bytes: int | None
    dram_write_bytes: int | None
    dram_busy: int | None
    dmc_load: float | None
    dispatch_stall: int | None
    bound: str | None
    breakdown: dict[str, float] | None
    energy_joules: float | None
    energy_by_part: dict[str, float] | None
    tokens_per_second: float | None
    ceiling_tokens_per_second: float | None
    requests_in_flight: int | None
    prefill_tokens_per_second: float | None = None
    inferences_per_second: float | None = None
    area_mm2: float | None
    technology: str | None
    instructions: int
    programs: int
    units: dict[str, dict[str, int]]
    layers: list[Row]
    critical_path: list[Row]
    host_ops: list[str]
    engines: list[Row]
    details: Row
    estimate_rests_on: list[str]
    not_modelled: list[str]
    notes: list[str]
    verified: bool | None
    errors: tuple[str, ...]
    warnings: tuple[str, ...]
    machine_settings: Row
    tables: _Tables = Field(default_factory=_Tables)


class Saved(NamedTuple):
    """Stands in for Measured."""

    figures: Row
    unit_states: dict[str, dict[str, int]]
    headlines: tuple[tuple[str, str], ...]
    bus: dict[str, list]
    occupancy: dict[str, list]
    tracks: dict[str, str]

    @property
    def totals(self) -> Row:
        return self.figures


def read_saved(path: Path) -> Saved:
    """What `--json` printed will do too; it lacks only the tables over time."""
    data = read_json(path)
    if not isinstance(data, dict) or "machine_settings" not in data:
        raise InputError(f"{path}: this is not a saved result. Give a {FILE_NAME} that --report wrote.")
    if isinstance(data.get("version"), int) and data["version"] > FORMAT_VERSION:
        raise InputError(f"{path}: version {data['version']} needs a newer archsim. Upgrade it.")
    document = validated(_Document, data, str(path))
    for row in data["layers"]:
        row |= {key: None for key in _LATER_COLUMNS if key not in row}
    for name, columns in (("layers", LAYER_COLUMNS), ("critical_path", ("resource", "layer", "cycles"))):
        for at, row in enumerate(data[name]):
            if missing := [key for key in columns if key not in row]:
                raise InputError(f"{path}: the key {name}.{at}.{missing[0]} is missing. Add it.")
    data.pop("tables", None)
    tables = document.tables
    states = tables.unit_states or document.units
    return Saved(data, states, tuple(tables.headlines), tables.bus, tables.occupancy, tables.tracks)
