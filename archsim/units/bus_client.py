"""An engine as the bus sees it: a few lanes, each waiting for one request before it sends the next."""

from collections.abc import Callable

from simpy import Environment, Event

from archsim.config.client import Loop
from archsim.kernel.events import Process

Send = Callable[[int, int], Event]
"""Sends a request of so many bytes. The event fires when it is served, but no sooner than so many ticks."""


def transfer(env: Environment, send: Send, client: Loop, lanes: int, size: float, ticks_per_ns: float) -> Event:
    """Fires when all lanes are done with `size` bytes, which may be infinite."""
    request = max(round(client.window_bytes / lanes), 1)
    ticks_per_byte = lanes * ticks_per_ns / client.top_gb_s if client.top_gb_s else 0.0
    left = size

    def lane() -> Process:
        nonlocal left
        while left > 0:
            amount = request if left > request else int(left)
            left -= amount
            yield send(amount, round(amount * ticks_per_byte))

    return env.all_of([env.process(lane()) for _ in range(lanes)])
