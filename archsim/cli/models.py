"""The commands that estimate, quantise and fit."""

import json
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Annotated

from typer import Argument, Option

import archsim
from archsim.cli import options as shared
from archsim.cli.options import progress_bar, settings, wrote
from archsim.reports.text import table


def estimate(
    machine: shared.MachineArg,
    workload: shared.WorkloadArg,
    sets: shared.Sets = None,
    params: shared.Params = None,
    as_json: shared.AsJson = False,
) -> None:
    """Bound each layer's cycles without compiling, beside SCALE-Sim's cycles. For models of any size."""
    from archsim.reports.estimate import describe

    found = archsim.estimate(machine, workload, overrides=settings(sets, "--set"), params=settings(params, "--param"))
    print(json.dumps(found) if as_json else describe(found))


def quantize(
    model: Annotated[str, Argument(metavar="MODEL", help="A float model: a built-in, .onnx, .tflite or config.json.")],
    target: shared.Target,
    calibration: Annotated[str | None, Option(metavar="DIR|FILE", help="A folder of images, or an .npz.")] = None,
    observer: Annotated[str | None, Option(metavar="NAME", help="minmax (the default) or percentile.")] = None,
    function: Annotated[str, Option(metavar="NAME", help="The name of the function in a .mlir.")] = "main",
    params: shared.Params = None,
    as_json: shared.AsJson = False,
) -> None:
    """Quantise a float model to a .kgraph.json or to TOSA in a .mlir, and report the error layer by layer."""
    given = {key: value for key, value in (("calibration", calibration), ("observer", observer)) if value}
    with progress_bar("Quantising"):
        found = archsim.quantize(model, target, params=settings(params, "--param") | given, function=function)
    rows = [[row["name"][-60:], f"{row['cosine']:.4f}", f"{row['relative_error']:.1%}"] for row in found["layers"]]
    lines = table([["layer", "cosine", "error"], *rows], "<>>") if rows else []
    lines += [f"note: {note}" for note in found["notes"]]
    print(json.dumps(found) if as_json else "\n".join([*lines, wrote(found["files"])]))


def fit(
    machine: shared.MachineArg,
    measurements: Annotated[Path, Argument(metavar="FILE.csv", help="Measured workloads, or an RK3588's cases.")],
    keys: Annotated[list[str] | None, Option("--fit", metavar="KEY", help="A machine key to fit.")] = None,
    target: Annotated[Path | None, Option("-o", "--output", metavar="FILE.yaml", help="Save the machine.")] = None,
    sets: shared.Sets = None,
    as_json: shared.AsJson = False,
) -> None:
    """Compare measurements with the model, and fit the model to them."""
    with progress_bar("Fitting"):
        found = archsim.fit(machine, measurements, keys or (), overrides=settings(sets, "--set"), save_as=target)
    if as_json:
        print(json.dumps(found))
        return
    rows = [["case", "quantity", "simulated", "measured", "unit", "error", "role"]]
    errors_by_role: dict[str, list[float]] = {}
    for row in found["rows"]:
        figures = f"{row['simulated']:.4g}", f"{row['measured']:g}"
        role, shown_error = row.get("role", ""), ""
        if row["measured"]:
            error = row["simulated"] / row["measured"] - 1
            errors_by_role.setdefault(role.lower(), []).append(abs(error))
            shown_error = f"{error:+z.1%}"
        rows.append([_case(row), row["quantity"], *figures, row.get("unit", ""), shown_error, role])
    print(*table(rows, "<<>><><"), sep="\n")
    for role, errors in errors_by_role.items():
        print(f"{role or 'without a role'}: mean error {fmean(errors):.1%}, worst {max(errors):.1%}")
    for key, value in found["fitted"].items():
        print(f"fitted {key}={value:.12g}")
    if target:
        print(wrote([target]))


def _case(row: Mapping[str, object]) -> str:
    """A workload is shown with its parameters."""
    if "case" in row:
        return str(row["case"])
    shown_apart = ("workload", "params", "quantity", "measured", "simulated", "unit", "role", "note", "source")
    parameters = [f"{name}={cell}" for name, cell in row.items() if cell and name not in shown_apart]
    return " ".join(filter(None, [str(row["workload"]), str(row.get("params", "")), *parameters]))
