"""The requests that a server is offered: when each arrives, and how long its prompt and its answer are."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from archsim.errors import InputError

MOST_REQUESTS, MOST_LENGTH = 10**6, 2**20
_MOST_TOKENS = 10**8
_LENGTHS = re.compile(r"(\d{1,9})(?:\.\.(\d{1,9}))?", re.ASCII)


class Lengths(NamedTuple):
    """Of one request, in tokens."""

    prompt: int
    generate: int

    @property
    def context(self) -> int:
        """At its last step. The prefill gives the first token, and the last is never fed back."""
        return self.prompt + self.generate - 1


class Traffic(NamedTuple):
    lengths: Sequence[Lengths]
    times: Sequence[float]
    """Rising, in seconds."""
    rate: float | None
    """Requests a second. None if all arrive at once."""
    is_trace: bool = False


def generator(seed: int, stream: int) -> np.random.Generator:
    """Prompts, answers and times have a stream each, so that a change to one leaves the others as they were."""
    return np.random.default_rng([stream, seed])


def drawn_lengths(given: int | str, flag: str, count: int, random: np.random.Generator) -> list[int]:
    """All alike, or uniform over LOW..HIGH."""
    match = _LENGTHS.fullmatch(str(given).strip())
    low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not 1 <= low <= high <= MOST_LENGTH:
        raise InputError(f"{flag} {given!s:.40}: give from 1 to {MOST_LENGTH:,} tokens, or a range such as 64..512.")
    return random.integers(low, high + 1, count).tolist()


def check_size(lengths: Sequence[Lengths]) -> None:
    tokens = sum(each.generate for each in lengths)
    if tokens > _MOST_TOKENS:
        raise InputError(f"These requests generate {tokens:,} tokens, and {_MOST_TOKENS:,} is the most. Use fewer.")


def poisson(lengths: Sequence[Lengths], rate: float, seed: int) -> Traffic:
    """The gaps are exponential, and the same at every rate but for their scale.

    One gap is drawn from each of N equally likely bands, and they are shuffled (a Latin hypercube). The sample's own
    rate is then very near `rate`, which takes much of the noise out of the waits.
    """
    random, count = generator(seed, stream=2), len(lengths)
    quantiles = (random.permutation(count) + random.random(count)) / count
    times = np.cumsum(-np.log1p(-quantiles)) / rate
    return Traffic(lengths, (times - times[0]).tolist(), rate)


def replayed(lengths: Sequence[Lengths], times: Sequence[float]) -> Traffic:
    return Traffic(lengths, times, (len(times) - 1) / times[-1] if times[-1] else None, is_trace=True)
