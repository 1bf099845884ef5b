"""KEA-1's block diagram, from a machine's settings."""

from archsim.config.diagram import Block, Cause, Diagram, Wire
from archsim.config.kea1 import Kea1
from archsim.workloads.footprint import shown_bytes

_DATAFLOWS = {"ws": "weight", "os": "output", "is": "input"}
_CAUSES = {
    "MXU": Cause("the matrix unit", "MXU", "MXU columns"),
    "DWU": Cause("the depthwise unit", "DWU", "DWU"),
    "VPU": Cause("the vector unit", "VPU", "VPU"),
    "DRAM": Cause("DRAM", "DRAM", "DRAM bandwidth"),
    "DMA": Cause("the DMA engines", "DMA"),
    "dispatcher": Cause("the dispatch of instructions", "IMEM"),
    "host": Cause("the host", "host", "host"),
    "launch": Cause("the launch of programs"),
}


def diagram(machine: Kea1) -> Diagram:
    mxu, dwu, vpu = machine.mxu, machine.dwu, machine.vpu
    arrays = f"{mxu.arrays} of " if mxu.arrays > 1 else ""
    sparse = f", {'N:M' if mxu.sparsity is True else mxu.sparsity}" if mxu.sparsity else ""
    port = f"{machine.port_bytes_per_cycle * machine.clock / 1e9:,.4g} GB/s, {machine.dram.model}"
    engines = f"{machine.dma.engines} x {machine.engine_bytes_per_cycle:,.4g} B a cycle"
    blocks = [
        Block("DRAM", 0, 1, (shown_bytes(machine.dram.size), port)),
        Block("host", 0, 2, (f"{machine.host.ops_per_cycle:,} operations a cycle",)),
        Block("IMEM", 1, 0, (f"{machine.imem_instructions:,} instructions", "dispatched to all units")),
        Block("DMA", 1, 1, (engines,)),
        Block("MXU", 3, 0, (f"{arrays}{mxu.rows} x {mxu.cols}{sparse}", f"{_DATAFLOWS[mxu.dataflow]}-stationary")),
        Block("DWU", 3, 1, (f"{dwu.lanes} lanes x {dwu.macs_per_lane} MACs",)),
        Block("VPU", 3, 2, (f"{vpu.lanes:,} lanes", *([f"{vpu.special_lanes} special lanes"] if vpu.general else []))),
    ]
    wires = [Wire("DRAM", "DMA", True), Wire("DRAM", "host", True)]
    if machine.spm:
        blocks.append(Block("SPM", 2, 1, (shown_bytes(machine.spm.size),)))
        wires += [Wire("SPM", unit, True) for unit in ("DMA", "MXU", "DWU", "VPU")]
    else:
        blocks += [
            Block("SPM_W", 2, 0.4, (f"{shown_bytes(machine.spm_w.size)} of weights",)),
            Block("SPM_A", 2, 1.6, (f"{shown_bytes(machine.spm_a.size)} of activations",)),
            Block("ACC", 4, 1, (f"{shown_bytes(machine.acc.size)} of sums",)),
        ]
        wires += [Wire(memory, unit) for memory in ("SPM_W", "SPM_A") for unit in ("MXU", "DWU")]
        wires += [Wire("DMA", "SPM_W"), Wire("DMA", "SPM_A", True), Wire("SPM_A", "VPU", True)]
        wires += [Wire("MXU", "ACC"), Wire("DWU", "ACC"), Wire("ACC", "VPU")]
    if shared := machine.shared_memory:
        blocks.append(Block("shared memory", 0, 0, (shown_bytes(shared.size), f"{shared.gb_s:,.4g} GB/s")))
        wires.append(Wire("shared memory", "DMA", True))
    frame = (1, f"each of {machine.cores} cores") if machine.cores > 1 else None
    return Diagram(tuple(blocks), tuple(wires), _CAUSES, frame)
