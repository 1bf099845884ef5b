"""A new kind of machine: engines that each fetch a share of a layer's weights through one port, and then compute."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Any

from pydantic import PositiveInt
from simpy import Environment, Event

from archsim.extend import (
    BUSY,
    Compiled,
    Graph,
    Layer,
    Machine,
    Resource,
    Roofs,
    Section,
    SharedPort,
    Timeline,
    TimingOnly,
    from_rows,
    macs,
)


class Streamer(Machine):
    engines: PositiveInt
    macs_per_cycle: PositiveInt
    port_bytes_per_cycle: PositiveInt

    @cached_property
    def roofs(self) -> Roofs:
        return Roofs({"engine": self.engines * self.macs_per_cycle}, self.port_bytes_per_cycle)

    @property
    def main_resources(self) -> dict[str, tuple[str, ...]]:
        return {"engines": ("engines",), "port": ("port_bytes_per_cycle",)}


class Params(Section):
    weight_bits: PositiveInt = 8


@dataclass
class Program(TimingOnly):
    tasks: list[tuple[int, int]]
    """The bytes and MACs of each layer."""

    def __len__(self) -> int:
        return len(self.tasks)


def compile_graph(graph: Graph, machine: Streamer, options: Any, progress: Any, params: Params) -> Compiled:
    nodes = [node for node in graph.nodes if macs(graph, node)]
    tasks = [(ceil(graph.tensors[node.inputs[1]].size * params.weight_bits / 8), macs(graph, node)) for node in nodes]
    layers = tuple(Layer(node.name, node.op, macs(graph, node)) for node in nodes)
    return Compiled(graph.name, machine, (Program(tasks),), layers, inputs=(), outputs=())


def simulate(program: Program, machine: Streamer) -> Timeline:
    env: Any = Environment()
    port, width = SharedPort(env, machine.port_bytes_per_cycle), machine.port_bytes_per_cycle
    rows: list[list[tuple[int, ...]]] = [[] for _ in range(machine.engines)]

    def engine(number: int, layer: int, size: int, work: int) -> Generator[Event, Any, None]:
        """The new unit."""
        start = env.now
        yield port.transfer(size, rank=number, limit=width, writes=False)
        yield env.timeout(ceil(work / machine.macs_per_cycle))
        rows[number].append((start, env.now, layer, size, 0, work))

    for layer, task in enumerate(program.tasks):
        size, work = (ceil(amount / machine.engines) for amount in task)
        env.run(env.all_of([env.process(engine(number, layer, size, work)) for number in range(machine.engines)]))
    spans = {Resource(f"engine{at}", "unit", machine.macs_per_cycle): from_rows(own) for at, own in enumerate(rows)}
    spans[Resource("DRAM", "port", width)] = port.spans()
    return Timeline(env.now, {resource: {BUSY: table} for resource, table in spans.items()})
