"""The geometry and timing of one LPDDR port."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import Count, Size

_Nanoseconds = Annotated[float, Field(ge=0, le=1e6)]
_CHANNEL_BYTES = 2
_EIGHT_GIGABITS = 2**30  # in bytes


class Lpddr(Section):
    mega_transfers: Count
    bus_bytes: Count
    burst_bytes: Count
    banks: Annotated[Count, Field(le=1024)]
    page_size: Annotated[Size, Field(ge=64, le=2**20)]
    read_latency_ns: _Nanoseconds
    write_latency_ns: _Nanoseconds
    trcd_ns: _Nanoseconds
    tras_ns: _Nanoseconds
    trp_ns: _Nanoseconds
    trp_all_ns: _Nanoseconds
    trrd_ns: _Nanoseconds
    tfaw_ns: _Nanoseconds
    twr_ns: _Nanoseconds
    twtr_ns: _Nanoseconds
    trtw_ns: _Nanoseconds
    trfc_ns: _Nanoseconds | None = None
    """If given, it holds at any capacity. Else the size of a die picks one of the next two."""
    trfc_8gb_ns: _Nanoseconds
    trfc_16gb_ns: _Nanoseconds
    trefi_ns: Annotated[float, Field(ge=100, le=1e9)]
    queue_bursts: Annotated[Count, Field(le=1024)] = 32
    """The controller takes no further request while so many bursts wait."""

    @property
    def available(self) -> float:
        """The share of time that refresh leaves."""
        return 1 - (self.trp_all_ns + (self.trfc_ns or self.trfc_8gb_ns)) / self.trefi_ns

    def at_capacity(self, size: int) -> Self:
        """This timing with `trfc_ns` filled in, for `size` bytes spread over one die for each 16-bit channel."""
        if self.trfc_ns is not None:
            return self
        die_bytes = size / max(self.bus_bytes // _CHANNEL_BYTES, 1)
        trfc_ns = self.trfc_8gb_ns if die_bytes <= _EIGHT_GIGABITS else self.trfc_16gb_ns
        return self.model_copy(update={"trfc_ns": trfc_ns})

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.page_size % self.burst_bytes:
            raise ValueError("burst_bytes must divide page_size")
        longest_refresh = max(self.trfc_8gb_ns, self.trfc_16gb_ns) if self.trfc_ns is None else self.trfc_ns
        if 2 * (self.trp_all_ns + longest_refresh) > self.trefi_ns:
            raise ValueError("refresh would take over half of all time. Raise trefi_ns")
        return self


class Lpddr4(Lpddr):
    trfc_8gb_ns: _Nanoseconds = 280.0
    trfc_16gb_ns: _Nanoseconds = 380.0


class Lpddr5(Lpddr):
    trfc_8gb_ns: _Nanoseconds = 210.0
    trfc_16gb_ns: _Nanoseconds = 280.0
