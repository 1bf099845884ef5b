"""The processor that runs operators which the machine has no instruction for.

It has no cache: each operator streams its operands from DRAM and its result back, while it computes.
"""

from math import ceil

from simpy import Environment

from archsim.config.machine import Machine
from archsim.kernel.events import Process, now
from archsim.kernel.timeline import BUSY, Resource, Timeline, from_rows
from archsim.workloads.graph import Graph


def run_on_host(graph: Graph, first_layer: int, copies: int, machine: Machine, port: Resource) -> Timeline:
    """One hand-over, and then each operator in turn, on the parts of the batch of all `copies` cores."""
    assert machine.host
    env, host = Environment(), machine.host
    working, moving = list[tuple[int, ...]](), list[tuple[int, ...]]()
    operations: dict[int, int] = {}

    def ticks(cycles: float) -> int:
        return round(ceil(cycles) * machine.ticks_per_second / machine.clock)

    def work() -> Process:
        since = 0
        yield env.timeout(ticks(host.call_cycles))
        for layer, node in enumerate(graph.nodes, first_layer):
            operands, result = graph.operands(node), graph.tensors[node.output]
            operations[layer] = copies * node.operator.operations(operands, result)
            read, written = (copies * size for size in node.operator.traffic(operands, result))
            transfer = ticks((read + written) / machine.roofs.dram_bytes_per_cycle)
            if transfer:
                moving.append((now(env), now(env) + transfer, layer, read, written))
            yield env.timeout(max(ticks(operations[layer] / host.ops_per_cycle), transfer))
            working.append((since, now(env), layer, read, written))
            since = now(env)

    env.run(env.process(work()))
    busy, energy = from_rows(working), {}
    if (pj_per_byte := machine.dram_pj_per_byte) is not None:
        energy["host"] = {layer: count * host.pj_per_op * 1e-12 for layer, count in operations.items()}
        energy["DRAM"] = {layer: (read + written) * pj_per_byte * 1e-12 for _, _, layer, read, written in working}
    tables = {Resource("host", "host", host.ops_per_cycle): {BUSY: busy}, port: {BUSY: from_rows(moving)}}
    return Timeline(now(env), tables, critical={"host": busy}, energy=energy)
