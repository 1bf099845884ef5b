"""The geometry and timing of one LPDDR port."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from archsim.config.machine import Section
from archsim.config.quantities import Count, Size

_Nanoseconds = Annotated[float, Field(ge=0, le=1e6)]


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
    trfc_ns: _Nanoseconds
    trefi_ns: Annotated[float, Field(ge=100, le=1e9)]
    queue_bursts: Annotated[Count, Field(le=1024)] = 32
    """The controller takes no further request while so many bursts wait."""

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        if self.page_size % self.burst_bytes:
            raise ValueError("burst_bytes must divide page_size")
        if 2 * (self.trp_all_ns + self.trfc_ns) > self.trefi_ns:
            raise ValueError("refresh would take over half of all time. Raise trefi_ns")
        return self
