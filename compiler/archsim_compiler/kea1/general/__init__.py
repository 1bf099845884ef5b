"""The stages for a machine with a general vector unit. docs/compiler.md walks through them.

expansion.expand      Graph -> a Graph of primitives
fusing.fuse           primitives -> Kernels over Views of Arrays
layouts.lay_out       Arrays -> blocks on chip, or DRAM
tiling.Tiler.map      Kernel -> Mapping
order.ordered         Mappings -> Steps in order
lower.lower           Steps -> Tasks, which are scheduled and emitted as KEA-1's are
"""
