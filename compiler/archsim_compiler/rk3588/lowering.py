"""The jobs of each node."""

from collections import Counter
from collections.abc import Iterator
from math import ceil, prod
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from archsim.config.quantities import Count
from archsim.config.rk3588 import SUM_BYTES, Rk3588
from archsim.isa.rk3588_jobs import CpuWork, Job, Mix
from archsim.workloads.graph import Graph, Node
from archsim.workloads.operators.attention import Attention
from archsim.workloads.operators.experts import Experts
from archsim.workloads.operators.products import Conv2d, FullyConnected, Matmul
from archsim_compiler.hosting import HostWork, host_work, score_passes
from archsim_compiler.storage import Storage, StorageParams


class Params(StorageParams):
    engine: Literal["npu", "cpu", "split"] = "npu"
    npu_share: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Of each product's outputs, when split."""
    cpu_cores: Count | None = None
    """By default three, the most that were measured."""
    weight_bits: Annotated[float, Field(ge=1, le=32)] = 8


class Step(NamedTuple):
    mix: Mix
    times: int = 1


def family_of(node: Node) -> str:
    return node.op.replace("_", " ")


class Lowering:
    """A model's sizes may exceed what a job file may state, so the jobs are built without its checks."""

    def __init__(self, graph: Graph, machine: Rk3588, params: Params, storage: Storage) -> None:
        self._graph, self._machine, self._storage = graph, machine, storage
        self._npu_share = {"npu": 1, "cpu": 0, "split": params.npu_share}[params.engine]
        self._cores = params.cpu_cores or min(3, machine.cpu.cores)
        self._value_bytes = storage.values.nbytes(1)

    def steps(self, node: Node) -> Iterator[Step]:
        """A product of two activations goes to the NPU only if it has the rows to repay a call for each head."""
        graph, storage = self._graph, self._storage
        operands, result = graph.operands(node), graph.tensors[node.output]
        match node.operator:
            case FullyConnected():
                n, k = operands[1].shape
                yield from self._with_weights(result.size // n, k, n)
            case Conv2d(groups=groups) if groups == 1 or operands[1].shape[3] > 1:
                # Staging the input lays each pixel's window out as a row.
                n, *window = operands[1].shape
                yield from self._with_weights(result.size // n, prod(window), n // groups, times=groups)
            case Matmul() if self._npu_share and result.shape[1] > 1:
                heads, k, n = operands[1].shape
                yield from self._product(result.shape[1], k, n, storage.values.bits, heads)
            case Attention() if self._npu_share and result.shape[2] > 1:
                yield from self._attention(node)
            case Experts() as experts:
                yield from self._experts(node, experts)
            case _:
                yield self._on_cpu(host_work(graph, node, storage.values, storage.cache))

    def _attention(self, node: Node) -> Iterator[Step]:
        """The query heads that share a key head are the rows of one call, whose weights are the keys or values."""
        sizes, cache = Attention.sizes(self._graph.operands(node)), self._storage.cache
        groups, rows, scores = sizes.batch * sizes.kv_heads, sizes.sharing * sizes.queries, prod(sizes.scores)
        new = groups * sizes.keys * (sizes.size + sizes.value_size)
        yield self._on_cpu(HostWork(new * self._value_bytes, cache.nbytes(new), values=new))
        yield from self._product(rows, sizes.size, sizes.positions, cache.bits, groups)
        yield self._pass(scores, passes=score_passes(node))
        yield from self._product(rows, sizes.positions, sizes.value_size, cache.bits, groups)

    def _experts(self, node: Node, experts: Experts) -> Iterator[Step]:
        """Each expert that is in use takes its own tokens, so its weights are read once."""
        operands = self._graph.operands(node)
        _, inner, width = operands[2].shape
        routes = experts.routes(operands)
        yield self._pass(operands[1].size, passes=experts.chosen)
        for rows, count in sorted(Counter(np.bincount(routes.ravel()).tolist()).items()):
            if rows:
                yield from self._with_weights(rows, width, inner, times=2 * count)
                yield self._pass(count * rows * inner, operands=2, passes=3)
                yield from self._with_weights(rows, inner, width, times=count)
        yield self._pass(operands[0].size, operands=experts.chosen, passes=experts.chosen)

    def _with_weights(self, m: int, k: int, n: int, times: int = 1) -> Iterator[Step]:
        return self._product(m, k, n, self._storage.bits_with_scales(k), times)

    def _product(self, m: int, k: int, n: int, bits: float, times: int) -> Iterator[Step]:
        """Several rows with a K that is too long for a tile take several calls, whose results the CPU adds."""
        npu, on_npu = self._machine.npu, round(n * self._npu_share)
        longest = max(min(npu.most_k, npu.tile_bytes // npu.tile_step_rows // self._value_bytes), 1)
        parts = ceil(k / longest) if m > 1 and on_npu else 1
        for depth, calls in _counted(k // parts, k // parts + 1, parts - k % parts, k % parts):
            for rows, bands in self._bands(m, depth, n, bits):
                yield Step(self._mix(rows, depth, on_npu, n - on_npu, bits), times * calls * bands)
        if parts > 1:
            sums = times * m * n
            yield self._on_cpu(HostWork(SUM_BYTES * parts * sums, SUM_BYTES * sums, values=parts * sums))

    def _bands(self, m: int, k: int, n: int, bits: float) -> list[tuple[int, int]]:
        """Rows, and how often. The whole tiles of a large product are alike, so one is simulated for them all."""
        whole = self._call(m, k, n, bits)
        if not self._npu_share or whole.traffic(self._machine) <= self._machine.sample.most_weight_bytes:
            return [(m, 1)]
        tile = whole.tile_rows(self._machine)
        return _counted(tile, m % tile, m // tile, int(m % tile > 0))

    def _mix(self, m: int, k: int, on_npu: int, on_cpu: int, bits: float) -> Mix:
        jobs = [self._call(m, k, on_npu, bits)] if on_npu else []
        if on_cpu:
            gemv = self._call(m, k, on_cpu, bits).model_copy(
                update={"engine": "cpu", "task": "gemv", "cores": self._cores}
            )
            read = gemv.weight_bytes(on_cpu) + m * k * self._value_bytes
            jobs += [gemv] if m == 1 else self._on_cpu(HostWork(read, SUM_BYTES * m * on_cpu, m * k * on_cpu)).mix
        return tuple(jobs)

    def _call(self, m: int, k: int, n: int, bits: float) -> Job:
        value_bits = self._storage.values.bits
        return Job.model_construct(engine="npu", task="call", m=m, k=k, n=n, weight_bits=bits, value_bits=value_bits)

    def _pass(self, size: int, operands: int = 1, passes: int = 1) -> Step:
        size_bytes = size * self._value_bytes
        return self._on_cpu(HostWork(operands * size_bytes, size_bytes, values=passes * size))

    def _on_cpu(self, work: HostWork) -> Step:
        return Step((CpuWork.model_construct(cores=self._cores, **work._asdict()),))


def _counted(first: int, second: int, firsts: int, seconds: int) -> list[tuple[int, int]]:
    """Two sizes and how often each occurs, without one that never does."""
    return [(size, count) for size, count in ((first, firsts), (second, seconds)) if count]
