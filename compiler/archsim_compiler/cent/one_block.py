"""One block for one device, from plain dimensions, under the names that vLLM-CENT gives them."""

from dataclasses import dataclass, fields

from archsim.errors import CallError, InputError
from archsim.isa.cent.hardware import CentHardwareSpec
from archsim.isa.cent.operands import require_type, require_whole
from archsim.isa.cent.program import CentProgram
from archsim.isa.cent.routines import Constants
from archsim.workloads.builtin.decoder import Phase, decoder
from archsim.workloads.transformer import Transformer
from archsim_compiler.cent.blocks import blocks_of
from archsim_compiler.cent.emitter import DryRun, Emitter
from archsim_compiler.cent.model import Model, Tensors
from archsim_compiler.cent.reading import Reading
from archsim_compiler.cent.steps import steps_of
from archsim_compiler.cent.team import Team
from archsim_compiler.cent.writer import BlockWriter, OnDevices

_LLAMA_2_EPS = 1e-5


@dataclass(frozen=True)
class _Counts:
    def __post_init__(self) -> None:
        for each in fields(self):
            require_whole(each.name, getattr(self, each.name), 1)


@dataclass(frozen=True)
class LlamaModelSpec(_Counts):
    hidden_size: int
    num_attention_heads: int
    num_kv_heads: int
    intermediate_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden_size % self.num_attention_heads or self.num_attention_heads % self.num_kv_heads:
            raise InputError("num_kv_heads must divide num_attention_heads, and that must divide hidden_size")

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads


@dataclass(frozen=True)
class CentBlockPlacementSpec(_Counts):
    channels_per_block: int


@dataclass(frozen=True)
class DecodeStepSpec(_Counts):
    """The length includes the new token."""

    sequence_length: int
    max_sequence_length: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sequence_length > self.max_sequence_length:
            raise InputError("sequence_length must not exceed max_sequence_length")


@dataclass(frozen=True)
class CompileRequest:
    model: LlamaModelSpec
    hardware: CentHardwareSpec
    placement: CentBlockPlacementSpec
    step: DecodeStepSpec

    def __post_init__(self) -> None:
        require_type("hardware", self.hardware, CentHardwareSpec)
        require_type("placement", self.placement, CentBlockPlacementSpec)
        require_type("step", self.step, DecodeStepSpec)


def compile_transformer_block(request: CompileRequest) -> CentProgram:
    """The validated instructions of one decode block. Raises InputError if it does not fit the hardware."""
    require_type("request", request, CompileRequest)
    spec, hardware, step = request.model, request.hardware, request.step
    if not isinstance(spec, LlamaModelSpec):
        raise CallError(f"{type(spec).__name__} is not a known family of models")
    if request.placement.channels_per_block > hardware.num_channels:
        raise InputError(f"channels_per_block is more than the device's {hardware.num_channels}")
    if hardware.num_banks != hardware.burst_length or spec.head_size % 2:
        raise InputError("a block needs a bank for each value of a burst, and heads of an even size")
    config = Transformer(
        hidden_size=spec.hidden_size,
        intermediate_size=spec.intermediate_size,
        num_hidden_layers=1,
        num_attention_heads=spec.num_attention_heads,
        num_key_value_heads=spec.num_kv_heads,
    )
    graph = decoder("the block", config, Phase(part="block", context=step.sequence_length))
    reading = Reading(graph, "a device")
    (block,) = blocks_of(reading, steps_of(reading, hardware.burst_length))
    model = Model(reading, hardware, Tensors(graph), request=0, token=0, reserved=step.max_sequence_length)
    channels = range(request.placement.channels_per_block)
    trial, device = DryRun(hardware, channels, 0), Emitter(hardware, channels, 0)
    BlockWriter(model, block, Team([trial], range(1))).write(is_input_on_host=False)
    if trial.next_row > hardware.dram_rows:
        raise InputError(
            f"the block needs {trial.next_row:,} rows of DRAM, and a bank has {hardware.dram_rows:,}. "
            "Raise channels_per_block"
        )
    (stage,) = BlockWriter(model, block, Team([device], range(1))).write(is_input_on_host=False)
    assert isinstance(stage, OnDevices)
    constants = Constants(spec.hidden_size, _LLAMA_2_EPS, step.sequence_length)
    return CentProgram(hardware, tuple(stage.code.streams[0].code), constants)
