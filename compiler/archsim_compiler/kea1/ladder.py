"""The mappings of a segment that are worth lowering, from the best to the most frugal.

A mapping that cannot fit is passed over here, where that costs a few tasks and not a whole program.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from archsim.config.kea1 import MOST_INSTRUCTIONS, Kea1
from archsim.errors import CompileError
from archsim.plan import CompileOptions
from archsim_compiler.kea1.lowering.lower import sample
from archsim_compiler.kea1.mapping import estimates
from archsim_compiler.kea1.mapping.counts import least_instructions
from archsim_compiler.kea1.mapping.fusion import Fusion
from archsim_compiler.kea1.mapping.mapper import map_segment
from archsim_compiler.kea1.mapping.mappings import MappedSegment
from archsim_compiler.kea1.mapping.settings import Settings, Tilings
from archsim_compiler.kea1.mapping.tiling import tile
from archsim_compiler.kea1.scheduling.schedule import rehearse
from archsim_compiler.kea1.shortage import NoRoomError

RUNGS = (
    Settings(),
    Settings(room=1 / 2, streams=False),
    Settings(streams=False, engines=1),
    *(Settings(room=room, streams=False, engines=1) for room in (1 / 4, 1 / 16, 1 / 256)),
)
"""Spills and further programs need no rung: the scheduler turns to them by itself."""

_WORTH_REHEARSING, _WORTH_RETRYING = 40_000, 5_000
"""In instructions. Below the first, a failure is found soon enough anyway. Below the second, any rung is cheap."""
_SLOW, _SHREDDED = 2_000_000, 20
"""A machine is too small if its memories alone make a model this many instructions, and this many times longer."""
_AMPLE_BYTES = {"spm_a": 2**21, "spm_w": 2**21, "acc": 2**20}


class Candidate(NamedTuple):
    """A segment's mappings, and the choices that they follow from."""

    fusion: Fusion
    settings: Settings
    tilings: Tilings
    mapped: MappedSegment


def candidate_of(fusion: Fusion, settings: Settings, tilings: Tilings) -> Candidate:
    return Candidate(fusion, settings, tilings, map_segment(fusion, tilings, settings))


class Ladder:
    """Stands on one rung at a time. Raises a CompileError once none is left."""

    candidate: Candidate
    instructions: int
    """About as many as the candidate takes."""

    def __init__(self, fusion: Fusion, settled: Fusion, options: CompileOptions) -> None:
        """`settled` has the best ways for the lone kernels, and is the top rung if there are any."""
        self.fusion, self._options = fusion, options
        self._rungs = [(settled, RUNGS[0])] if settled.ways else []
        self._rungs += [(fusion, rung) for rung in RUNGS]
        self._shortages: list[NoRoomError] = []
        self._tilings: dict[tuple[Fusion, float], Tilings] = {}
        """By `room`, which is all that the tiler sees of a rung."""
        self._step_down()

    def settle(self) -> None:
        """Go down to the first rung whose samples fit."""
        while self._shortages or self.instructions > _WORTH_REHEARSING:
            _, settings, _, mapped = self.candidate
            suspects = {shortage.layer for shortage in self._shortages}
            try:
                for name in sorted(mapped.mappings, key=lambda name: name not in suspects):
                    rehearse(sample(mapped, name), mapped.machine, self._options, settings)
                break
            except NoRoomError as shortage:
                self._shortages.append(shortage)
            self._step_down()
        if self._shortages and _excess([self], copies=1):
            raise self._out_of_rungs()

    def reject(self, shortage: NoRoomError) -> None:
        """The candidate did not fit after all, so go on down."""
        self._shortages.append(shortage)
        if shortage.setting == "dispatch.events" and self.instructions > _WORTH_RETRYING:
            # Fewer engines need fewer events, and smaller tiles do not.
            self._rungs = [rung for rung in self._rungs if rung[1].engines < self.candidate.settings.engines][:1]
        self._step_down()
        self.settle()

    def _step_down(self) -> None:
        if not self._rungs:
            raise self._out_of_rungs()
        fusion, settings = self._rungs.pop(0)
        if (fusion, settings.room) not in self._tilings:
            self._tilings[fusion, settings.room] = tile(fusion, settings)
        tilings = self._tilings[fusion, settings.room]
        self.instructions = _estimated_instructions(fusion, tilings)
        if self.instructions > MOST_INSTRUCTIONS:  # even to map it could take long
            raise self._out_of_rungs() if self._shortages else _refusal(self.fusion, _excess([self], copies=1))
        self.candidate = candidate_of(fusion, settings, tilings)
        self.instructions = max(self.instructions, least_instructions(self.candidate.mapped))

    def _out_of_rungs(self) -> CompileError:
        """Names the shortage of the rung that came closest."""
        return _refusal(self.fusion, str(min(self._shortages, key=lambda shortage: shortage.times_over)))


def ladders_of(fusions: list[tuple[Fusion, Fusion]], copies: int, options: CompileOptions) -> list[Ladder]:
    """For all of a model's segments, which `copies` cores run. Refuses what cannot fit, before anything is lowered."""
    ladders = [Ladder(fusion, settled, options) for fusion, settled in fusions]
    _require_short(ladders, copies)
    at_the_top = [ladder.instructions for ladder in ladders]
    for ladder in ladders:
        ladder.settle()
    if [ladder.instructions for ladder in ladders] != at_the_top:
        _require_short(ladders, copies)
    return ladders


def _require_short(ladders: list[Ladder], copies: int) -> None:
    if cause := _excess(ladders, copies):
        raise _refusal(ladders[0].fusion, cause)


def _excess(ladders: list[Ladder], copies: int) -> str:
    """Why these segments take too many instructions, if they do."""
    instructions = sum(ladder.instructions for ladder in ladders)

    def with_ample(memories: Iterable[str]) -> int:
        own = ladders[0].fusion.machine.model_dump()
        sizes = {memory: {"size": max(own[memory]["size"], _AMPLE_BYTES[memory])} for memory in memories}
        machine = Kea1.model_validate(own | sizes)
        roomy = [replace(ladder.fusion, machine=machine) for ladder in ladders]
        return sum(_estimated_instructions(fusion, tile(fusion, RUNGS[0])) for fusion in roomy)

    if instructions > _SLOW and instructions > _SHREDDED * with_ample(_AMPLE_BYTES):
        small = max(_AMPLE_BYTES, key=lambda kept: with_ample(_AMPLE_BYTES.keys() - {kept}))
        return (
            f"{getattr(ladders[0].fusion.machine, small).size:,} bytes of {small.upper()} cut it into about "
            f"{instructions:,} instructions, over {_SHREDDED} times as many as with room to spare. Raise {small}.size"
        )
    if copies * instructions > MOST_INSTRUCTIONS:
        cores = f" over {copies} cores" if copies > 1 else ""
        return (
            f"it takes about {copies * instructions:,} instructions{cores}, and the compiler stops at "
            f"{MOST_INSTRUCTIONS:,}. `archsim estimate` gives bounds for any size"
        )
    return ""


def _estimated_instructions(fusion: Fusion, tilings: Tilings) -> int:
    costs = (estimates.estimate(fusion, chain, tiling) for chain, tiling in zip(fusion.chains, tilings, strict=True))
    return sum(cost.instructions for cost in costs)


def _refusal(fusion: Fusion, cause: str) -> CompileError:
    return CompileError(f"{fusion.segment.graph.name} does not fit {fusion.machine.name}: {cause}.")
