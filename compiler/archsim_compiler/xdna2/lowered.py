"""What both lowerings build: dispatches, and the host's work between them."""

from archsim.config.xdna2 import Xdna2
from archsim.isa.xdna2 import Dispatch, HostOp
from archsim.isa.xdna2_ops import Kind, Op
from archsim.plan import Layer
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Node, macs
from archsim.workloads.operators.experts import Experts
from archsim_compiler.hosting import HostWork, host_work
from archsim_compiler.storage import Storage
from archsim_compiler.xdna2.levers import Params

HOST_VALUES = DType.FLOAT32
"""The array's products give float32, and the host goes on in that."""
_NS_PER_US = 1000


class Lowered:
    def __init__(self, graph: Graph, machine: Xdna2, params: Params, storage: Storage) -> None:
        self.graph, self.machine, self.params, self.storage = graph, machine, params, storage
        self.dispatches: list[Dispatch] = []
        self.layers: dict[str, Layer] = {}
        self.on_host: list[str] = []
        self._waiting: list[HostOp] = []

    def op(self, node: Node, kind: Kind, **keys: object) -> Op:
        """An op of the node's layer. The layer's family is the kind of its first op."""
        if node.output not in self.layers or self.layers[node.output].family == "host":
            self.layers[node.output] = Layer(node.output, kind, macs(self.graph, node))
        narrow = {"value_bits": 8} if self.storage.values is DType.INT8 else {}
        return Op.model_validate({"kind": kind, "name": node.output, **narrow, **keys})

    def of_weights(self, k: int) -> dict[str, object]:
        """The keys of a product whose outputs each sum so many weights."""
        bits = self.storage.bits_with_scales(k)
        keys: dict[str, object] = {} if bits == DType.BFLOAT16.bits else {"weight_bits": bits}
        return keys | ({"resident_weights": True} if self.params.resident_weights else {})

    def dispatch(self, **fields: object) -> None:
        """It follows the host's work so far."""
        before = {"before": tuple(self._waiting)} if self._waiting else {}
        self.dispatches.append(Dispatch.model_validate(fields | before))
        self._waiting = []

    def finished(self) -> tuple[Dispatch, ...]:
        *others, last = self.dispatches
        return (*others, last.model_copy(update={"after": tuple(self._waiting)}) if self._waiting else last)

    def leave_to_host(self, node: Node) -> None:
        self.on_host.append(node.name)
        self.charge_host(node, host_work(self.graph, node, HOST_VALUES, self.storage.cache))

    def charge_host(self, node: Node, work: HostWork) -> None:
        cpu = self.machine.cpu
        streamed = max(work.read_bytes + work.written_bytes, HOST_VALUES.nbytes(work.values))
        self._host_op(node, (streamed / cpu.gb_s + work.macs / cpu.macs_per_ns) / _NS_PER_US)

    def head_on_host(self, node: Node, rows: int) -> None:
        """The first row takes the measured time, which goes on reading the weights. Others add only arithmetic."""
        cpu, weights = self.machine.cpu, self.words_of(node) * self.graph.tensors[node.inputs[1]].shape[1]
        further_rows_us = (rows - 1) * weights / cpu.macs_per_ns / _NS_PER_US
        self.on_host.append(node.name)
        self._host_op(node, cpu.head_us * weights / cpu.head_weights + further_rows_us)

    def choose_experts(self, node: Node, experts: Experts) -> None:
        scores = self.graph.tensors[node.inputs[1]]
        self.on_host.append(node.name)
        self.charge_host(node, HostWork(HOST_VALUES.nbytes(scores.size), 0, values=experts.chosen * scores.size))

    def words_of(self, head: Node) -> int:
        words = self.graph.tensors[head.inputs[1]].shape[0]
        return min(words, self.params.vocabulary or words)

    def _host_op(self, node: Node, microseconds: float) -> None:
        self.layers.setdefault(node.output, Layer(node.output, "host", macs(self.graph, node)))
        self._waiting.append(HostOp(name=node.output, us=round(microseconds, 6)))
