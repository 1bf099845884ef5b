"""Questions that take several runs: which resource to double, and which machine to choose."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from archsim.api.loading import Request, check_names, load_plan
from archsim.config.loader import load_machine
from archsim.config.machine import Machine
from archsim.errors import InputError, UnknownNameError, suggestion

Row = dict[str, Any]
SCALARS = (
    "cycles", "seconds", "device_seconds", "tokens_per_second", "requests_in_flight", "energy_joules", "area_mm2",
    "bound", "instructions", "programs", "macs", "dram_read_bytes", "dram_write_bytes", "dram_busy", "dispatch_stall",
    "verified",
)  # fmt: skip


def attempt(machine: Machine, overrides: Mapping[str, Any], request: Request) -> Row:
    """The status, the reason for any other than ok, and the scalar figures, with `notes`."""
    try:
        result = load_plan(load_machine(machine, overrides), request, needs_values=False).run().to_dict()
    except (InputError, MemoryError) as error:
        reason = " ".join(str(error).split()).removeprefix("--") or "It needs more memory than there is."
        return {"status": "infeasible", "reason": reason, **dict.fromkeys(SCALARS), "notes": []}
    notes = [*result["notes"], *(f"an estimate: it rests on {each}" for each in result["estimate_rests_on"])]
    figures = {key: result[key] for key in SCALARS}
    return {"status": result["status"], "reason": " ".join(result["errors"][:1]), **figures, "notes": notes}


def doubled(machine: Machine, request: Request, base: Mapping[str, Any]) -> list[Row]:
    """A row for each main resource, the largest gain first. `base` is the result on the machine as it is."""
    rows, resources = [], machine.main_resources if base["seconds"] else {}
    for done, (resource, keys) in enumerate(resources.items()):
        if request.progress:
            request.progress(done, len(resources))
        overrides = {key.lstrip("/"): _twice(machine.setting(key.lstrip("/")), key.startswith("/")) for key in keys}
        found = attempt(machine, overrides, request._replace(progress=None))
        row = {"resource": resource, "speedup": base["seconds"] / found["seconds"] if found["seconds"] else None}
        if base["engines"] and found["seconds"] == base["seconds"]:  # jobs without an end do more in the same time
            row["speedup"] = max(found["dram_read_bytes"], 1) / max(base["dram_read_bytes"], 1)
        figures = {key: found[key] for key in ("seconds", "energy_joules", "area_mm2", "status", "reason")}
        rows.append(row | figures | {"settings": " ".join(f"{key}={value}" for key, value in overrides.items())})
    return sorted(rows, key=lambda row: -(row["speedup"] or 0))


def _twice(value: Any, halves: bool) -> Any:
    if value is None or not halves:
        return value and 2 * value
    return -(-value // 2) if isinstance(value, int) else value / 2


def compared(
    workload: str | Path,
    machines: Sequence[str | Path | Machine],
    overrides: Mapping[str, Any],
    params: Mapping[str, Any],
) -> list[Row]:
    """A key of the form NAME:KEY is for the machine of that name alone."""
    loaded = [load_machine(machine) for machine in machines]
    names = [machine.name.lower() for machine in loaded]
    if not loaded:
        raise InputError("There is no machine to compare. Name at least one.")
    for key in (*overrides, *params):
        if ":" in key and (name := key.partition(":")[0].lower()) not in names:
            raise InputError(f"{key}: no machine here is called {name}. {suggestion(name, names)}")

    def own(settings: Mapping[str, Any], name: str) -> dict[str, Any]:
        parts = ((*key.lower().rpartition(":"), value) for key, value in settings.items())
        return {key: value for owner, _, key, value in parts if owner in ("", name)}

    requests = [Request(workload, own(params, name)) for name in names]
    mistakes = [mistake for each in zip(loaded, requests, strict=True) if (mistake := _mistake(*each))]
    if len(mistakes) == len(loaded):
        raise mistakes[0]
    rows = []
    for machine, name, request in zip(loaded, names, requests, strict=True):
        row: Row = {"machine": machine.name} | attempt(machine, own(overrides, name), request)
        rate = 1 / row["seconds"] if row["seconds"] and not row["tokens_per_second"] else None
        rows.append(row | {"runs_per_second": rate, "notes": "; ".join(row["notes"])})
    return rows


def _mistake(machine: Machine, request: Request) -> InputError | None:
    try:
        check_names(machine, request)
    except UnknownNameError as error:
        return error
    except InputError:
        pass
    return None
