"""XDNA2's block diagram, from a machine's settings."""

from itertools import pairwise

from archsim.config.diagram import Block, Cause, Diagram, Wire
from archsim.config.xdna2 import Xdna2
from archsim.workloads.footprint import shown_bytes

_CAUSES = {
    "reload": Cause("reloads of the array", "control", "reload speed"),
    "launch": Cause("the launch of dispatches", "control", "launch speed"),
    "config": Cause("the configuration of ops", "control", "config and sync speed"),
    "sync": Cause("the sync between ops", "control", "config and sync speed"),
    "transfer": Cause("transfers from DRAM", "DMA", "DRAM bandwidth"),
    "compute": Cause("the compute tiles", "tiles", "tiles"),
    "host": Cause("the host", "host", "host"),
}


def diagram(machine: Xdna2) -> Diagram:
    array, control = machine.array, machine.control
    blocks = (
        Block("host", 0, 0),
        Block("DRAM", 0, 1, (shown_bytes(machine.dram.size), f"{machine.dram.peak_gb_s:g} GB/s")),
        Block("control", 1, 0, (f"launch {control.launch_us:,g} us", f"reload {control.reload_us:,g} us")),
        Block("fabric", 1, 1, (f"up to {machine.fabric.wide_gb_s:g} GB/s",)),
        Block("DMA", 2, 1, (f"{machine.dma.bytes_per_cycle:g} bytes a cycle",)),
        Block("memory tile", 3, 1, (shown_bytes(array.memtile_size),)),
        Block(
            "tiles",
            4,
            1,
            (f"{array.tiles_per_column} x {array.macs_per_cycle} MACs", f"{shown_bytes(array.l1_size)} each"),
        ),
    )
    path = ["host", "DRAM", "fabric", "DMA", "memory tile", "tiles"]
    wires = (
        *(Wire(*pair, is_two_way=True) for pair in pairwise(path)),
        Wire("host", "control"),
        Wire("control", "DMA"),
    )
    return Diagram(blocks, wires, _CAUSES, (2, f"each of {array.columns} columns"))
