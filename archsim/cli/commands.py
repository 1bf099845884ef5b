"""The application: its commands with their examples, `--version` and `list`.

A command imports the simulator only when it runs, so that help and mistakes in its usage come at once.
"""

import textwrap
from copy import copy
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer

import archsim
from archsim.cli import exploring, models, programs, running, serving, sweeping

if TYPE_CHECKING:
    from archsim.config.machine import Section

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


for command, example in (
    (running.run, "run kea1 mobilenetv2 --set mxu.rows=32 --verify --report out"),
    (running.show, "show out/result.json"),
    (sweeping.sweep, "sweep kea1 mobilenetv2 --vary mxu.rows=8,16,32 --vary batch=1,2 -o sweep.csv"),
    (exploring.compare, "compare smollm2_135m kea1 xdna2 rk3588 cent --report out"),
    (serving.serve, "serve tpu_v6e llama3_8b --rate 8 --prompt 512 --generate 128 --max-batch 32"),
    (programs.compile_, "compile kea1 mobilenetv2 -o mobilenetv2.kasm"),
    (programs.check, "check kea1 mobilenetv2.kasm"),
    (programs.asm, "asm mobilenetv2.kasm -o mobilenetv2.keaf"),
    (programs.disasm, "disasm mobilenetv2.keaf"),
    (models.estimate, "estimate kea1 resnet50 --set mxu.rows=128 --set mxu.cols=128"),
    (models.quantize, "quantize model.onnx -o model.kgraph.json --calibration photos"),
    (models.fit, "fit rk3588 mine.csv --fit dram.latency_growth -o board.yaml"),
):
    app.command(example.split()[0], epilog=f"Example: archsim {example}")(command)


@app.command("list")
def list_() -> None:
    """List the built-in machines and workloads."""
    from archsim import _registry
    from archsim.config.loader import builtin_machines
    from archsim.workloads.builtin import BUILTINS, builtin

    print("machines")
    for name, path in builtin_machines().items():
        print(f"  {name:16}{path}")
    print("\nworkloads, with their parameters")
    for name in BUILTINS:
        params, build = builtin(name)
        print(f"  {name:16}{build.__doc__}\n  {'':16}{_defaults(params)}")
    print("\nfurther parameters, by kind of machine")
    for kind in _registry.kinds():
        if defaults := _defaults(_registry.target(kind).backend.params):
            print(textwrap.fill(defaults, 100, initial_indent=f"  {kind:16}", subsequent_indent=" " * 18))


def _defaults(params: "type[Section]") -> str:
    return " ".join(_default(key, field.default) for key, field in params.model_fields.items())


def _default(key: str, value: object) -> str:
    if value is None:
        return key
    text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"{key}={text.lower()}"


def app_for(arguments: list[str]) -> Typer:
    """With only the command that the arguments name, if they name one. Typer builds every command that it is given."""
    named = [command for command in app.registered_commands if [command.name] == arguments[:1]]
    narrowed = copy(app)
    narrowed.registered_commands = named or app.registered_commands
    return narrowed
