"""The RK3588 back end: each product with weights becomes one call, on the NPU, the CPU, or both at once."""

from typing import Annotated, Literal

from pydantic import Field

from archsim.config.machine import Section
from archsim.config.quantities import Count
from archsim.config.rk3588 import Rk3588
from archsim.errors import CompileError
from archsim.isa.rk3588 import Job, Script, validate
from archsim.plan import Compiled, CompileOptions, Layer, Progress
from archsim.workloads.builtin.checkpoint import notes_on_work
from archsim.workloads.graph import Graph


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
    share = {"npu": 1, "cpu": 0, "split": params.npu_share}[params.engine]
    stages, layers = [], []
    for node in graph.nodes:
        if "conv" in node.op:
            raise CompileError(
                f"{graph.name}: node {node.name} is a convolution, and {machine.name} is modelled for matrix "
                "products only."
            )
        if node.op == "fully_connected":
            n, k = graph.tensors[node.inputs[1]].shape
            m, on_npu = graph.tensors[node.output].size // n, round(n * share)
            if m > 1 and on_npu < n:
                raise CompileError(
                    f"{graph.name}: node {node.name} has {m} rows, and the CPU was measured with one. Use engine=npu."
                )
            shape = {"m": m, "k": k, "weight_bits": params.weight_bits}
            parts = (("npu", "call", None, on_npu), ("cpu", "gemv", params.cpu_cores, n - on_npu))
            jobs = (
                {"engine": engine, "task": task, "cores": cores, "n": outputs}
                for engine, task, cores, outputs in parts
                if outputs
            )
            stages.append(tuple(Job.model_construct(**job, **shape) for job in jobs))  # type: ignore[arg-type]
            layers.append(Layer(node.output, "fully connected", m * k * n))
    if not stages:
        raise CompileError(
            f"{graph.name}: has no product with weights, which is all that {machine.name} is modelled for."
        )
    validate(script := Script(tuple(stages), is_model=True, origin=graph.name), machine)
    others = len(graph.nodes) - len(stages)
    notes = (
        (f"only products with weights are timed; attention and the other {others} nodes are left out",)
        if others
        else ()
    )
    return Compiled(graph.name, machine, (script,), tuple(layers), (), (), graph, notes + notes_on_work(graph))
