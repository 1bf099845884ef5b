"""The CENT back end: one decode step of a Llama-family model."""

from functools import lru_cache

import numpy as np

from archsim.config.cent import Cent
from archsim.errors import CompileError
from archsim.isa.cent.formats import validate
from archsim.isa.cent.hardware import hardware_of
from archsim.isa.cent.program import Constants, SystemProgram
from archsim.plan import Compiled, CompileOptions, Layer, Progress, endpoints
from archsim.workloads.graph import Graph
from archsim_compiler.cent import block, paper
from archsim_compiler.cent.mapping import Params, map_blocks
from archsim_compiler.cent.model import Model
from archsim_compiler.cent.stages import Lowering

__all__ = ["Params", "compile_graph"]

_MOST_PAPER_SCORES = 2**23


def compile_graph(
    graph: Graph, machine: Cent, options: CompileOptions, progress: Progress | None, params: Params
) -> Compiled:
    options.require_defaults(machine)
    if not graph.decoder:
        raise CompileError(f"{graph.name}: {machine.name} runs only the decode step of a Llama-family model.")
    if graph.tensors[graph.outputs[0]].shape[0] > 1:
        raise CompileError(f"{graph.name}: a stage of {machine.name} serves one request at a time. Leave out batch.")
    config, context = graph.decoder
    mapping = map_blocks(config.num_hidden_layers, machine, params)
    model = _model(graph, machine)
    if params.program == "paper":
        if context * config.num_attention_heads > _MOST_PAPER_SCORES:
            raise CompileError(f"{graph.name}: the paper's trace would be too long to simulate. Shorten the context.")
        skeleton = paper.skeleton(graph.name, config, context, mapping, machine)
        *blocks, embedding, sampling = skeleton.region_names()
        rows = [Layer(name, "block", sum(each.macs or 0 for each in block.layers_of(model, name))) for name in blocks]
        rows += [Layer(embedding, "embedding", config.hidden_size * config.vocab_size), Layer(sampling, "host", 0)]
        return Compiled(graph.name, machine, (skeleton,), tuple(rows), (), (), graph)
    lowering = Lowering(model, mapping)
    layers, ends = tuple(lowering.layers()), (endpoints(graph, graph.inputs), endpoints(graph, graph.outputs))
    constants = Constants(config.hidden_size, config.rms_norm_eps, context)
    names = tuple(layer.name for layer in layers)
    program = SystemProgram(graph.name, tuple(lowering.stages()), names, constants, mapping.requests, *ends)
    validate(program, machine)
    return Compiled(graph.name, machine, (program,), layers, *ends, graph, graph.notes, left_to_host=("embedding",))


def _model(graph: Graph, machine: Cent) -> Model:
    assert graph.decoder

    @lru_cache(maxsize=3)  # and not the tensors' own caches, which would come to hold the whole model
    def weight(name: str) -> np.ndarray:
        make = graph.tensors[name].make_value
        assert make
        return make()

    products = (node for node in graph.nodes if node.op == "fully_connected")
    biased = frozenset(node.name for node in products if not graph.tensors[node.inputs[2]].is_zero)
    for name in sorted(name for name in biased if not name.endswith(("q_proj", "k_proj", "v_proj"))):
        raise CompileError(f"{graph.name}: {name} has a bias, and on {machine.name} only Q, K and V may.")
    config, context = graph.decoder
    return Model(graph.name, config, hardware_of(machine), context, context, weight, biased)
