"""ONNX models: float, QDQ and QOperator ones.

`reader` walks the nodes. `folding` computes those whose inputs are constants, and each other one goes, as a `Call`,
to its function in `converters`, which writes Graph nodes through the `Composer`.
"""

from collections.abc import Mapping
from pathlib import Path

from archsim.errors import optional_module
from archsim.workloads.graph import Graph


def read_onnx(path: Path, sizes: Mapping[str, int]) -> Graph:
    """`sizes` binds symbolic dimensions: by their name, as `batch`, or as `resolution`."""
    optional_module("onnx", "onnx")
    from archsim.workloads.importers.onnx.reader import read

    return read(path, sizes)
