"""The XDNA2 back end: a Graph becomes dispatches, ops and images, and work for the host between them."""

from archsim.config.xdna2 import Xdna2
from archsim.errors import CompileError
from archsim.isa.xdna2 import DispatchList, Listing, validate
from archsim.plan import Compiled, CompileOptions, Layer, Progress
from archsim.workloads.builtin.checkpoint import notes_on_work
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph
from archsim_compiler.hosting import routing_notes
from archsim_compiler.xdna2 import decoder, encoder
from archsim_compiler.xdna2.levers import DecoderLevers, EncoderLevers, HeadLevers, Params
from archsim_compiler.xdna2.lowered import Lowered
from archsim_compiler.xdna2.structure import batch_of, head_of, is_decode_step

__all__ = ["Params", "compile_graph"]


def compile_graph(
    graph: Graph, machine: Xdna2, options: CompileOptions, progress: Progress | None, params: Params
) -> Compiled:
    options.require_defaults(machine)
    storage = params.storage(machine, DType.BFLOAT16)
    footprint = storage.footprint(graph, sums=DType.FLOAT32)
    memory = footprint.require_fit(graph.name, machine.name, machine.dram.size, "dram.size")
    decodes, lowered = is_decode_step(graph), Lowered(graph, machine, params, storage)
    (decoder if decodes else encoder).lower(lowered)
    if not lowered.dispatches:
        raise CompileError(f"{graph.name}: has no product with weights, so nothing would run on {machine.name}.")
    listing = Listing(dispatches=lowered.finished())
    notes = [*notes_on_work(graph), *routing_notes(graph), *params.idle_notes(storage, bool(graph.caches))]
    if decodes and not graph.excerpt and (graph.state or head_of(graph)):
        batch = batch_of(graph)
        accepted = sum(params.acceptance**drafted for drafted in range(params.speculate))  # each needs all before it
        listing = listing.model_copy(update={"tokens": batch * accepted, "requests": batch})
        if params.speculate > 1:
            notes.append(f"a step yields {accepted:.2f} tokens at an acceptance rate of {params.acceptance:g}")
    idle_levers = set((EncoderLevers if decodes else DecoderLevers).model_fields)
    idle_levers |= set() if head_of(graph) else set(HeadLevers.model_fields)
    if idle := sorted(params.model_fields_set & idle_levers):
        notes.append(f"{', '.join(idle)}: no effect on {'this decode step' if decodes else 'an encoder or a prefill'}")
    program = DispatchList(listing, graph.name)
    validate(program, machine)
    layers = tuple(lowered.layers.get(name, Layer(name, "host", 0)) for name in program.region_names())
    on_host = tuple(lowered.on_host)
    return Compiled(graph.name, machine, (program,), layers, (), (), graph, tuple(notes), on_host, memory=memory)
