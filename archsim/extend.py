"""What another package needs to add a kind of machine. This module is public; docs/extending.md is its guide."""

from archsim.config.machine import Machine, Roofs, Section
from archsim.isa.program import TimingOnly
from archsim.kernel.timeline import BUSY, Resource, Timeline, from_rows
from archsim.memory.fifo_port import FifoPort
from archsim.memory.port import SharedPort
from archsim.plan import Compiled, Layer
from archsim.workloads.graph import Graph, macs

__all__ = [
    "BUSY",
    "Compiled",
    "FifoPort",
    "Graph",
    "Layer",
    "Machine",
    "Resource",
    "Roofs",
    "Section",
    "SharedPort",
    "Timeline",
    "TimingOnly",
    "from_rows",
    "macs",
]
