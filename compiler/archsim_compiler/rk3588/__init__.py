"""The RK3588 back end: products become calls on the NPU, and every other node a loop on the CPU."""

from archsim.config.rk3588 import Rk3588
from archsim.errors import CompileError
from archsim.isa.rk3588 import Script, validate
from archsim.isa.rk3588_jobs import is_on_host
from archsim.plan import Compiled, CompileOptions, Layer, Progress
from archsim.workloads.builtin.checkpoint import notes_on_work
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, macs
from archsim_compiler.hosting import is_view, routing_notes
from archsim_compiler.rk3588.lowering import Lowering, Params, family_of

__all__ = ["Params", "compile_graph"]


def compile_graph(
    graph: Graph, machine: Rk3588, options: CompileOptions, progress: Progress | None, params: Params
) -> Compiled:
    options.require_defaults(machine)
    storage = params.storage(machine, DType.INT8)
    footprint = storage.footprint(graph, sums=DType.INT32)
    memory = footprint.require_fit(graph.name, machine.name, machine.dram.size, "dram.size")
    lowering = Lowering(graph, machine, params, storage)
    stages, parts, layers, on_host = [], [], list[Layer](), []
    for node in graph.nodes:
        if is_view(graph, node):
            continue
        steps = list(lowering.steps(node))
        stages += [mix for mix, _ in steps]
        parts += [(len(layers), times) for _, times in steps]
        layers.append(Layer(node.output, family_of(node), macs(graph, node)))
        if all(is_on_host(mix) for mix, _ in steps):
            on_host.append(node.name)
    if not stages:
        raise CompileError(f"{graph.name}: only reshapes its input, so nothing would run on {machine.name}.")
    script = Script(tuple(stages), tuple(parts), graph.name)
    validate(script, machine)
    notes = (*notes_on_work(graph), *routing_notes(graph), *params.idle_notes(storage, bool(graph.caches)))
    return Compiled(graph.name, machine, (script,), tuple(layers), (), (), graph, notes, tuple(on_host), memory=memory)
