"""The commands. Each reads its arguments, calls the API and prints."""

import json
import textwrap
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

import archsim
from archsim import _registry
from archsim._files import write_files
from archsim.api import plan_files, tensors
from archsim.api.exploring import doubled
from archsim.api.loading import Request, load_plan
from archsim.cli import exploring
from archsim.cli import options as shared
from archsim.cli.options import progress_bar, settings, wrote
from archsim.config.loader import builtin_machines, load_machine
from archsim.config.machine import Section
from archsim.errors import InputError
from archsim.reports.result import Result
from archsim.reports.summary import table

_PROGRAM_FAILED = 1

app = Typer(
    help="Compile a model for an ML accelerator, simulate it to the cycle, and see where the time goes.",
    epilog="Start with: archsim run configs/kea1.yaml workloads/mobilenetv2",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"archsim {archsim.__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def _finish(result: Result, as_json: bool, text: str, **more: object) -> None:
    print(json.dumps(result.to_dict() | more) if as_json else text)
    if result.status != "ok":
        raise Exit(_PROGRAM_FAILED)


@app.command(epilog="Example: archsim run kea1 mobilenetv2 --set mxu.rows=32 --verify --report out")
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
    as_json: shared.AsJson = False,
    effort: shared.Effort = 1,
    fusion: shared.Fusion = True,
    prefetch: shared.Prefetch = True,
    overlap: shared.Overlap = True,
    map_file: shared.MapFile = None,
    const_file: shared.ConstFile = None,
) -> None:
    """Compile a workload, time it, and explain the result."""
    if report and report.is_file():
        raise InputError(f"{report}: this is a file. Give --report a folder.")
    for entry in outputs or ():
        tensors.check_output_suffix(Path(entry))
    switches = {"effort": effort, "fusion": fusion, "prefetch": prefetch, "overlap": overlap}
    needs_values = bool(inputs or outputs or verify)
    with progress_bar() as progress:
        request = Request(
            workload, settings(params, "--param"), switches, progress, map_file, const_file, inputs or None
        )
        plan = load_plan(loaded := load_machine(machine, settings(sets, "--set")), request, needs_values)
    targets = tensors.named_files(outputs or (), plan.outputs, "output")
    result = plan.run(inputs or None, verify=verify, values=needs_values)
    files = {path: tensors.output_bytes(result.outputs[name], path) for name, path in targets if result.outputs}
    files |= {trace: result._trace()} if trace else {}
    written = [*files, *([report] if report else [])]
    with progress_bar("Doubling each resource") as progress:
        gains = doubled(loaded, request._replace(progress=progress), result.to_dict()) if what_if else []
    write_files(files | (result._report_files(report) if report else {}))
    blocks = [] if as_json else [result.summary(), gains and exploring.gains(gains), written and wrote(written)]
    _finish(
        result, as_json, "\n\n".join(str(each) for each in blocks if each), **({"what_if": gains} if what_if else {})
    )


app.command(epilog="Example: archsim sweep kea1 mobilenetv2 --vary mxu.rows=8,16,32 --vary batch=1,2 -o sweep.csv")(
    exploring.sweep
)
app.command(epilog="Example: archsim compare smollm2_135m kea1 xdna2 rk3588 cent --report out")(exploring.compare)


@app.command(epilog="Example: archsim show out/result.json")
def show(
    saved: Annotated[Path, Argument(metavar="FILE|DIR", help="What --report or --json saved.")],
    report: Annotated[Path | None, Option(metavar="DIR", help="Write its tables, plots and page again.")] = None,
) -> None:
    """Print a saved result."""
    result = archsim.load(saved)
    print(result.summary(), *([wrote([report])] if report and result.report(report) else []), sep="\n\n")


@app.command("compile", epilog="Example: archsim compile kea1 mobilenetv2 -o mobilenetv2.kasm")
def compile_(
    machine: shared.MachineArg,
    workload: shared.WorkloadArg,
    target: shared.Target,
    sets: shared.Sets = None,
    params: shared.Params = None,
    effort: shared.Effort = 1,
    fusion: shared.Fusion = True,
    prefetch: shared.Prefetch = True,
    overlap: shared.Overlap = True,
) -> None:
    """Compile a model to a .keaf or .kasm (kea1), a .cent or .trace (cent), or a .yaml (xdna2)."""
    loaded = load_machine(machine, settings(sets, "--set"))
    plan_files.check_suffix(target, loaded)
    switches = {"effort": effort, "fusion": fusion, "prefetch": prefetch, "overlap": overlap}
    with progress_bar() as progress:
        plan = load_plan(loaded, Request(workload, settings(params, "--param"), switches, progress), True)
    first, *rest = plan.save(target)
    if first == target:
        print(wrote([first, *rest]))
    else:
        print(f"The model takes several steps. Wrote {len(rest)} numbered files, and {first} to run them.")


@app.command(epilog="Example: archsim estimate kea1 resnet50 --set mxu.rows=128 --set mxu.cols=128")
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


