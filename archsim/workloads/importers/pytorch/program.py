"""An exported model as plain data, whether it came from a live module or from a .pt2 file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.fx.node import Argument

from archsim.workloads.graph import Shape


@dataclass(frozen=True)
class Ref:
    """Among the arguments of a step, the value that has this name."""

    name: str


class Spec(NamedTuple):
    shape: Shape
    dtype: torch.dtype


class Step(NamedTuple):
    operator: str
    """Such as aten.add.Tensor. It is only ever looked up, never imported."""
    args: Sequence[Argument]
    kwargs: Mapping[str, Argument]
    results: Sequence[str]
    specs: Sequence[Spec | None]
    """Of each result, if it is a tensor whose size was known at export."""
    module: str
    """The path of the module whose `forward` made this step."""

    @property
    def kind(self) -> str:
        """Such as add."""
        return self.operator.split(".")[:2][-1]


@dataclass(frozen=True)
class Routine:
    inputs: Sequence[str]
    steps: Sequence[Step]
    outputs: Sequence[Argument]

    def every_step(self) -> Iterator[Step]:
        """Also those of the routines that its steps call."""
        for step in self.steps:
            yield step
            for argument in step.args:
                if isinstance(argument, Routine):
                    yield from argument.every_step()


class Stored(NamedTuple):
    """A parameter, a buffer or another constant."""

    name: str
    spec: Spec
    load: Callable[[], torch.Tensor] | None
    """None if it has no values, as on the meta device."""
    is_parameter: bool = False


class Input(NamedTuple):
    name: str
    spec: Spec


class Program(NamedTuple):
    name: str
    origin: str
    """How messages about it begin."""
    routine: Routine
    arguments: Sequence[Stored | Input | object]
    """For each input of the routine. Anything but a Stored or an Input is a value that was fixed at export."""
    outputs: Mapping[str, Argument]
    """By the names that users know."""
    notes: tuple[str, ...] = ()


def leaf_names(keys: Sequence[Argument] | None, children: Sequence[Sequence[str]]) -> list[str]:
    """The path to each leaf of a container, from those within its children. Without `keys` they are numbered."""
    keys = keys if keys and len(keys) == len(children) else range(len(children))
    return [f"{key}.{name}".rstrip(".") for key, names in zip(keys, children, strict=True) for name in names]


def named_outputs(paths: Sequence[str], outputs: Sequence[Argument]) -> dict[str, Argument]:
    """An output that has only a place in a tuple is called output.0, output.1 and so on."""
    if len(paths) != len(outputs):
        paths = list(map(str, range(len(outputs))))
    named = {path: each for path, each in zip(paths, outputs, strict=True) if isinstance(each, Ref)}
    if len(named) == 1 and not any(path[:1].isalpha() for path in named):
        return {"output": named.popitem()[1]}
    return {path if path[:1].isalpha() else f"output.{path}": each for path, each in named.items()}
