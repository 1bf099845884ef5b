"""The command that serves a language model."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import archsim
from archsim._ledger import reserve_outputs
from archsim.cli import options as shared
from archsim.cli.options import progress_bar, settings, wrote
from archsim.errors import InputError

_TRAFFIC, _SERVER = "Traffic", "Server"


def serve(
    machine: shared.MachineArg,
    model: Annotated[str, Argument(metavar="MODEL", help="A language model: a built-in, a config.json or a folder.")],
    rates: Annotated[
        list[str] | None,
        Option(
            "--rate",
            metavar="R[,R...]",
            help="Requests a second, at random. Several give a curve.",
            rich_help_panel=_TRAFFIC,
        ),
    ] = None,
    requests: Annotated[
        int | None, Option(metavar="N", help="How many; 1,000 by default.", rich_help_panel=_TRAFFIC)
    ] = None,
    prompt: Annotated[
        str | None,
        Option(metavar="P", help="Tokens in a prompt, or LOW..HIGH; 512 by default.", rich_help_panel=_TRAFFIC),
    ] = None,
    generate: Annotated[
        str | None,
        Option(metavar="G", help="Tokens in an answer, or LOW..HIGH; 128 by default.", rich_help_panel=_TRAFFIC),
    ] = None,
    arrivals: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Requests as rows of time, prompt and output.", rich_help_panel=_TRAFFIC),
    ] = None,
    seed: Annotated[int, Option(metavar="S", help="Of the random times and lengths.", rich_help_panel=_TRAFFIC)] = 0,
    max_batch: Annotated[
        int | None, Option(metavar="B", help="The most requests in progress; 32 by default.", rich_help_panel=_SERVER)
    ] = None,
    chunk: Annotated[
        int, Option(metavar="TOKENS", help="Prompt tokens between two decode steps.", rich_help_panel=_SERVER)
    ] = 512,
    grid_ratio: Annotated[
        float,
        Option(metavar="RATIO", help="Between simulated batches; 1 simulates every step.", rich_help_panel=_SERVER),
    ] = 2,
    limits: Annotated[
        list[str] | None, Option("--limit", metavar='"ttft <= 500ms"', help="Find the highest rate that meets this.")
    ] = None,
    sets: shared.Sets = None,
    params: shared.Params = None,
    report: Annotated[Path | None, Option(metavar="DIR", help="Write tables, plots and an HTML page here.")] = None,
    as_json: shared.AsJson = False,
) -> None:
    """Serve a language model to many requests, and find their latency and the throughput."""
    from archsim.serving.result import REPORT_FILES

    reserve_outputs([report / name for name in REPORT_FILES] if report else [])
    with progress_bar("Serving"):
        served = archsim.serve(
            machine, model, rate=_numbers(rates), requests=requests, prompt=prompt, generate=generate,
            max_batch=max_batch, arrivals=arrivals, seed=seed, chunk=chunk, limits=limits or (), grid_ratio=grid_ratio,
            overrides=settings(sets, "--set"), params=settings(params, "--param"),
        )  # fmt: skip
    if report:
        served.report(report)
    print(json.dumps(served.to_dict()) if as_json else served.summary())
    if report and not as_json:
        print(f"\n{wrote([report])}")


def _numbers(rates: list[str] | None) -> list[float] | None:
    try:
        return [float(rate) for listed in rates for rate in listed.split(",")] if rates else None
    except ValueError:
        raise InputError(f"--rate {','.join(rates or ()):.100}: give numbers, such as 2.5 or 1,2,4.") from None
