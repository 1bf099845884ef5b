"""A port whose width is shared equally by the transfers in progress."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from simpy import Environment, Event

from archsim.kernel.events import now
from archsim.kernel.timeline import NO_LAYER, from_rows

_PARTS = 2**20
"""Of a byte, in which a port counts unless its rates are whole bytes."""

Runs = Callable[[], tuple[np.ndarray, int]]
"""Gives where each contiguous run of a transfer starts, and their length. Only a port with rows asks."""


@dataclass(slots=True)
class _Transfer:
    rank: int
    limit: int
    writes: bool
    left: int
    done: Event
    rate: int = 0


class SharedPort:
    """Rates change only when a transfer joins or leaves, so those are the only events.

    A remainder of the width goes to the lowest ranks, and what a transfer does not need in its last
    tick is lost.
    """

    def __init__(self, env: Environment, bytes_per_tick: float, whole_bytes: bool = True) -> None:
        self._env = env
        self._parts = 1 if whole_bytes else _PARTS
        self._width = max(round(bytes_per_tick * self._parts), 1)
        self._transfers: list[_Transfer] = []
        self._since = 0
        self._alarm: Event | None = None
        self._log: list[tuple[int, ...]] = []

    def transfer(self, size: int, *, rank: int, limit: float, writes: bool, runs: Runs | None = None) -> Event:
        """Fires in the tick after the last of `size` bytes has moved, at no more than `limit` a tick."""
        transfer = _Transfer(rank, max(round(limit * self._parts), 1), writes, size * self._parts, self._env.event())
        self._advance()
        self._transfers.append(transfer)
        self._transfers.sort(key=lambda each: each.rank)
        self._share()
        return transfer.done

    def spans(self) -> np.ndarray:
        """The stretches in which data moved at a steady rate."""
        return from_rows(self._log)

    def counters(self, ticks: int) -> dict[str, int]:
        return {}

    def _advance(self) -> None:
        since, self._since = self._since, now(self._env)
        if not self._transfers or since == self._since:
            return
        read = written = 0
        for transfer in self._transfers:
            left = max(transfer.left - transfer.rate * (self._since - since), 0)
            amount = transfer.left // self._parts - left // self._parts
            if transfer.writes:
                written += amount
            else:
                read += amount
            transfer.left = left
            if not transfer.left:
                transfer.done.succeed()
        self._log.append((since, self._since, NO_LAYER, read, written))
        self._transfers = [transfer for transfer in self._transfers if transfer.left]

    def _share(self) -> None:
        self._alarm = None
        if not self._transfers:
            return
        share, remainder = divmod(self._width, len(self._transfers))
        for at, transfer in enumerate(self._transfers):
            transfer.rate = min(transfer.limit, share + 1 if at < remainder else share)
        until_one_ends = min(ceil(each.left / each.rate) for each in self._transfers if each.rate)
        self._alarm = self._env.timeout(until_one_ends)
        self._alarm.callbacks.append(self._on_alarm)

    def _on_alarm(self, alarm: Event) -> None:
        if alarm is self._alarm:  # else a later change replaced it
            self._advance()
            self._share()
