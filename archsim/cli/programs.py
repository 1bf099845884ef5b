"""The commands that write, check and convert programs."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from archsim._files import write_files
from archsim._ledger import reserve_outputs
from archsim.cli import options as shared
from archsim.cli.options import exit_if_failed, progress_bar, settings, wrote
from archsim.errors import InputError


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
    function: shared.Function = None,
) -> None:
    """Compile a model to a .keaf or .kasm (kea1), a .cent or .trace (cent), or a .yaml (xdna2)."""
    from archsim.api import plan_files
    from archsim.api.loading import Request, load_plan
    from archsim.config.loader import load_machine

    loaded = load_machine(machine, settings(sets, "--set"))
    plan_files.formats_to_write(target, loaded)
    reserve_outputs([target])
    switches = {"effort": effort, "fusion": fusion, "prefetch": prefetch, "overlap": overlap}
    with progress_bar("Compiling") as progress:
        request = Request(workload, shared.workload_params(params, function), switches, progress)
        first, *rest = load_plan(loaded, request, needs_values=True).save(target)
    if first == target:
        print(wrote([first, *rest]))
    else:
        print(f"The model takes several steps. Wrote {len(rest)} numbered files, and {first} to run them.")


def check(
    machine: shared.MachineArg,
    program: Annotated[str, Argument(metavar="PROGRAM", help="A .keaf, .kasm, .plan.json, .cent or .trace.")],
    sets: shared.Sets = None,
    as_json: shared.AsJson = False,
    map_file: shared.MapFile = None,
    const_file: shared.ConstFile = None,
) -> None:
    """Check that a program is valid, and has no deadlock, race or read of unwritten memory."""
    from archsim.api.loading import Request, load_plan
    from archsim.config.loader import load_machine

    request = Request(program, map_file=map_file, const_file=const_file, unroll=True)
    result = load_plan(load_machine(machine, settings(sets, "--set")), request, needs_values=False).check()
    verdict = "ok: valid, with no deadlock and no race" if result.status == "ok" else result.status
    lines = [f"{program}: {verdict}", *result.errors, *(f"warning: {text}" for text in result.warnings)]
    print(json.dumps(result.to_dict()) if as_json else "\n".join(lines))
    exit_if_failed(result)


def asm(
    source: Annotated[Path, Argument(metavar="FILE.kasm")],
    target: shared.Target,
    machine: Annotated[str, Option(help="The machine that the program must be valid for.")] = "kea1",
    sets: shared.Sets = None,
    map_file: shared.MapFile = None,
    const_file: shared.ConstFile = None,
) -> None:
    """Assemble text into a .keaf."""
    from archsim.api import plan_files
    from archsim.config.loader import load_machine

    loaded = load_machine(machine, settings(sets, "--set"))
    formats = plan_files.formats_to_write(target, loaded)
    reserve_outputs([target])
    program = formats.load(source, map_file, const_file)
    formats.validate(program, loaded)
    write_files(files := formats.files(program, target))
    print(wrote(files))


def disasm(
    source: Annotated[Path, Argument(metavar="FILE", help="A .keaf, or a .cent or .trace to tidy.")],
    target: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE.kasm", help="Write it, with its map and weights.")
    ] = None,
    map_file: Annotated[Path | None, Option("--map", metavar="FILE", help="A map to take symbols from.")] = None,
) -> None:
    """Print a program as canonical assembly."""
    from archsim import _registry

    every = [formats for kind in _registry.kinds() if (formats := _registry.target(kind).formats)]
    formats = next((each for each in every if source.suffix.lower() in each.suffixes), None)
    if formats is None:
        suffixes = " or ".join(suffix for each in every for suffix in each.suffixes)
        raise InputError(f"{source}: this is not a program. Give a {suffixes}.")
    program = formats.load(source, map_file, None)
    if target is None:
        print(formats.disassemble(program), end="")
    else:
        write_files(files := formats.files(program, target))
        print(wrote(files))
