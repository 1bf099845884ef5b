"""What commands share: their arguments, their progress bar and their last words."""

import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from archsim.config import HIGHEST_EFFORT
from archsim.errors import InputError

if TYPE_CHECKING:
    from archsim.plan import Progress
    from archsim.reports.result import Result

_PROGRAM_FAILED, _QUIET_SECONDS = 1, 0.7
_COMPILER = "Compiler"
_PROGRAM = "Ready programs"

MachineArg = Annotated[
    str, Argument(metavar="MACHINE", help="A machine's YAML, a SCALE-Sim .cfg, or a built-in such as kea1.")
]
WorkloadArg = Annotated[
    str,
    Argument(metavar="WORKLOAD", help="A built-in, a Hugging Face id, a model file (.onnx, .pt2, ...) or a program."),
]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a machine key.")]
Params = Annotated[list[str] | None, Option("--param", metavar="KEY=VALUE", help="Set a workload's parameter.")]
Function = Annotated[str | None, Option(metavar="NAME", help="The function of a .mlir to use; @main by default.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Target = Annotated[Path, Option("-o", "--output", metavar="FILE", help="Where to write; the suffix is the format.")]
MapFile = Annotated[
    Path | None, Option("--map", metavar="FILE", help="The map; NAME.map.json by default.", rich_help_panel=_PROGRAM)
]
ConstFile = Annotated[
    Path | None,
    Option("--const", metavar="FILE", help="The constants; NAME.weights.bin by default.", rich_help_panel=_PROGRAM),
]
Effort = Annotated[
    int,
    Option(
        min=1,
        max=HIGHEST_EFFORT,
        help="1 compiles at once; 2 searches for seconds, and 3 for minutes.",
        rich_help_panel=_COMPILER,
    ),
]
Fusion = Annotated[bool, Option(help="Keep tensors on chip between layers.", rich_help_panel=_COMPILER)]
Prefetch = Annotated[bool, Option(help="Load weights ahead of their use.", rich_help_panel=_COMPILER)]
Unroll = Annotated[bool, Option("--unroll", help="Simulate every block of a long model, and not only a few.")]
Overlap = Annotated[bool, Option(help="Let compute units work at the same time.", rich_help_panel=_COMPILER)]


def settings(pairs: list[str] | None, flag: str) -> dict[str, str]:
    found = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"{flag} {pair}: a key and a value are needed. Write {flag} KEY=VALUE.")
        found[key.strip()] = value.strip()
    return found


def workload_params(pairs: list[str] | None, function: str | None) -> dict[str, str]:
    return settings(pairs, "--param") | ({"function": function} if function else {})


def wrote(paths: Iterable[Path]) -> str:
    return "wrote " + ", ".join(map(str, paths))


def exit_if_failed(result: "Result") -> None:
    if result.status != "ok":
        raise Exit(_PROGRAM_FAILED)


@contextmanager
def printed_warnings() -> Iterator[list[str]]:
    """Each goes to stderr as it comes, in plain words, and into the list."""
    messages = []

    def show(message: Warning | str, *where: object, **more: object) -> None:
        messages.append(str(message))
        print(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield messages


@contextmanager
def progress_bar(label: str) -> Iterator["Progress | None"]:
    """Shown on a terminal once the work has taken a moment, and never in a pipe. It pulses until the work reports."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    columns = (
        progress.TextColumn(label),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False)
    task, timer = bar.add_task(label, total=None), threading.Timer(_QUIET_SECONDS, bar.start)
    timer.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
