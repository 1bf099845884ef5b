"""The arguments that commands share, and how their text is read."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from archsim.errors import InputError
from archsim.plan import HIGHEST_EFFORT, Progress

_COMPILER = "Compiler"
_PROGRAM = "Ready programs"

MachineArg = Annotated[
    str, Argument(metavar="MACHINE", help="A machine's YAML, a SCALE-Sim .cfg, or a built-in such as kea1.")
]
WorkloadArg = Annotated[
    str, Argument(metavar="WORKLOAD", help="A built-in, a model file (.tflite, .onnx, ...) or a program.")
]
Sets = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a machine key.")]
Params = Annotated[list[str] | None, Option("--param", metavar="KEY=VALUE", help="Set a workload's parameter.")]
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
Overlap = Annotated[bool, Option(help="Let compute units work at the same time.", rich_help_panel=_COMPILER)]


def settings(pairs: list[str] | None, flag: str) -> dict[str, str]:
    found = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"{flag} {pair}: a key and a value are needed. Write {flag} KEY=VALUE.")
        found[key.strip()] = value.strip()
    return found


def wrote(paths: Iterable[Path]) -> str:
    return "wrote " + ", ".join(map(str, paths))


@contextmanager
def progress_bar(label: str = "Searching for a faster program") -> Iterator[Progress | None]:
    """Shown on a terminal once the work reports, and never in a pipe."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    bar = progress.Progress(console=console.Console(stderr=True), transient=True)
    task = bar.add_task(label)

    def update(done: int, total: int) -> None:
        bar.start()
        bar.update(task, completed=done, total=total)

    try:
        yield update
    finally:
        if bar.live.is_started:
            bar.stop()
