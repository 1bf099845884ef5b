"""Makes a Target of a kind of machine that another package provides, through the groups in docs/extending.md."""

from dataclasses import replace
from types import ModuleType
from typing import NamedTuple, cast

from archsim import _registry
from archsim.config.machine import Machine, Section
from archsim.errors import CompileError, InputError
from archsim.isa.program import Program
from archsim.kernel.timeline import Timeline
from archsim.plan import Compiled, CompileOptions, Progress
from archsim.target import Backend, Executor, Formats, Target
from archsim.workloads.attributes import Attributes, from_attributes, to_attributes
from archsim.workloads.graph import Graph, Node, Operator

PLUGIN_OPERATORS = frozenset({
    "conv2d", "depthwise_conv2d", "fully_connected", "matmul", "add", "sub", "mul", "clamp", "table", "function",
    "rescale", "quantize", "dequantize", "flip_sign", "avg_pool2d", "padded_avg_pool2d", "max_pool2d",
    "global_avg_pool", "resize", "reshape", "transpose", "concat", "pad", "slice", "gather", "softmax",
    "tflite_softmax", "layernorm",
})  # fmt: skip
"""All that a plug-in is ever given. The list never grows, so that no release breaks one."""


class FlatNode(NamedTuple):
    """A node as a plug-in sees it: the operator's name, and a table of its attributes."""

    op: str
    name: str
    inputs: tuple[str, ...]
    output: str
    attrs: Attributes

    @property
    def operator(self) -> Operator:
        """For when the plug-in hands the node back, to `macs` for example."""
        return from_attributes(self.op, self.attrs)


def _flat(graph: Graph, machine: Machine) -> Graph:
    nodes = []
    for node in graph.nodes:
        if node.op not in PLUGIN_OPERATORS:
            raise CompileError(
                f"{graph.name}: node {node.name} is a {node.op}, which a machine of kind {machine.kind} cannot be "
                "given. Run the model on a built-in machine."
            )
        nodes.append(FlatNode(node.op, node.name, node.inputs, node.output, to_attributes(node.operator)))
    return replace(graph, nodes=cast(tuple[Node, ...], tuple(nodes)))


class PluginTarget(Target[Machine, Program, Section]):
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self.settings = cast(type[Machine], self._required("machines"))

    @property
    def backend(self) -> Backend[Machine, Section]:
        module = self._required("backends")

        def compile_graph(
            graph: Graph, machine: Machine, options: CompileOptions, progress: Progress | None, params: Section
        ) -> Compiled:
            return module.compile_graph(_flat(graph, machine), machine, options, progress, params)

        def check_size(graph: Graph, machine: Machine) -> None:
            module.check_size(_flat(graph, machine))

        return Backend(module.Params, compile_graph, check_size if hasattr(module, "check_size") else None)

    def simulate(self, program: Program, machine: Machine) -> Timeline:
        return self._required("systems").simulate(program, machine)

    @property
    def executor(self) -> Executor[Machine, Program] | None:
        if not (module := self._optional("executors")):
            return None
        return Executor(module.inspect, module.execute, getattr(module, "RELATIVE_TOLERANCE", None))

    @property
    def formats(self) -> Formats[Machine, Program] | None:
        if not (module := self._optional("formats")):
            return None
        return Formats(
            module.SUFFIXES,
            module.load,
            module.validate,
            module.files,
            module.disassemble,
            has_side_files=getattr(module, "HAS_SIDE_FILES", False),
            named=getattr(module, "named", None),
            bind=getattr(module, "bind", None),
        )

    def _optional(self, role: str) -> ModuleType | None:
        point = _registry.group(f"archsim.{role}").get(self._kind)
        return point.load() if point else None

    def _required(self, role: str) -> ModuleType:
        if not (module := self._optional(role)):
            raise InputError(
                f"Machines of kind {self._kind} have no entry in archsim.{role}. Install the package that provides one."
            )
        return module
