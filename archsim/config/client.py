"""A client of a shared bus."""

from typing import Annotated

from pydantic import Field

from archsim.config.machine import Section


class Loop(Section):
    """A closed loop: it settles at the lower of its top rate and its window over the latency."""

    window_bytes: Annotated[float, Field(ge=16, le=1e7)]
    top_gb_s: Annotated[float, Field(ge=0.001, le=1e5)] | None = None
