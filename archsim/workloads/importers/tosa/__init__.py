"""TOSA as MLIR text, quantised or float: version 1.0, and the drafts that MLIR 20 prints.

`syntax` and `text` split the file, `reader` walks a function's statements, and `converters` has each operator.
"""

from pathlib import Path

from archsim.workloads.graph import Graph
from archsim.workloads.importers.tosa.reader import Reader


def read_tosa(path: Path, function: str | None = None) -> Graph:
    """By default the function is @main, or the only one that is public."""
    return Reader(path).graph(function)
