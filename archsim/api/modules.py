"""A PyTorch module, or an exported one, as the workload of a Python call."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union, cast

from archsim._calls import plain_inputs
from archsim.api.tensors import Inputs
from archsim.errors import CallError

if TYPE_CHECKING:
    import torch

    from archsim.workloads.importers.pytorch.program import Program

Workload: TypeAlias = Union[str, Path, "torch.nn.Module", "torch.export.ExportedProgram"]
Example: TypeAlias = Union[Inputs, "torch.Tensor", tuple[object, ...], Mapping[str, object]]
"""For a module: its one argument, a tuple of its arguments, or a dict of them by name."""


class Given(NamedTuple):
    workload: str | Path
    """For a module, its name."""
    inputs: Inputs | None
    """None for an example that has only shapes."""
    module: "Program | None" = None


def given(workload: Workload, inputs: Example | None, takes_values: bool = False) -> Given:
    """Exports a module, once for all the runs of a call. Unless the call `takes_values`, inputs are only for that."""
    if isinstance(workload, str | Path):
        if inputs is not None and not takes_values:
            raise CallError(f"{workload}: inputs is here the example of a PyTorch module. Leave it out.")
        return Given(workload, inputs)  # type: ignore[arg-type]
    import torch

    from archsim.workloads.importers.pytorch import exporting

    if isinstance(workload, torch.export.ExportedProgram):
        is_on_meta = any(getattr(each, "is_meta", False) for each in torch.utils._pytree.tree_leaves(inputs))
        values = None if inputs is None or is_on_meta else cast(Inputs, plain_inputs(inputs))
        return Given("exported", values, exporting.from_exported(workload, "exported"))
    program, arrays = exporting.from_module(workload, inputs)
    return Given(program.name, arrays, program)
