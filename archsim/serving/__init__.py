"""Serves a language model to many requests: queueing, batching and the KV cache, over simulated programs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from archsim._calls import public
from archsim._registry import version
from archsim.api.loading import lower_keys
from archsim.config.loader import load_machine
from archsim.config.machine import Machine
from archsim.errors import InputError
from archsim.reports.records import Row
from archsim.serving import figures
from archsim.serving.engine import Engine
from archsim.serving.figures import Limit
from archsim.serving.offer import Offer, offered
from archsim.serving.programs import Programs, RefusedError, Shape
from archsim.serving.result import Serving
from archsim.serving.server import Server
from archsim.serving.traffic import MOST_LENGTH, poisson

_FORMAT_VERSION = 1
_MOST_BATCH, _MOST_RATIO = 4096, 16
_LARGE_ERROR, _NEAR_CAPACITY = 0.05, 0.9
_NOT_MODELLED = (
    "a step that fuses a prefill chunk with decoding",
    "shared prefixes, eviction and speculative decoding",
    "tokenising and the network",
)


@public
def serve(
    machine: str | Path | Machine,
    model: str | Path,
    *,
    rate: float | Sequence[float] | None = None,
    requests: int | None = None,
    prompt: int | str | None = None,
    generate: int | str | None = None,
    max_batch: int | None = None,
    arrivals: str | Path | None = None,
    seed: int = 0,
    chunk: int = 512,
    limits: str | Sequence[str] = (),
    grid_ratio: float = 2,
    overrides: Mapping[str, object] | None = None,
    params: Mapping[str, object] | None = None,
) -> Serving:
    """Serve `requests` (1,000) of `prompt` tokens (512), each answered with `generate` tokens (128).

    They arrive at random, `rate` a second, or as the CSV `arrivals` says. A length may be a range, as in "64..512".
    With several rates there is a run for each, and `limits` such as "ttft <= 500ms" decide which is the highest that
    serves. At most `max_batch` requests (32) are in the server at once, and a step takes `chunk` tokens of prompts.
    Neighbouring batches on the grid of simulated steps differ by `grid_ratio`; at 1, every step is simulated.
    """
    for flag, value, most in (
        ("--max-batch", max_batch, _MOST_BATCH),
        ("--chunk", chunk, MOST_LENGTH),
        ("--grid-ratio", grid_ratio, _MOST_RATIO),
    ):
        if value is not None and not 1 <= value <= most:
            raise InputError(f"{flag} {value:g}: this is out of range. Give from 1 to {most:,}.")
    checked_limits = figures.read_limits(limits)
    offer = offered(rate, requests, prompt, generate, Path(arrivals) if arrivals else None, seed)
    loaded = load_machine(machine, overrides)
    engine = Engine(Programs(loaded, model, lower_keys(params)), offer.lengths, max_batch, chunk, grid_ratio)
    while True:
        try:
            return _served(engine, offer, checked_limits)
        except RefusedError as refusal:
            engine.shrink(refusal)


def _served(engine: Engine, offer: Offer, limits: Sequence[Limit]) -> Serving:
    machine, capacity = engine.programs.machine, figures.capacity(offer.lengths, engine)
    leakage = machine.silicon.leakage_watts if machine.silicon else 0.0

    def measured(server: Server) -> Row:
        return figures.run_figures(
            server, capacity, limits, leakage if engine.longest_decode["energy_joules"] else None
        )

    def meets_at(rate: float) -> bool:
        return measured(Server(poisson(offer.lengths, rate, offer.seed), engine))["meets_limits"]

    runs, time_by_shape, shown = list[Row](), Counter[Shape](), None
    for traffic in offer.traffics():
        server = Server(traffic, engine)
        runs.append(run := measured(server))
        time_by_shape.update({shape: time / run["seconds"] for shape, time in server.time_by_shape.items()})
        if shown is None or run["meets_limits"]:
            shown = server, run
    assert shown
    has_rates = offer.times is None
    at_limit = figures.rate_at_limit(runs, capacity, meets_at) if limits and has_rates else None
    grid = [shape._asdict() | _step_figures(result) for shape, result in sorted(engine.programs.results.items())]
    error = _interpolation_error(list(engine.checks(time_by_shape)))
    found_rates = [rate for rate in (shown[1]["rate"], at_limit) if has_rates and rate and rate < capacity]
    found = {
        "version": _FORMAT_VERSION,
        "archsim_version": version(),
        "machine": machine.name,
        "workload": engine.longest_decode["workload"],
        "precision": engine.longest_decode["precision"],
        "requests": len(offer.lengths),
        "is_trace": not has_rates,
        **shown[1],
        "capacity_requests_per_second": capacity,
        "max_batch": engine.limits.batch,
        "chunk": engine.limits.chunk,
        "lanes": engine.limits.lanes,
        "kv_capacity_bytes": engine.limits.kv_bytes,
        "limits": [str(limit.condition) for limit in limits],
        "highest_rate": shown[1]["rate"] if shown[1]["meets_limits"] else None,
        "rate_at_limit": at_limit,
        "rates": runs,
        "interpolation_error": error,
        "steps": grid,
        **_remarks(engine, offer, error, load=max(found_rates, default=0) / capacity),
    }
    return Serving(machine, found, shown[0], limits)


def _step_figures(result: Row) -> Row:
    return {key: result[key] for key in ("seconds", "energy_joules", "bound")}


def _interpolation_error(checks: list[Row]) -> Row:
    """Of a step's time, as a share. It is 0 where the server ran no step but simulated ones."""
    errors = [abs(check["error"]) for check in checks] or [0.0]
    return {"mean": sum(errors) / len(errors), "max": max(errors), "checks": checks}


def _remarks(engine: Engine, offer: Offer, error: Row, load: float) -> Row:
    """`load` is the highest of which the result says that it can be served."""
    warnings, steps = [*offer.warnings, *engine.warnings], (engine.longest_decode, engine.longest_prefill)
    if error["mean"] > _LARGE_ERROR:
        warnings.append(f"interpolated steps are off by {error['mean']:.0%}. Lower --grid-ratio to simulate more")
    if load > _NEAR_CAPACITY:
        warnings.append(
            f"at a load of {load:.0%} the queue is slow to settle, so a run with more --requests may wait longer"
        )
    # What a step says of its own sample of blocks is true of that step alone.
    notes = [note for step in steps for note in step["notes"] if "--unroll" not in note]
    return {
        "warnings": warnings,
        "notes": list(dict.fromkeys([*engine.notes, *notes])),
        "estimate_rests_on": list(dict.fromkeys(each for step in steps for each in step["estimate_rests_on"])),
        "not_modelled": [*_NOT_MODELLED, *engine.longest_decode["not_modelled"]],
    }
