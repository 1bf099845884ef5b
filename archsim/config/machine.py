"""What every kind of machine declares."""

from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Annotated, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from archsim.config.quantities import Count, Cycles, Frequency, NotNegative, Version
from archsim.config.sparsity import DENSE, Pattern


class Section(BaseModel):
    """A block of settings that cannot change and takes no unknown key."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, coerce_numbers_to_str=True)


class Host(Section):
    ops_per_cycle: Count
    call_cycles: Cycles
    pj_per_op: NotNegative = 20


class Roofs(NamedTuple):
    """Peak rates. The first of `macs_per_cycle` is the main compute unit, which sets the ridge."""

    macs_per_cycle: dict[str, float]
    dram_bytes_per_cycle: float
    array: tuple[int, int] | None = None
    """The rows and columns of the main unit, if it is an array."""


class Silicon(NamedTuple):
    node: str
    area_mm2: dict[str, float]
    leakage_watts: float


class Machine(Section):
    """A frozen description of a machine. Time is counted in ticks; `clock` is what `cycles` counts."""

    integer_only: ClassVar[bool] = False
    """Whether float Graphs must be quantised for this machine."""

    version: Version = 1
    kind: str
    name: str
    clock: Annotated[Frequency, Field(ge=1, le=10**12)]
    host: Host | None = None
    """Needed where a plan can have host steps."""
    not_modelled: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def ticks_per_second(self) -> int:
        return self.clock

    @property
    def unmodelled(self) -> tuple[str, ...]:
        """`not_modelled`, and what the switches that are off leave out."""
        return self.not_modelled

    @cached_property
    def silicon(self) -> Silicon | None:
        """None where no source gives figures."""
        return None

    @property
    def dram_pj_per_byte(self) -> float | None:
        """None for a machine without energy figures."""
        return None

    @property
    def host_remedy(self) -> str:
        """How to take work off the host, as a sentence."""
        return "Set host.ops_per_cycle and host.call_cycles to those of your host."

    @property
    def main_resources(self) -> dict[str, tuple[str, ...]]:
        """For `--what-if`: the keys that double each. One that starts with / is halved."""
        return {}

    @property
    def has_sparsity(self) -> bool:
        return False

    def sparse_form(self, pattern: Pattern) -> Pattern:
        """That in which it stores and multiplies weights of this pattern. DENSE if it cannot skip their zeros."""
        return DENSE

    def setting(self, key: str) -> object:
        return reduce(getattr, key.split("."), self)

    @cached_property
    def roofs(self) -> Roofs:
        raise NotImplementedError

    def _share_of_peak(self, activations: str) -> float:
        """Of the MACs in `roofs`, which count the fastest format, for activations of this type."""
        return 1


def share_of_peak(machine: Machine, precision: str | None) -> float:
    """Of the MACs in its `roofs`, what a run in this precision can reach."""
    if not precision:
        return 1
    if precision == "fp8":
        return machine._share_of_peak("float8_e4m3fn")
    return machine._share_of_peak("bfloat16" if precision.endswith("16") else "int8")


def peak_macs(machine: Machine, precision: str | None) -> dict[str, float]:
    """A cycle, by unit."""
    share = share_of_peak(machine, precision)
    return {unit: macs * share for unit, macs in machine.roofs.macs_per_cycle.items()}


def doubled_settings(machine: Machine, resource: str) -> dict[str, float | None]:
    """Those that double one of its main resources."""
    return dict(_doubling(machine, key) for key in machine.main_resources[resource])


def _doubling(machine: Machine, marked_key: str) -> tuple[str, float | None]:
    """The key and its new value. A leading / marks a delay, which is halved."""
    key = marked_key.removeprefix("/")
    value = machine.setting(key)
    if not isinstance(value, int | float):  # it is unset
        return key, None
    if key == marked_key:
        return key, 2 * value
    return key, (value + 1) // 2 if isinstance(value, int) else value / 2


def dotted(settings: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """Every block and value of a machine's settings, under the key that `--set` takes."""
    found = {}
    for key, value in settings.items():
        found[prefix + key] = value
        if isinstance(value, dict):
            found |= dotted(value, f"{prefix}{key}.")
    return found
