"""Results as files. A saved one holds every table, but not the timeline that they came from."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from archsim._files import read_json
from archsim.config.validation import validated
from archsim.errors import InputError

FORMAT_VERSION = 1
FILE_NAME = "result.json"

Status = Literal["ok", "deadlock", "race", "fault", "mismatch"]


class _Tables(BaseModel):
    model_config = ConfigDict(defer_build=True)

    unit_states: dict[str, dict[str, int]] | None = None
    headlines: list[tuple[str, str]] = []
    bus: dict[str, list[int | float]] = {}
    occupancy: dict[str, list[int | float]] = {}


class _Document(BaseModel):
    model_config = ConfigDict(extra="ignore", defer_build=True)

    version: Literal[1]
    status: Status
    cycles: int | None
    seconds: float | None
    units: dict[str, dict[str, int]]
    layers: list[dict[str, Any]]
    critical_path: list[dict[str, Any]]
    verified: bool | None
    errors: tuple[str, ...]
    warnings: tuple[str, ...]
    machine_settings: dict[str, Any]
    tables: _Tables = Field(default_factory=_Tables)


class Saved(NamedTuple):
    """Stands in for Measured."""

    figures: dict[str, Any]
    unit_states: dict[str, dict[str, int]]
    headlines: tuple[tuple[str, str], ...]
    bus: dict[str, list]
    occupancy: dict[str, list]

    @property
    def totals(self) -> dict[str, Any]:
        return self.figures


def read_saved(path: Path) -> Saved:
    """What `--json` printed will do too; it lacks only the tables over time."""
    data = read_json(path)
    if not isinstance(data, dict) or "machine_settings" not in data:
        raise InputError(f"{path}: this is not a saved result. Give a {FILE_NAME} that --report wrote.")
    if isinstance(data.get("version"), int) and data["version"] > FORMAT_VERSION:
        raise InputError(f"{path}: version {data['version']} needs a newer archsim. Upgrade it.")
    document = validated(_Document, data, str(path))
    data.pop("tables", None)
    tables = document.tables
    return Saved(data, tables.unit_states or document.units, tuple(tables.headlines), tables.bus, tables.occupancy)
