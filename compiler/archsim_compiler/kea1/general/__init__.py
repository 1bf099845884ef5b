"""The stages for a machine with a general vector unit. `steps` runs them, and docs/compiler.md walks through them.

expansion.expand            Graph -> a Graph of primitives
matching.fusing.fuse        primitives -> Kernels over Views of Arrays
mapping.layouts.lay_out     Arrays -> blocks on chip, or DRAM
mapping.tiling.Tiler.map    Kernel -> Mapping
mapping.order.ordered       Mappings -> Steps in order
lowering.lower.lower        Steps -> Tasks, which are scheduled and emitted as KEA-1's are
"""
