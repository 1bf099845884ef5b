"""The commands that run a workload and show its result."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import archsim
from archsim._files import write_files
from archsim._ledger import note_input, reserve_outputs
from archsim.cli import exploring
from archsim.cli import options as shared
from archsim.cli.options import exit_if_failed, progress_bar, settings, wrote
from archsim.errors import InputError
from archsim.reports.records import Row

if TYPE_CHECKING:
    from archsim.reports.result import Result

_Mappings = Annotated[bool, Option("--mappings", help="Also print each layer's tiles, order and floor.")]


def run(
    machine: shared.MachineArg,
    workload: shared.WorkloadArg,
    sets: shared.Sets = None,
    params: shared.Params = None,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="[NAME=]FILE", help="A .npy, a raw .bin or an image.")
    ] = None,
    outputs: Annotated[list[str] | None, Option("--output", metavar="[NAME=]FILE", help="A .npy or .bin.")] = None,
    verify: Annotated[bool, Option("--verify", help="Compare the outputs with the model's reference.")] = False,
    report: Annotated[Path | None, Option(metavar="DIR", help="Write tables, plots and an HTML page here.")] = None,
    trace: Annotated[Path | None, Option(metavar="FILE.json", help="Write a timeline that Perfetto opens.")] = None,
    what_if: Annotated[bool, Option("--what-if", help="Run again with each main resource doubled.")] = False,
    mappings: _Mappings = False,
    as_json: shared.AsJson = False,
    effort: shared.Effort = 1,
    fusion: shared.Fusion = True,
    prefetch: shared.Prefetch = True,
    overlap: shared.Overlap = True,
    unroll: shared.Unroll = False,
    map_file: shared.MapFile = None,
    const_file: shared.ConstFile = None,
    function: shared.Function = None,
    max_cycles: Annotated[int | None, Option(min=1, metavar="N", help="Fail if the run takes more cycles.")] = None,
    list_tensors: Annotated[bool, Option("--list-tensors", help="List the tensors, and run nothing.")] = False,
    instructions: Annotated[
        Path | None, Option("--trace-instructions", metavar="FILE.csv", help="Write each instruction's cycles.")
    ] = None,
) -> None:
    """Compile a workload, time it, and explain the result."""
    from archsim.api import tensors
    from archsim.api.exploring import doubled
    from archsim.api.loading import Request, load_plan
    from archsim.api.watching import Watch
    from archsim.config.loader import load_machine
    from archsim.reports.instructions import tensor_table
    from archsim.reports.result import report_paths

    if report and report.is_file():
        raise InputError(f"{report}: this is a file. Give --report a folder.")
    for entry in outputs or ():
        tensors.check_output_suffix(Path(entry))
    if list_tensors and (inputs or outputs or verify or report or trace or instructions or what_if or max_cycles):
        raise InputError("--list-tensors runs nothing, so it takes no input and writes no file. Give it by itself.")
    named_outputs = [trace, instructions, *(report_paths(report) if report else ())]
    reserve_outputs([*named_outputs, *(Path(entry) for entry in outputs or () if "=" not in entry)])
    given_params = shared.workload_params(params, function)
    for entry in (*(inputs or ()), given_params.get("calibration", "")):  # these are read late, or not at all
        note_input(Path(entry))
        note_input(Path(entry.partition("=")[2]))
    switches = {"effort": effort, "fusion": fusion, "prefetch": prefetch, "overlap": overlap}
    needs_values, unroll = bool(inputs or outputs or verify), unroll or bool(instructions)
    with progress_bar("Compiling") as progress:
        request = Request(workload, given_params, switches, progress, map_file, const_file, inputs or None, unroll)
        loaded = load_machine(machine, settings(sets, "--set"))
        watch = Watch.of(loaded, request) if what_if else None
        plan = load_plan(loaded, request, needs_values or list_tensors)  # scales come from the values
    if list_tensors:
        print(json.dumps({"tensors": plan.tensors}) if as_json else tensor_table(plan.tensors))
        return
    targets = tensors.named_files(outputs or (), plan.outputs, "output")
    reserve_outputs([*named_outputs, *(path for _, path in targets)])
    with progress_bar("Running"):
        result = plan.run(inputs or None, verify=verify, values=needs_values, max_cycles=max_cycles)
    gains = []
    if watch:
        with progress_bar("Doubling each resource") as progress:
            gains = doubled(loaded, request._replace(progress=progress), result.to_dict(), watch)
    written = _write_outputs(result, targets, trace, instructions, report, gains)
    if as_json:
        print(json.dumps(result.to_dict() | ({"what_if": gains} if what_if else {})))
    else:
        print(result.summary(mappings))
        if gains:
            print(f"\n{exploring.gains(gains)}")
        if written:
            print(f"\n{wrote(written)}")
    exit_if_failed(result)


def _write_outputs(
    result: "Result",
    targets: list[tuple[str, Path]],
    trace: Path | None,
    instructions: Path | None,
    report: Path | None,
    gains: list[Row],
) -> list[Path]:
    """All at once, so that a failure leaves the earlier ones whole. Returns the places that the user named."""
    from archsim.api import tensors
    from archsim.reports.cells import csv_bytes

    files = {path: tensors.output_bytes(result.outputs[name], path) for name, path in targets if result.outputs}
    if trace:
        files[trace] = result._trace()
    if instructions:
        files[instructions] = csv_bytes(result.instructions.astype(object))
    named = list(files)
    if report:
        files |= result._report_files(report, gains)
        named.append(report)
    write_files(files)
    return named


def show(
    saved: Annotated[Path, Argument(metavar="FILE|DIR", help="What --report or --json saved.")],
    report: Annotated[Path | None, Option(metavar="DIR", help="Write its tables, plots and page again.")] = None,
    mappings: _Mappings = False,
) -> None:
    """Print a saved result."""
    result = archsim.load(saved)
    if report:
        result.report(report)
    print(result.summary(mappings))
    if report:
        print(f"\n{wrote([report])}")
