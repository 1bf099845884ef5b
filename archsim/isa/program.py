"""What the rest of archsim knows about a program of any machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Endpoint:
    """An input or output, dense and unpadded. A real value is `scale * (stored - zero_point)`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None = None
    zero_point: int = 0


class Program(Protocol):
    def __len__(self) -> int:
        """The number of instructions."""

    @property
    def inputs(self) -> tuple[Endpoint, ...]: ...

    @property
    def outputs(self) -> tuple[Endpoint, ...]: ...

    @property
    def metadata(self) -> Mapping[str, Any]: ...

    def region_names(self) -> list[str]:
        """The layers of a program that has no layer table: the regions that it marks."""

    def annotated(self, **metadata: Any) -> "Program":
        """The same program, to be stored with more metadata."""


class TimingOnly:
    """A base for programs that compute no values and store no metadata."""

    inputs: tuple[Endpoint, ...] = ()
    outputs: tuple[Endpoint, ...] = ()

    @property
    def metadata(self) -> Mapping[str, Any]:
        return {}

    def region_names(self) -> list[str]:
        return []

    def annotated(self, **metadata: Any) -> Any:
        return self
