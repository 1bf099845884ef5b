"""The XDNA2 back end: a Graph becomes dispatches, ops and images."""

from archsim.config.xdna2 import Xdna2
from archsim.errors import CompileError
from archsim.isa.xdna2 import DispatchList, Listing, validate
from archsim.plan import Compiled, CompileOptions, Layer, Progress
from archsim.workloads.builtin.checkpoint import notes_on_work
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph
from archsim_compiler.capacity import footprint_as_stored
from archsim_compiler.xdna2 import decoder, encoder
from archsim_compiler.xdna2.levers import DecoderLevers, EncoderLevers, Params

__all__ = ["Params", "compile_graph"]


def compile_graph(
    graph: Graph, machine: Xdna2, options: CompileOptions, progress: Progress | None, params: Params
) -> Compiled:
    options.require_defaults(machine)
    if graph.excerpt:
        raise CompileError(
            f"{graph.name}: of a language model, {machine.name} is modelled only for a whole decode step, and this is "
            f"{graph.excerpt.described}. Leave out prompt and part."
        )
    footprint = footprint_as_stored(graph, params.weight_bits, values=DType.BFLOAT16, sums=DType.FLOAT32)
    footprint.require_fit(graph.name, machine.name, machine.dram.size, "dram.size")
    decodes = bool(graph.state or graph.decoder)
    lowered = (decoder if decodes else encoder).lower(graph, machine, params)
    if not lowered.dispatches:
        raise CompileError(f"{graph.name}: has no product with weights, so nothing would run on {machine.name}.")
    listing, notes = Listing(dispatches=tuple(lowered.dispatches)), list(notes_on_work(graph))
    if decodes:
        batch = decoder.batch_of(graph)
        accepted = sum(params.acceptance**drafted for drafted in range(params.speculate))  # each needs all before it
        listing = listing.model_copy(update={"tokens": batch * accepted, "requests": batch})
        if params.speculate > 1:
            notes.append(f"a step yields {accepted:.2f} tokens at an acceptance rate of {params.acceptance:g}")
    elif lowered.on_host:
        notes.append("the host's time is only its copies for each dispatch; the nodes that it runs are not timed")
    other_levers = EncoderLevers if decodes else DecoderLevers
    if idle := sorted(params.model_fields_set & other_levers.model_fields.keys()):
        notes.append(f"{', '.join(idle)}: no effect on {'a decode step' if decodes else 'an encoder'}")
    program = DispatchList(listing, graph.name)
    validate(program, machine)
    layers = tuple(lowered.layers.get(name, Layer(name, "host", 0)) for name in program.region_names())
    return Compiled(graph.name, machine, (program,), layers, (), (), graph, tuple(notes), tuple(lowered.on_host))
