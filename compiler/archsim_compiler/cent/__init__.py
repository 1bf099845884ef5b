"""The CENT back end: one decode step of a Llama-family model."""

from functools import lru_cache

import numpy as np

from archsim.config.cent import Cent
from archsim.errors import CompileError
from archsim.isa.cent.formats import validate
from archsim.isa.cent.hardware import hardware_of
from archsim.isa.cent.program import Constants, SystemProgram
from archsim.plan import Compiled, CompileOptions, Layer, Progress, endpoints
from archsim.workloads.builtin.checkpoint import notes_on_work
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
    model = _model(graph, machine)
    config, context = model.config, model.context
    mapping = map_blocks(config.num_hidden_layers, machine, params)
    if params.program == "paper":
        if context * config.num_attention_heads > _MOST_PAPER_SCORES:
            raise CompileError(f"{graph.name}: the paper's trace would be too long to simulate. Shorten the context.")
        skeleton = paper.skeleton(graph.name, config, context, mapping, machine)
        *blocks, embedding, sampling = skeleton.region_names()
        rows = [Layer(name, "block", sum(each.macs or 0 for each in block.layers_of(model, name))) for name in blocks]
        rows += [Layer(embedding, "embedding", config.hidden_size * config.vocab_size), Layer(sampling, "host", 0)]
        return Compiled(graph.name, machine, (skeleton,), tuple(rows), (), (), graph, notes_on_work(graph))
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
        key = "mlp_bias" if ".mlp." in name else "attention_bias"
        raise CompileError(f"{graph.name}: {key} gives {name} a bias, and on {machine.name} only Q, K and V have one.")
    config, context = graph.decoder
    if config.hidden_act != "silu":
        raise CompileError(f"{graph.name}: hidden_act is {config.hidden_act}, and {machine.name} runs only silu.")
    attended, *others = {config.attended(layer, context) for layer in range(config.num_hidden_layers)}
    if others:
        raise CompileError(
            f"{graph.name}: only some layers have the sliding_window (see layer_types and max_window_layers), and "
            f"all blocks are alike on {machine.name}. Keep the context within the window."
        )
    return Model(graph.name, config, hardware_of(machine), attended, attended, weight, biased, context - attended)
