"""From a Graph of primitives to Kernels over Views."""
