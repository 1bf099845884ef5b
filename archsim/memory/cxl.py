"""CXL links and the switch between them, which transfers share a flit at a time."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil

from simpy import Environment

from archsim.config.cent import Cent
from archsim.kernel.events import Process, now
from archsim.memory.fifo_port import FifoPort


class Switch:
    """Inside, time is in steps so fine that a cycle and a flit both take a whole number."""

    def __init__(self, env: Environment, machine: Cent) -> None:
        cxl = machine.cxl
        self._env, self._cxl = env, cxl
        self._cycle = cxl.lane_bytes_per_second * machine.link_lanes * cxl.switch_lanes
        self._on_link = cxl.flit_bytes * machine.clock * cxl.switch_lanes
        self._in_switch = cxl.flit_bytes * machine.clock * machine.link_lanes
        self._fabric, self._inbound = FifoPort(), defaultdict[int, FifoPort](FifoPort)
        self._flits: defaultdict[tuple[int, str], int] = defaultdict(int)

    def transfer(self, sender: int, receivers: Sequence[int], values: int) -> Process:
        """Ends when the last flit has arrived. A sender has one transfer at a time, so its own link is free."""
        flits, done = ceil(values / self._cxl.flit_values), now(self._env) * self._cycle
        for _ in range(flits):
            on_links = (self._inbound[receiver].serve(done, self._on_link) for receiver in receivers)
            done = max(self._fabric.serve(done, self._in_switch), *on_links)
            yield self._env.timeout(done // self._cycle - now(self._env))
        for link in ((sender, "out"), *((receiver, "in") for receiver in receivers)):
            self._flits[link] += flits
        yield self._env.timeout(-(-done // self._cycle) + self._cxl.latency_cycles - now(self._env))

    def busy_cycles(self) -> dict[tuple[int, str], float]:
        """Of each device's link, in each direction."""
        return {link: flits * self._on_link / self._cycle for link, flits in self._flits.items()}
