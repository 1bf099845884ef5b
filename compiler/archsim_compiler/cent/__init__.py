"""The CENT back end: one decode step of a Llama-family model."""

from functools import lru_cache

import numpy as np

from archsim.config.cent import Cent
from archsim.errors import CompileError
from archsim.isa.cent.formats import validate
from archsim.isa.cent.hardware import hardware_of
from archsim.isa.cent.program import SystemProgram
from archsim.isa.cent.routines import Constants
from archsim.plan import Compiled, CompileOptions, Layer, Progress, endpoints
from archsim.workloads.builtin.checkpoint import notes_on_work
from archsim.workloads.graph import Graph
from archsim.workloads.operators.products import FullyConnected
from archsim_compiler.cent import block, capacity, paper
from archsim_compiler.cent.mapping import Mapping, Params, map_blocks
from archsim_compiler.cent.model import Model
from archsim_compiler.cent.stages import Lowering

__all__ = ["Params", "compile_graph"]


def compile_graph(
    graph: Graph, machine: Cent, options: CompileOptions, progress: Progress | None, params: Params
) -> Compiled:
    options.require_defaults(machine)
    if graph.excerpt:
        raise CompileError(
            f"{graph.name}: {machine.name} runs only a whole decode step, and this is {graph.excerpt.described}. "
            "Leave out prompt and part."
        )
    if not graph.decoder:
        raise CompileError(f"{graph.name}: {machine.name} runs only the decode step of a Llama-family model.")
    if graph.tensors[graph.outputs[0]].shape[0] > 1:
        raise CompileError(f"{graph.name}: a stage of {machine.name} serves one request at a time. Leave out batch.")
    model = _model(graph, machine)
    capacity.check_machine(model, machine)
    mapping = map_blocks(model.config.num_hidden_layers, machine, params)
    return (_paper if params.program == "paper" else _executable)(graph, model, mapping, machine)


def _paper(graph: Graph, model: Model, mapping: Mapping, machine: Cent) -> Compiled:
    config, rows, notes = model.config, capacity.least_rows(model, mapping), notes_on_work(graph)
    capacity.check_rows(model, mapping, rows)
    if (requests := capacity.requests_that_fit(model, mapping, rows)) < mapping.requests:
        notes += (
            f"the paper counts {mapping.requests} requests in flight, but DRAM holds the caches of only {requests}",
        )
    skeleton = paper.skeleton(graph.name, config, model.context, mapping, machine)
    *blocks, embedding, sampling = skeleton.region_names()
    block_macs = sum(layer.macs or 0 for layer in block.layers_of(model, blocks[0]))
    layers = [Layer(name, "block", block_macs) for name in blocks]
    layers += [Layer(embedding, "embedding", config.hidden_size * config.vocab_size), Layer(sampling, "host", 0)]
    return Compiled(graph.name, machine, (skeleton,), tuple(layers), (), (), graph, notes)


def _executable(graph: Graph, model: Model, mapping: Mapping, machine: Cent) -> Compiled:
    lowering, notes = Lowering(model, mapping), graph.notes
    if (requests := capacity.requests_that_fit(model, mapping, lowering.rows)) < mapping.requests:
        notes += (
            f"DRAM holds the caches of only {requests} requests, so the {mapping.requests} stages are not all busy",
        )
    layers, inputs, outputs = tuple(lowering.layers()), endpoints(graph, graph.inputs), endpoints(graph, graph.outputs)
    program = SystemProgram(
        graph.name,
        tuple(lowering.stages()),
        tuple(layer.name for layer in layers),
        Constants(model.config.hidden_size, model.config.rms_norm_eps, model.context),
        requests,
        inputs,
        outputs,
    )
    validate(program, machine)
    return Compiled(graph.name, machine, (program,), layers, inputs, outputs, graph, notes, ("embedding",))


def _model(graph: Graph, machine: Cent) -> Model:
    assert graph.decoder

    @lru_cache(maxsize=3)  # and not the tensors' own caches, which would come to hold the whole model
    def weight(name: str) -> np.ndarray:
        make = graph.tensors[name].make_value
        assert make
        return make()

    products = (node for node in graph.nodes if isinstance(node.operator, FullyConnected))
    biased = frozenset(node.name for node in products if not graph.tensors[node.inputs[2]].is_zero)
    if name := min((name for name in biased if not name.endswith(("q_proj", "k_proj", "v_proj"))), default=None):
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
