"""The CENT back end. It runs a model one token at a time, through a pipeline of blocks.

reading.py finds each token's vectors in the Graph, steps.py groups the nodes, blocks.py cuts the steps into blocks,
writer.py emits a block's instructions, and stages.py places them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from archsim.config.cent import Cent
from archsim.errors import CompileError
from archsim.isa.cent.formats import validate
from archsim.isa.cent.program import Group, Passes, SystemProgram
from archsim.isa.cent.state import Values
from archsim.plan import Compiled, CompileOptions, Layer, Progress, endpoints
from archsim.workloads.builtin.checkpoint import notes_on_work
from archsim.workloads.graph import Graph
from archsim_compiler.cent import paper
from archsim_compiler.cent.blocks import Block, blocks_of
from archsim_compiler.cent.capacity import Capacity, check_machine
from archsim_compiler.cent.mapping import Mapping, Params, map_blocks
from archsim_compiler.cent.model import Tensors
from archsim_compiler.cent.paper_sizes import sizes_of
from archsim_compiler.cent.reading import Reading
from archsim_compiler.cent.stages import Lowering
from archsim_compiler.cent.steps import OnHost, steps_of
from archsim_compiler.hosting import routing_notes

__all__ = ["Params", "compile_graph"]


def compile_graph(
    graph: Graph, machine: Cent, options: CompileOptions, progress: Progress | None, params: Params
) -> Compiled:
    options.require_defaults(machine)
    reading = Reading(graph, machine.name)
    if graph.quantised or not graph.is_float:
        raise CompileError(f"{graph.name}: is quantised, and {machine.name} computes in bf16. Give the float model.")
    steps = steps_of(reading, machine.device.banks)
    if all(isinstance(step, OnHost) for step in steps):
        raise CompileError(
            f"{graph.name}: the host would do all of it, so nothing would run on the devices of {machine.name}. "
            "Give a model that has products with weights, such as a decoder block."
        )
    blocks = blocks_of(reading, steps)
    check_machine(blocks, machine)
    mapping = map_blocks(sum(1 for block in blocks if block.name), machine, params)
    if params.program == "paper":
        return _paper(blocks, mapping, machine)
    return _executable(blocks, mapping, machine, params)


def _paper(blocks: Sequence[Block], mapping: Mapping, machine: Cent) -> Compiled:
    graph, sizes, capacity = blocks[0].reading.graph, sizes_of(blocks), Capacity(blocks, mapping, machine)
    notes = notes_on_work(graph)
    if (requests := capacity.requests_in_flight(capacity.least_rows())) < mapping.requests:
        notes += (
            f"the paper counts {mapping.requests} requests in flight, but DRAM holds the caches of only {requests}",
        )
    skeleton = paper.skeleton(graph.name, sizes, mapping, machine)
    *names, embedding, sampling = skeleton.region_names()
    block_macs = sum(layer.macs or 0 for layer in blocks[0].layers)
    layers = [Layer(name, "block", block_macs) for name in names]
    layers += [Layer(embedding, "embedding", sizes.hidden_size * sizes.vocab_size), Layer(sampling, "host", 0)]
    memory = capacity.memory(requests)
    return Compiled(graph.name, machine, (skeleton,), tuple(layers), (), (), graph, notes, memory=memory)


def _executable(blocks: Sequence[Block], mapping: Mapping, machine: Cent, params: Params) -> Compiled:
    reading, graph = blocks[0].reading, blocks[0].reading.graph
    lowering, capacity = Lowering(reading, blocks, mapping, machine), Capacity(blocks, mapping, machine)
    requests, notes = capacity.requests_in_flight(lowering.rows), (*graph.notes, *routing_notes(graph))
    decodes = lowering.samples and reading.tokens == 1 and not graph.excerpt
    if not decodes:
        requests = reading.requests
    elif requests < mapping.requests:
        notes += (
            f"DRAM holds the caches of only {requests} requests, so the {mapping.requests} stages are not all busy",
        )
    inputs, outputs = endpoints(graph, graph.inputs), endpoints(graph, graph.outputs)
    of_token = partial(lowering.program, requests=min(requests, mapping.requests))
    groups = tuple(Group(of_token(0, each[len(each) // 2]), each) for each in _groups(reading.tokens, params.samples))
    finish = partial(_results, graph, lowering.tensors)
    program: SystemProgram | Passes
    if reading.requests == reading.tokens == 1 and decodes == lowering.samples:
        program = replace(groups[0].program, inputs=inputs, outputs=outputs, finish=finish)
    else:
        in_flight = requests if decodes else None
        program = Passes(graph.name, groups, reading.requests, in_flight, of_token, finish, inputs, outputs)
    validate(program, machine)
    layers, memory = tuple(lowering.layers), capacity.memory(requests)
    return Compiled(
        graph.name, machine, (program,), layers, inputs, outputs, graph, notes, lowering.on_host, memory=memory
    )


def _groups(tokens: int, samples: int) -> list[range]:
    """The tokens that are each timed as the one in their middle. The last has the output head, and is alone."""
    edges = sorted({(tokens - 1) * part // (samples - 1) for part in range(samples)} | {tokens})
    return [range(start, stop) for start, stop in pairwise(edges)]


def _results(graph: Graph, tensors: Tensors, known: Values) -> dict[str, np.ndarray]:
    """The outputs, and all else that was read from the devices, to verify them by."""
    read = {name: values for name, values in known.items() if name not in graph.inputs}
    return read | {name: tensors.get(name, known) for name in graph.outputs}
