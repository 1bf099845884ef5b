"""The RK3588 back end: each product with weights becomes one call, on the NPU, the CPU, or both at once."""

from typing import Annotated, Literal

from pydantic import Field

from archsim.config.machine import Section
from archsim.config.quantities import Count
from archsim.config.rk3588 import Rk3588
from archsim.errors import CompileError
from archsim.isa.rk3588 import Job, Script, validate
from archsim.isa.rk3588_jobs import Mix
from archsim.plan import Compiled, CompileOptions, Layer, Progress
from archsim.workloads.builtin.checkpoint import notes_on_work
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, macs
from archsim.workloads.operators.products import Convolution, FullyConnected
from archsim_compiler.capacity import footprint_as_stored


class Params(Section):
    engine: Literal["npu", "cpu", "split"] = "npu"
    npu_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Of each product's outputs, when split."""
    cpu_cores: Count = 3
    weight_bits: Annotated[float, Field(ge=1, le=32)] = 8


def compile_graph(
    graph: Graph, machine: Rk3588, options: CompileOptions, progress: Progress | None, params: Params
) -> Compiled:
    options.require_defaults(machine)
    footprint = footprint_as_stored(graph, params.weight_bits, values=DType.INT8, sums=DType.INT32)
    footprint.require_fit(graph.name, machine.name, machine.dram.size, "dram.size")
    stages, layers = [], []
    for node in graph.nodes:
        if isinstance(node.operator, Convolution):
            raise CompileError(
                f"{graph.name}: node {node.name} is a convolution, and {machine.name} is modelled for matrix "
                "products only."
            )
        if isinstance(node.operator, FullyConnected):
            stages.append(_jobs(graph, node, params))
            layers.append(Layer(node.output, "fully connected", macs(graph, node)))
    if not stages:
        raise CompileError(
            f"{graph.name}: has no product with weights, which is all that {machine.name} is modelled for."
        )
    script = Script(tuple(stages), is_model=True, origin=graph.name)
    validate(script, machine)
    notes = []
    if others := len(graph.nodes) - len(stages):
        notes.append(f"only products with weights are timed; attention and the other {others} nodes are left out")
    return Compiled(graph.name, machine, (script,), tuple(layers), (), (), graph, (*notes, *notes_on_work(graph)))


def _jobs(graph: Graph, node: Node, params: Params) -> Mix:
    """A model's sizes may exceed what a job file may state, so the jobs are built without its checks."""
    n, k = graph.tensors[node.inputs[1]].shape
    m = graph.tensors[node.output].size // n
    on_npu = round(n * {"npu": 1, "cpu": 0, "split": params.npu_share}[params.engine])
    if m > 1 and on_npu < n:
        raise CompileError(
            f"{graph.name}: node {node.name} has {m} rows, and the CPU was measured with one. Use engine=npu."
        )
    call = Job.model_construct(engine="npu", task="call", m=m, k=k, n=on_npu, weight_bits=params.weight_bits)
    gemv = call.model_copy(update={"engine": "cpu", "task": "gemv", "cores": params.cpu_cores, "n": n - on_npu})
    return tuple(job for job in (call, gemv) if job.outputs)
