"""CXL links and the switch between them, which transfers share a flit at a time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import ceil
from typing import Literal, NamedTuple

from simpy import Environment, Store

from archsim.config.cent import Cent
from archsim.kernel.events import Process, now
from archsim.memory.fifo_port import FifoPort


class Link(NamedTuple):
    device: int
    direction: Literal["in", "out"]


class Delivery(NamedTuple):
    sender: int
    slots: int
    arrival: int


class Switch:
    """Inside, time is in steps so fine that a cycle and a flit both take a whole number."""

    def __init__(self, env: Environment, machine: Cent) -> None:
        cxl = machine.cxl
        self.inboxes = [Store(env) for _ in range(machine.devices)]
        """The deliveries that each device has not begun to receive."""
        self._env, self._cxl, self._values_in_a_slot = env, cxl, machine.device.banks
        self._steps_of_a_cycle = cxl.lane_bytes_per_second * machine.link_lanes * cxl.switch_lanes
        self._steps_on_link = cxl.flit_bytes * machine.clock * cxl.switch_lanes
        self._steps_in_switch = cxl.flit_bytes * machine.clock * machine.link_lanes
        self._fabric, self._inbound = FifoPort(), defaultdict[int, FifoPort](FifoPort)
        self._flits: Counter[Link] = Counter()

    def transfer(self, sender: int, receivers: Sequence[int], slots: int) -> Process:
        """Ends when the last flit has arrived. A sender has one transfer at a time, so its own link is free."""
        env, flits = self._env, ceil(slots * self._values_in_a_slot / self._cxl.flit_values)
        step = now(env) * self._steps_of_a_cycle
        for _ in range(flits):
            on_links = [self._inbound[receiver].serve(step, self._steps_on_link) for receiver in receivers]
            step = max(self._fabric.serve(step, self._steps_in_switch), *on_links)
            yield env.timeout(step // self._steps_of_a_cycle - now(env))
        self._flits[Link(sender, "out")] += flits
        for receiver in receivers:
            self._flits[Link(receiver, "in")] += flits
        finishing_the_cycle = 1 if step % self._steps_of_a_cycle else 0
        yield env.timeout(finishing_the_cycle + self._cxl.latency_cycles)
        for receiver in receivers:
            self.inboxes[receiver].put(Delivery(sender, slots, now(env)))

    def busy_cycles(self) -> dict[Link, float]:
        return {link: flits * self._steps_on_link / self._steps_of_a_cycle for link, flits in self._flits.items()}
