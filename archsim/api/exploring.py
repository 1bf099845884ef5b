"""Questions that take several runs: which resource to double, and which machine to choose."""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from archsim.api.loading import Request, check_names, load_plan
from archsim.api.watching import Watch
from archsim.config.loader import load_machine
from archsim.config.machine import Machine, dotted, doubled_settings
from archsim.errors import InputError, UnavailableError, UnknownNameError, suggestion
from archsim.reports.records import Row

if TYPE_CHECKING:
    from archsim.workloads.importers.pytorch.program import Program

SCALARS = (
    "cycles", "seconds", "device_seconds", "tokens_per_second", "requests_in_flight", "energy_joules", "area_mm2",
    "bound", "instructions", "programs", "macs", "dram_read_bytes", "dram_write_bytes", "dram_busy", "dispatch_stall",
    "verified",
)  # fmt: skip
OUT_OF_MEMORY = "It needs more memory than there is."
_COMPUTER_FAILURES = (MemoryError, OSError, UnavailableError)
_PAUSES_SECONDS = (0, 0.05, 0.25)
"""Before each try."""


def attempt(machine: Machine, overrides: Mapping[str, object], request: Request, watch: Watch) -> Row:
    """The status, the reason for any other than ok, and the scalar figures, with `notes`.

    A failure of this computer says nothing of the design, so it is tried again, and if it lasts the row is `crashed`.
    """
    for pause in _PAUSES_SECONDS:
        time.sleep(pause)
        try:
            with watch.unchanged():
                return _row(machine, overrides, request)
        except _COMPUTER_FAILURES as error:
            reason = OUT_OF_MEMORY if isinstance(error, MemoryError) else str(error)
    return failed("crashed", reason)


def _row(machine: Machine, overrides: Mapping[str, object], request: Request) -> Row:
    try:
        plan = load_plan(load_machine(machine, overrides), request, needs_values=False)
        result = plan.run().to_dict()
    except UnavailableError:
        raise
    except InputError as error:
        if isinstance(error.__context__, MemoryError):  # a reader took it for a damaged file
            raise MemoryError from None
        return failed("infeasible", str(error))
    notes = [*result["notes"], *(f"an estimate: it rests on {each}" for each in result["estimate_rests_on"])]
    figures = {key: result[key] for key in (*SCALARS, "precision")}
    runs_at_once = plan._timeline.tokens.runs if plan._timeline.tokens else 1  # a pipeline holds several
    has_power = result["energy_joules"] and result["seconds"]
    figures["watts"] = runs_at_once * result["energy_joules"] / result["seconds"] if has_power else None
    return {"status": result["status"], "reason": " ".join(result["errors"][:1]), **figures, "notes": notes}


def failed(status: str, reason: str) -> Row:
    one_line = " ".join(reason.split()).removeprefix("--")
    return {"status": status, "reason": one_line, **dict.fromkeys((*SCALARS, "precision", "watts")), "notes": []}


def check_keys(machine: Machine, keys: Iterable[str], flag: str) -> None:
    known = dotted(machine.model_dump())
    unset_blocks = tuple(f"{key}." for key, value in known.items() if value is None)
    for key in keys:
        if key not in known and not key.startswith(unset_blocks):
            raise UnknownNameError(f"{flag} {key}: {machine.name} has no such key. {suggestion(key, known)}")


def doubled(machine: Machine, request: Request, base: Row, watch: Watch) -> list[Row]:
    """A row for each main resource, the largest gain first. `base` is the result on the machine as it is."""
    if not base["seconds"]:
        return []
    rows = []
    for done, resource in enumerate(machine.main_resources):
        if request.progress:
            request.progress(done, len(machine.main_resources))
        overrides = doubled_settings(machine, resource)
        found = attempt(machine, overrides, request._replace(progress=None), watch)
        figures = {key: found[key] for key in ("seconds", "energy_joules", "area_mm2", "status", "reason")}
        settings = " ".join(f"{key}={value}" for key, value in overrides.items())
        rows.append({"resource": resource, "speedup": _speedup(base, found), **figures, "settings": settings})
    return sorted(rows, key=lambda row: -(row["speedup"] or 0))


def _speedup(base: Row, found: Row) -> float | None:
    if not found["seconds"]:
        return None
    if base["engines"] and found["seconds"] == base["seconds"]:  # jobs without an end do more in the same time
        return max(found["dram_read_bytes"], 1) / max(base["dram_read_bytes"], 1)
    return base["seconds"] / found["seconds"]


def compared(
    workload: str | Path,
    machines: Sequence[str | Path | Machine],
    overrides: Mapping[str, object],
    params: Mapping[str, object],
    module: "Program | None" = None,
) -> list[Row]:
    """A key of the form NAME:KEY is for the machine of that name alone."""
    loaded = [load_machine(machine) for machine in machines]
    if not loaded:
        raise InputError("There is no machine to compare. Name at least one.")
    names = [machine.name.lower() for machine in loaded]
    for key in (*overrides, *params):
        if ":" in key and (name := key.partition(":")[0].lower()) not in names:
            raise InputError(f"{key}: no machine here is called {name}. {suggestion(name, names)}")
    runs = [
        (machine, _own(overrides, machine), Request(workload, _own(params, machine), module=module))
        for machine in loaded
    ]
    mistakes = [mistake for run in runs if (mistake := _mistake(*run))]
    if len(mistakes) == len(runs):
        raise mistakes[0]
    watches = [Watch.of(machine, request, changes) for machine, changes, request in runs]
    rows = []
    for (machine, changes, request), watch in zip(runs, watches, strict=True):
        row: Row = {"machine": machine.name} | attempt(machine, changes, request, watch)
        rate = 1 / row["seconds"] if row["seconds"] and not row["tokens_per_second"] else None
        setup = {"precision": row.pop("precision"), "devices": _devices(machine, changes)}
        rows.append(row | {"runs_per_second": rate, "notes": "; ".join(row["notes"])} | setup)
    return rows


def _devices(machine: Machine, overrides: Mapping[str, object]) -> int | None:
    """A machine without the key `devices` is one device."""
    try:
        return int(load_machine(machine, overrides).model_dump().get("devices", 1))
    except InputError:
        return None


def _own(settings: Mapping[str, object], machine: Machine) -> dict[str, object]:
    own = {}
    for marked_key, value in settings.items():
        owner, _, key = marked_key.strip().lower().rpartition(":")
        if owner in ("", machine.name.lower()):
            own[key] = value
    return own


def _mistake(machine: Machine, overrides: Mapping[str, object], request: Request) -> InputError | None:
    try:
        check_keys(machine, overrides, "--set")
        check_names(machine, request)
    except UnknownNameError as error:
        return error
    except InputError:
        pass
    return None
