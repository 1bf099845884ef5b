"""The AMD XDNA2 NPU."""
