"""From a user's flags and file to the traffic of each run."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from archsim.errors import InputError
from archsim.serving.arrivals import Arrivals, read_arrivals
from archsim.serving.traffic import (
    MOST_REQUESTS,
    Lengths,
    Traffic,
    check_size,
    drawn_lengths,
    generator,
    poisson,
    replayed,
)

_USUAL_REQUESTS, _USUAL_PROMPT, _USUAL_GENERATE = 1000, 512, 128
_MOST_RATES, _LEAST_RATE, _MOST_RATE = 100, 1e-5, 1e9
_MOST_SECONDS = 1e8
"""Beyond it the clock, a float, is too coarse for a step."""


class Offer(NamedTuple):
    lengths: list[Lengths]
    times: list[float] | None
    """Those of a trace. Without them there is a run for each rate."""
    rates: list[float]
    seed: int
    warnings: list[str]

    def traffics(self) -> Iterator[Traffic]:
        if self.times is not None:
            yield replayed(self.lengths, self.times)
        yield from (poisson(self.lengths, rate, self.seed) for rate in self.rates)


def offered(
    rate: float | Sequence[float] | None,
    requests: int | None,
    prompt: int | str | None,
    generate: int | str | None,
    path: Path | None,
    seed: int,
) -> Offer:
    """A column of the file outranks its flag."""
    if requests is not None and not 1 <= requests <= MOST_REQUESTS:
        raise InputError(f"--requests {requests}: this is out of range. Give from 1 to {MOST_REQUESTS:,}.")
    if not (isinstance(seed, int) and seed >= 0):
        raise InputError(f"--seed {seed}: give a whole number from 0 up.")
    rates = _rates(rate)
    file = read_arrivals(path) if path else Arrivals(None, None, None, requests or _USUAL_REQUESTS)
    if not (file.times or rates):
        raise InputError("Nothing says when requests arrive. Add --rate R, or --arrivals with a column of times.")
    count = min(requests or file.count_of_rows, file.count_of_rows)
    outranked = {
        "--rate": (rate, file.times),
        "--prompt": (prompt, file.prompts),
        "--generate": (generate, file.generates),
    }
    warnings = [
        f"{flag} has no effect, since {path} has a column for it"
        for flag, (given, column) in outranked.items()
        if given is not None and column
    ]
    for flag, usual in (("--prompt", _USUAL_PROMPT), ("--generate", _USUAL_GENERATE)):
        if path and outranked[flag] == (None, None):
            warnings.append(f"{path} has no column for {flag}, so it is {usual} for every request")
    if requests and requests > count:
        warnings.append(f"--requests is {requests:,}, but {path} has only {count:,}")
    prompt, generate = _USUAL_PROMPT if prompt is None else prompt, _USUAL_GENERATE if generate is None else generate
    prompts = file.prompts or drawn_lengths(prompt, "--prompt", count, generator(seed, stream=0))
    generates = file.generates or drawn_lengths(generate, "--generate", count, generator(seed, stream=1))
    lengths = list(map(Lengths, prompts[:count], generates[:count]))
    check_size(lengths)
    seconds = file.times[count - 1] if file.times else count / rates[0]
    if seconds > _MOST_SECONDS:
        remedy = "If its times are in milliseconds, head the column time_ms" if file.times else "Raise --rate"
        raise InputError(f"{path or '--rate'}: the requests would arrive over {seconds / 86400:,.0f} days. {remedy}.")
    return Offer(lengths, file.times[:count] if file.times else None, [] if file.times else rates, seed, warnings)


def _rates(given: float | Sequence[float] | None) -> list[float]:
    rates = sorted(set(given)) if isinstance(given, Sequence) else [] if given is None else [given]
    for rate in rates:
        if not _LEAST_RATE <= rate <= _MOST_RATE:
            raise InputError(f"--rate {rate:g}: give from {_LEAST_RATE:g} to {_MOST_RATE:g} requests a second.")
    if len(rates) > _MOST_RATES:
        raise InputError(f"--rate: there are {len(rates)} rates. Give {_MOST_RATES} at most.")
    return rates