@app.command(epilog="Example: archsim quantize model.onnx -o model.kgraph.json --calibration photos")
def quantize(
    model: Annotated[str, Argument(metavar="MODEL", help="A float model: a built-in, .onnx, .tflite or config.json.")],
    target: shared.Target,
    calibration: Annotated[str | None, Option(metavar="DIR|FILE", help="A folder of images, or an .npz.")] = None,
    observer: Annotated[str | None, Option(metavar="NAME", help="minmax (the default) or percentile.")] = None,
    params: shared.Params = None,
    as_json: shared.AsJson = False,
) -> None:
    """Quantise a float model to a .kgraph.json, and report the error layer by layer."""
    given = {key: value for key, value in (("calibration", calibration), ("observer", observer)) if value}
    found = archsim.quantize(model, target, params=settings(params, "--param") | given)
    rows = [[row["name"][-60:], f"{row['cosine']:.4f}", f"{row['relative_error']:.1%}"] for row in found["layers"]]
    lines = table([["layer", "cosine", "error"], *rows], "<>>") + [f"note: {note}" for note in found["notes"]]
    print(json.dumps(found) if as_json else "\n".join([*lines, wrote(found["files"])]))


@app.command(epilog="Example: archsim fit rk3588 mine.csv --fit dram.latency_growth -o board.yaml")
def fit(
    machine: shared.MachineArg,
    measurements: Annotated[Path, Argument(metavar="FILE.csv", help="With the columns case, quantity and measured.")],
    keys: Annotated[list[str] | None, Option("--fit", metavar="KEY", help="A machine key to fit.")] = None,
    target: Annotated[Path | None, Option("-o", "--output", metavar="FILE.yaml", help="Save the machine.")] = None,
    sets: shared.Sets = None,
    as_json: shared.AsJson = False,
) -> None:
    """Compare a board's measurements with the model, and fit the model to them."""
    found = archsim.fit(machine, measurements, keys or (), overrides=settings(sets, "--set"), save_as=target)
    rows = [
        [row["case"], row["quantity"], f"{row['simulated']:.4g}", f"{row['measured']:g}", row.get("role", "")]
        for row in found["rows"]
    ]
    lines = table([["case", "quantity", "simulated", "measured", "role"], *rows], "<<>><")
    lines += [f"fitted {key}={value:g}" for key, value in found["fitted"].items()] + (
        [wrote([target])] if target else []
    )
    print(json.dumps(found) if as_json else "\n".join(lines))


@app.command(epilog="Example: archsim check kea1 mobilenetv2.kasm")
def check(
    machine: shared.MachineArg,
    program: Annotated[str, Argument(metavar="PROGRAM", help="A .keaf, .kasm, .plan.json, .cent or .trace.")],
    sets: shared.Sets = None,
    as_json: shared.AsJson = False,
    map_file: shared.MapFile = None,
    const_file: shared.ConstFile = None,
) -> None:
    """Check that a program is valid, and has no deadlock, race or read of unwritten memory."""
    request = Request(program, map_file=map_file, const_file=const_file)
    result = load_plan(load_machine(machine, settings(sets, "--set")), request, needs_values=False).check()
    verdict = "ok: valid, with no deadlock and no race" if result.status == "ok" else result.status
    lines = [f"{program}: {verdict}", *result.errors, *(f"warning: {text}" for text in result.warnings)]
    _finish(result, as_json, "\n".join(lines))


@app.command(epilog="Example: archsim asm mobilenetv2.kasm -o mobilenetv2.keaf")
def asm(
    source: Annotated[Path, Argument(metavar="FILE.kasm")],
    target: shared.Target,
    machine: Annotated[str, Option(help="The machine that the program must be valid for.")] = "kea1",
    sets: shared.Sets = None,
    map_file: shared.MapFile = None,
    const_file: shared.ConstFile = None,
) -> None:
    """Assemble text into a .keaf."""
    loaded = load_machine(machine, settings(sets, "--set"))
    plan_files.check_suffix(target, loaded)
    formats = _registry.part("formats", loaded.kind)
    program = formats.load(source, map_file, const_file)
    formats.validate(program, loaded)
    write_files(files := formats.files(program, target))
    print(wrote(files))


@app.command(epilog="Example: archsim disasm mobilenetv2.keaf")
def disasm(
    source: Annotated[Path, Argument(metavar="FILE.keaf")],
    target: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE.kasm", help="Write it, with its map and weights.")
    ] = None,
    map_file: Annotated[Path | None, Option("--map", metavar="FILE", help="A map to take symbols from.")] = None,
) -> None:
    """Print a program as canonical assembly."""
    every = [_registry.part("formats", kind) for kind in _registry.kinds("formats")]
    formats = next((each for each in every if source.suffix.lower() in each.SUFFIXES), None)
    if formats is None:
        suffixes = " or ".join(suffix for each in every for suffix in each.SUFFIXES)
        raise InputError(f"{source}: this is not a program. Give a {suffixes}.")
    program = formats.load(source, map_file)
    if target is None:
        print(formats.disassemble(program), end="")
    else:
        write_files(files := formats.files(program, target))
        print(wrote(files))


@app.command("list")
def list_() -> None:
    """List the built-in machines and workloads."""
    from archsim.workloads.builtin import BUILTINS

    print("machines")
    for name, path in builtin_machines().items():
        print(f"  {name:16}{path}")
    print("\nworkloads, with their parameters")
    for name, builtin in BUILTINS.items():
        print(f"  {name:16}{builtin.build.__doc__}\n  {'':16}{_defaults(builtin.params)}")
    print("\nfurther parameters, by kind of machine")
    for kind in _registry.kinds("backends"):
        if defaults := _defaults(_registry.part("backends", kind).Params):
            print(textwrap.fill(defaults, 100, initial_indent=f"  {kind:16}", subsequent_indent=" " * 18))


def _defaults(params: type[Section]) -> str:
    shown = {
        key: "x".join(map(str, each.default)) if isinstance(each.default, tuple) else each.default
        for key, each in params.model_fields.items()
    }
    return " ".join(key if value is None else f"{key}={str(value).lower()}" for key, value in shown.items())
