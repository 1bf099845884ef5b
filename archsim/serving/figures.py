"""The figures of one run of the server, its capacity, and the limits that a run must meet."""

import re
from collections.abc import Callable, Iterable, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from archsim._conditions import Condition, written
from archsim.errors import InputError, suggestion
from archsim.reports.records import Row
from archsim.serving.server import Job, Server, Steps
from archsim.serving.traffic import Lengths, Traffic

TIMES = ("ttft", "tpot", "latency", "wait", "token_gap")
_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
_STATISTICS = ("mean", *_PERCENTILES)
_MOST_IN_A_CYCLE, _WARM_UP_BATCHES, _MEASURED_BATCHES = 4000, 2, 8
_LEAST_BACKLOG = 10
_RATE_PRECISION, _MOST_HALVINGS = 0.01, 12


class Limit(NamedTuple):
    time: str
    statistic: str
    condition: Condition

    def is_met(self, run: Row) -> bool:
        """One-token answers have no time between tokens, so they cannot break a limit on it."""
        value = run[f"{self.time}_seconds"][self.statistic]
        return value is None or self.condition.holds(value)


def read_limits(texts: Iterable[str]) -> list[Limit]:
    limits = []
    for each in written(texts, "--limit", "ttft <= 500ms"):
        words = [word for word in re.split(r"[\s_.]+", each.name) if word != "seconds"]
        statistic = next((word for word in words if word in _STATISTICS), "p99")
        time = "_".join(word for word in words if word != statistic)
        if time not in TIMES:
            known = [*TIMES, *(f"{name}_{statistic}" for name in TIMES for statistic in _STATISTICS)]
            remedy = suggestion(each.name, known if time.startswith(TIMES) else TIMES)
            raise InputError(f"{each.place}: there is no such time. {remedy}")
        if ">" in each.sign:
            raise InputError(f"{each.place}: a limit is the most that a time may be. Write <= for {each.sign}.")
        at_most = each._replace(sign="<" if each.sign == "<" else "<=")
        limits.append(Limit(time, statistic, at_most.of(f"{time}_{statistic}", "s")))
    return limits


def capacity(requests: Sequence[Lengths], steps: Steps) -> float:
    """The requests a second that the server finishes while its queue is never empty.

    The requests come round again and again, and the rate is taken over whole rounds, once the server has filled.
    """
    cycle = list(requests[:: ceil(len(requests) / _MOST_IN_A_CYCLE)] if len(set(requests)) > 1 else requests[:1])
    batch = steps.limits.batch
    skipped, measured = _WARM_UP_BATCHES * batch, ceil(_MEASURED_BATCHES * batch / len(cycle)) * len(cycle)
    lengths = [cycle[index % len(cycle)] for index in range(skipped + measured + batch)]
    # The first batch ends one by one, as after random arrivals. In step, its successors would share their prefills.
    lengths[:batch] = [
        Lengths(prompt, ceil(generate * (index + 1) / batch))
        for index, (prompt, generate) in enumerate(lengths[:batch])
    ]
    admitted = np.array([job.admitted for job in Server(Traffic(lengths, [0.0] * len(lengths), None), steps).jobs])
    # Requests enter in waves, so the span is the mean over a batch of starting places.
    return float(measured / np.mean(admitted[skipped + measured :] - admitted[skipped : skipped + batch]))


def request_row(job: Job) -> Row:
    later_tokens = job.lengths.generate - 1
    return {
        "arrival_seconds": job.arrived,
        "prompt": job.lengths.prompt,
        "output": job.lengths.generate,
        "wait_seconds": job.started - job.arrived,
        "ttft_seconds": job.first_token - job.arrived,
        "tpot_seconds": (job.finished - job.first_token) / later_tokens if later_tokens else None,
        "latency_seconds": job.finished - job.arrived,
    }


def run_figures(server: Server, most_rate: float, limits: Sequence[Limit], leakage_watts: float | None) -> Row:
    """`leakage_watts` is None for a machine without energy figures."""
    rows, rate = list(map(request_row, server.jobs)), server.traffic.rate
    seconds = max(job.finished for job in server.jobs)
    tokens = sum(job.lengths.generate for job in server.jobs)
    joules = None if leakage_watts is None else server.joules + leakage_watts * seconds
    times, queued, admitted, kv_bytes = np.array(server.levels).T
    shares = np.diff(times, append=seconds) / seconds
    prefilling = sum(time for shape, time in server.time_by_shape.items() if shape.phase == "prefill")
    run: Row = {
        "status": "overloaded" if _is_overloaded(server, most_rate) else "ok",
        "rate": rate,
        "load": rate / most_rate if rate else None,
        "seconds": seconds,
        **{
            key: _statistics([row[key] for row in rows if row[key] is not None])
            for key in ("ttft_seconds", "tpot_seconds", "latency_seconds", "wait_seconds")
        },
        "token_gap_seconds": _statistics(list(server.token_gaps), list(server.token_gaps.values())),
        "tokens_per_second": tokens / seconds,
        "prompt_tokens_per_second": sum(job.lengths.prompt for job in server.jobs) / seconds,
        "requests_per_second": len(rows) / seconds,
        "energy_joules": joules,
        "joules_per_token": None if joules is None else joules / tokens,
        "watts": None if joules is None else joules / seconds,
        "busy_share": sum(server.time_by_shape.values()) / seconds,
        "prefill_share": prefilling / seconds,
        "mean_queued": float(shares @ queued),
        "mean_admitted": float(shares @ admitted),
        "peak_admitted": int(admitted.max()),
        "peak_kv_bytes": int(kv_bytes.max()),
    }
    return run | {"meets_limits": run["status"] == "ok" and all(limit.is_met(run) for limit in limits)}


def _is_overloaded(server: Server, most_rate: float) -> bool:
    """A trace ends, so a burst in it is overload only if it leaves a long queue behind."""
    traffic, last = server.traffic, server.jobs[-1]
    if traffic.rate is not None and traffic.rate < most_rate:
        return False
    backlog = sum(job.admitted > last.arrived for job in server.jobs)
    return not traffic.is_trace or backlog > _LEAST_BACKLOG


def _statistics(values: Sequence[float], counts: Sequence[int] | None = None) -> dict[str, float | None]:
    """A percentile is the least value that so many of them do not pass."""
    if not values:
        return dict.fromkeys(_STATISTICS)
    found = np.percentile(values, list(_PERCENTILES.values()), weights=counts, method="inverted_cdf")
    return dict(zip(_STATISTICS, [float(np.average(values, weights=counts)), *found.tolist()], strict=True))


def rate_at_limit(runs: Sequence[Row], most_rate: float, meets_at: Callable[[float], bool]) -> float | None:
    """Halves the gap between the highest rate that is known to meet the limits and the next that is known not to."""
    low = max((run["rate"] for run in runs if run["meets_limits"]), default=0.0)
    high = min([most_rate, *(run["rate"] for run in runs if run["rate"] > low)])
    for _ in range(_MOST_HALVINGS):
        if high - low <= _RATE_PRECISION * low:
            break
        middle = (low + high) / 2 if low else high / 4
        low, high = (middle, high) if meets_at(middle) else (low, middle)
        if high < _RATE_PRECISION**2 * most_rate:  # the server is all but idle, and still too slow
            break
    return low or None
