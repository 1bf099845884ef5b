"""The processor that runs operators which the machine has no instruction for."""

from collections.abc import Sequence

from simpy import Environment

from archsim.config.machine import Machine
from archsim.kernel.events import Process, now
from archsim.kernel.timeline import BUSY, Resource, Timeline, spans


def run_on_host(operations: Sequence[int], first_layer: int, machine: Machine) -> Timeline:
    """One hand-over, and then each layer's operations in turn."""
    assert machine.host
    env, host, ends = Environment(), machine.host, [0]
    ticks_per_cycle = machine.ticks_per_second / machine.clock

    def work() -> Process:
        yield env.timeout(round(host.call_cycles * ticks_per_cycle))
        for count in operations:
            yield env.timeout(round(-(-count // host.ops_per_cycle) * ticks_per_cycle))
            ends.append(now(env))

    env.run(env.process(work()))
    busy = spans(ends[:-1], ends[1:], layer=range(first_layer, first_layer + len(operations)))
    return Timeline(ends[-1], {Resource("host", "host", host.ops_per_cycle): {BUSY: busy}}, critical={"host": busy})
