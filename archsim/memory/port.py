"""A port whose width is shared equally by the transfers in progress."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from simpy import Environment, Event

from archsim.kernel.events import now
from archsim.kernel.timeline import NO_LAYER, from_rows

Runs = Callable[[], tuple[np.ndarray, int]]
"""Gives where each contiguous run of a transfer starts, and their length. Only a port with rows asks."""


@dataclass(slots=True)
class _Flow:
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

    def __init__(self, env: Environment, bytes_per_tick: int) -> None:
        self._env = env
        self._width = bytes_per_tick
        self._flows: list[_Flow] = []
        self._since = 0
        self._alarm: Event | None = None
        self._log: list[tuple[int, ...]] = []

    def transfer(self, size: int, *, rank: int, limit: int, writes: bool, runs: Runs | None = None) -> Event:
        """Fires in the tick after the last of `size` bytes has moved, at no more than `limit` a tick."""
        flow = _Flow(rank, limit, writes, size, self._env.event())
        self._advance()
        self._flows.append(flow)
        self._flows.sort(key=lambda each: each.rank)
        self._share()
        return flow.done

    def spans(self) -> np.ndarray:
        """The stretches in which data moved at a steady rate."""
        return from_rows(self._log)

    def counters(self, ticks: int) -> dict[str, int]:
        return {}

    def _advance(self) -> None:
        since, self._since = self._since, now(self._env)
        if not self._flows or since == self._since:
            return
        moved = [0, 0]
        for flow in self._flows:
            amount = min(flow.left, flow.rate * (self._since - since))
            moved[flow.writes] += amount
            flow.left -= amount
            if not flow.left:
                flow.done.succeed()
        self._log.append((since, self._since, NO_LAYER, moved[False], moved[True]))
        self._flows = [flow for flow in self._flows if flow.left]

    def _share(self) -> None:
        self._alarm = None
        if self._flows:
            share, remainder = divmod(self._width, len(self._flows))
            for at, flow in enumerate(self._flows):
                flow.rate = min(flow.limit, share + (at < remainder))
            self._alarm = self._env.timeout(min(-(-flow.left // flow.rate) for flow in self._flows if flow.rate))
            self._alarm.callbacks.append(self._on_alarm)

    def _on_alarm(self, alarm: Event) -> None:
        if alarm is self._alarm:  # else a later change replaced it
            self._advance()
            self._share()
