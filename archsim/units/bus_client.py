"""An engine as the bus sees it: a few lanes, each waiting for one request before it sends the next."""

from simpy import Environment, Event

from archsim.config.rk3588 import PS_PER_NS, Client
from archsim.kernel.events import Process, now
from archsim.memory.loaded_port import LoadedPort


def transfer(env: Environment, port: LoadedPort, client: Client, lanes: int, size: float, tag: int) -> Event:
    """Fires when all lanes are done with `size` bytes, which may be infinite."""
    request = max(round(client.window_bytes / lanes), 1)
    ticks_per_byte = lanes * PS_PER_NS / client.top_gb_s if client.top_gb_s else 0.0
    left = size

    def lane() -> Process:
        nonlocal left
        while left > 0:
            amount = request if left > request else int(left)
            left -= amount
            yield env.timeout(max(port.request(now(env), amount, client, tag), round(amount * ticks_per_byte)))

    return env.all_of([env.process(lane()) for _ in range(lanes)])
