"""Constants on their way into SPM_W. Each has one place in DRAM, however often it is loaded."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from archsim.isa.kea1.fields import Space
from archsim.units.general import DMA_READ
from archsim.units.steps import Route
from archsim_compiler.kea1.general.kernels import Kernel, Product, Weights
from archsim_compiler.kea1.general.lowering.constants import Entry, joined, parameter_entries
from archsim_compiler.kea1.lowering import moves
from archsim_compiler.kea1.lowering.tasks import Buffer, Place, TaskList


class Load(NamedTuple):
    buffer: Buffer
    offsets: dict[Hashable, int]
    """By the key of each entry."""

    def at(self, key: Hashable, shift: int = 0) -> Place:
        return self.buffer, self.offsets[key] + shift


class Loads:
    def __init__(self, tasks: TaskList, most_bytes: int, routes: Mapping[str, Route]) -> None:
        self.most_bytes = most_bytes
        self._tasks, self._routes = tasks, routes
        self._in_dram: dict[Hashable, Load] = {}
        self._kept: dict[Hashable, Load] = {}
        self._of_this_step: dict[Hashable, Load] = {}
        self._parameter_bytes: dict[Kernel, int] = {}

    def begin_step(self) -> None:
        self._of_this_step.clear()

    def load(
        self, kernel: Kernel, key: Hashable, entries: Callable[[], Sequence[Entry]], kept: bool, shared: bool = True
    ) -> Load:
        """One that is `kept` serves every step, and one that is `shared` every tile of this step."""
        key, known = (kernel, key), self._kept if kept else self._of_this_step if shared else {}
        if key not in self._in_dram:
            own = entries()
            *offsets, size = accumulate((entry.size for entry in own), initial=0)
            home = Buffer(Space.DRAM, size, kernel.name, make_data=partial(joined, own), route=self._route(kernel))
            self._in_dram[key] = Load(home, dict(zip((entry.key for entry in own), offsets, strict=True)))
        if key not in known:
            home, offsets_by_key = self._in_dram[key]
            copy = Buffer(Space.SPM_W, home.size)
            copy.load = self._tasks.job(kernel, moves.transfer(DMA_READ, (home, 0), (copy, 0), home.size), (), ())
            known[key] = Load(copy, offsets_by_key)
        return known[key]

    def _route(self, kernel: Kernel) -> Route:
        """A product's records lie with its weights."""
        if isinstance(kernel.head, Product) and isinstance(kernel.head.weights, Weights):
            return self._routes.get(kernel.head.weights.codes.name, Route.DRAM)
        return Route.DRAM

    def parameters(self, kernel: Kernel, channels: range) -> tuple[Load, range] | None:
        """The load that has the passes' constants for these channels, and the channels that it covers."""
        every = range(kernel.shape[-1])
        if kernel not in self._parameter_bytes:
            self._parameter_bytes[kernel] = sum(entry.size for entry in parameter_entries(kernel, every))
        if not (size := self._parameter_bytes[kernel]):
            return None
        is_small = 2 * size <= self.most_bytes
        covered = every if is_small else channels
        return self.load(
            kernel, ("parameters", covered), partial(parameter_entries, kernel, covered), is_small
        ), covered
