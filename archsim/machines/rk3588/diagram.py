"""The RK3588's block diagram, from a machine's settings."""

from archsim.config.diagram import Block, Cause, Diagram, Wire
from archsim.config.rk3588 import Rk3588
from archsim.workloads.footprint import shown_bytes

_CAUSES = {
    "DRAM": Cause("DRAM", "DRAM", "DRAM bandwidth"),
    "NPU": Cause("the NPU's cores", "NPU", "NPU cores"),
    "task gap": Cause("the gaps between the NPU's tasks", "NPU", "NPU task gap"),
    "CPU": Cause("the CPU", "CPU", "CPU loops"),
    "GPU": Cause("the GPU", "GPU"),
    "staging": Cause("the host's copies", "staging", "host staging"),
}


def diagram(machine: Rk3588) -> Diagram:
    clients = (
        Block("NPU", 0, 0, (f"{machine.npu.cores} x {machine.npu.macs_per_cycle:,} MACs",)),
        Block("GPU", 0, 1),
        Block("CPU", 2, 0, (f"{machine.cpu.cores} cores",)),
        Block("staging", 2, 1, ("the host's copies",)),
    )
    dram = Block("DRAM", 1, 0.5, (shown_bytes(machine.dram.size), f"{machine.dram.bytes_per_second / 1e9:.3g} GB/s"))
    return Diagram((dram, *clients), tuple(Wire("DRAM", client.name, True) for client in clients), _CAUSES)
