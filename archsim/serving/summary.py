"""The screen that `archsim serve` prints."""

from collections.abc import Iterator, Sequence

from archsim.reports.records import Row
from archsim.reports.text import labelled, number, printable, scaled, table
from archsim.serving.figures import Limit
from archsim.workloads.footprint import shown_bytes

TIME_NAMES = {
    "wait": "wait for prefill",
    "ttft": "time to first token",
    "tpot": "time for each token",
    "token_gap": "gap between tokens",
    "latency": "whole request",
}
_CLEARLY_MORE = 1.02
_Lines = Iterator[tuple[str, str]]


def summary(found: Row, requests: Sequence[Row], limits: Sequence[Limit]) -> str:
    blocks = [
        [f"{found['workload']} served on {found['machine']}: {found['status']}"],
        [labelled(*line) for line in facts(found, requests)],
        table(time_cells(found), "<>>>>"),
        table(rate_cells(found, limits), ">>>>>><") if len(found["rates"]) > 1 else [],
        [labelled(*line) for line in (*verdicts(found, limits), *remarks(found))],
    ]
    return printable("\n\n".join("\n".join(block) for block in blocks if block))


def seconds(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f} s" if value >= 999.5 else scaled(value, "s")


def facts(found: Row, requests: Sequence[Row]) -> _Lines:
    pace = f"{number(found['rate'])} a second" if found["rate"] else "all at once"
    prompt, output = _span(requests, "prompt"), _span(requests, "output")
    yield "traffic", f"{found['requests']:,} requests, {pace}, with prompts of {prompt} tokens and answers of {output}"
    load = f", so the load is {found['load']:.0%}" if found["load"] else ""
    yield "capacity", f"{number(found['capacity_requests_per_second'])} requests/s{load}"
    formats = f" in {found['precision']}" if found["precision"] else ""
    yield (
        "served",
        f"{number(found['tokens_per_second'])} tokens/s{formats}, {number(found['requests_per_second'])} requests/s",
    )
    yield (
        "busy",
        f"{found['busy_share']:.0%} of the time: {found['prefill_share']:.0%} in prefill, and the rest in decode",
    )
    lanes = f", over a pipeline of {found['lanes']} stages" if found["lanes"] > 1 else ""
    held = f"{number(found['mean_admitted'])} requests on average and {found['peak_admitted']} at most"
    yield "batch", f"{held}, of {found['max_batch']} allowed{lanes}"
    yield "KV cache", f"{shown_bytes(found['peak_kv_bytes'])} at most, of {shown_bytes(found['kv_capacity_bytes'])}"
    if found["energy_joules"]:
        yield "energy", f"{scaled(found['joules_per_token'], 'J')} for each token, {scaled(found['watts'], 'W')}"


def _span(requests: Sequence[Row], key: str) -> str:
    low, high = min(row[key] for row in requests), max(row[key] for row in requests)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def time_cells(found: Row) -> list[list[str]]:
    statistics = ("mean", "p50", "p99", "max")
    return [["", *statistics]] + [
        [name, *(seconds(found[f"{time}_seconds"][each]) for each in statistics)]
        for time, name in TIME_NAMES.items()
        if found[f"{time}_seconds"]["mean"] is not None
    ]


def rate_cells(found: Row, limits: Sequence[Limit]) -> list[list[str]]:
    cells = [["requests/s", "load", "tokens/s", "first token p99", "each token p99", "request p99", "verdict"]]
    for run in found["rates"]:
        times = (seconds(run[f"{time}_seconds"]["p99"]) for time in ("ttft", "tpot", "latency"))
        broken = ", ".join(limit.condition.name for limit in limits if not limit.is_met(run))
        verdict = f"breaks {broken}" if broken and run["status"] == "ok" else run["status"]
        cells.append([number(run["rate"]), f"{run['load']:.0%}", number(run["tokens_per_second"]), *times, verdict])
    return cells


def verdicts(found: Row, limits: Sequence[Limit]) -> _Lines:
    if found["status"] == "overloaded":
        cause = f"requests arrive faster than the capacity of {number(found['capacity_requests_per_second'])} a second"
        yield "overload", f"{cause}. The queue grows while more arrive, so a longer run would have longer waits"
    if found["requests_per_second"] > _CLEARLY_MORE * found["capacity_requests_per_second"]:
        yield "note", "this run finished more than the capacity, since requests that queued together shared their steps"
    if not limits:
        return
    wanted = " and ".join(f"{name} {sign} {seconds(bound)}" for _, _, (name, sign, bound) in limits)
    if len(found["rates"]) == 1:
        text = f"this traffic {'meets' if found['meets_limits'] else 'does not meet'} {wanted}"
    elif found["meets_limits"]:
        text = f"{number(found['rate'])} requests/s is the highest given rate that meets {wanted}"
    else:
        text = f"no given rate meets {wanted}"
    yield "limits", text
    if found["rate_at_limit"]:
        yield "most", f"the limits hold up to about {number(found['rate_at_limit'])} requests/s"
    elif not found["is_trace"]:
        yield "most", "the limits hold at no rate, since even an idle server is too slow"


def remarks(found: Row) -> _Lines:
    error, count = found["interpolation_error"], len(found["steps"])
    if checks := len(error["checks"]):
        accuracy = (
            f"the others are interpolated. On {checks} more, that was off by {error['mean']:.1%} on average and "
            f"{error['max']:.1%} at most"
        )
    else:
        accuracy = "no other was needed"
    yield "steps", f"{count} programs were simulated, and {accuracy}"
    yield from (("warning", warning) for warning in found["warnings"])
    yield from (("note", note) for note in found["notes"])
    if found["estimate_rests_on"]:
        yield "estimate", f"the steps rest on {'; '.join(found['estimate_rests_on'])}"
    yield "omits", "; ".join(found["not_modelled"])
