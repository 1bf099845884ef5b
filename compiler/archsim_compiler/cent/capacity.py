"""Whether a model fits CENT's DRAM, in BF16. The embedding table stays on the host."""

from math import ceil

from archsim.config.cent import VALUE_BYTES, Cent
from archsim.errors import CompileError
from archsim.workloads.footprint import shown_bytes
from archsim_compiler.cent.mapping import Mapping
from archsim_compiler.cent.model import Model

_REMEDY = "Add devices with --set devices=N, raise device.rows, or shorten the context."


def check_machine(model: Model, machine: Cent) -> None:
    config = model.config
    head_bytes = VALUE_BYTES * config.hidden_size * config.vocab_size
    weights = config.num_hidden_layers * _block_weight_bytes(model) + head_bytes
    caches = config.num_hidden_layers * _block_cache_bytes(model)
    available = machine.devices * machine.device.channels * machine.device.rows * _row_bytes(model)
    if weights + caches > available:
        raise CompileError(
            f"{model.name} needs {shown_bytes(weights + caches)} of DRAM ({shown_bytes(weights)} of weights, "
            f"{shown_bytes(caches)} of KV cache), and {machine.name} has {shown_bytes(available)}. {_REMEDY}"
        )


def check_rows(model: Model, mapping: Mapping, rows: int) -> None:
    """`rows` is what the fullest bank holds. A model can overfill some channels while others have room."""
    available, row_bytes = model.hardware.dram_rows, _team_row_bytes(model, mapping)
    if rows > available:
        raise CompileError(
            f"{model.name} needs {shown_bytes(rows * row_bytes)} of DRAM in the channels that hold a block, and they "
            f"have {shown_bytes(available * row_bytes)}: {rows:,} rows in each bank, of {available:,}. {_REMEDY}"
        )


def least_rows(model: Model, mapping: Mapping) -> int:
    """Of the fullest bank, if the blocks' weights and one request's caches were packed without a gap."""
    block_bytes = _block_weight_bytes(model) + _block_cache_bytes(model)
    return ceil(mapping.stacked * block_bytes / _team_row_bytes(model, mapping))


def requests_that_fit(model: Model, mapping: Mapping, rows_taken: int) -> int:
    """Every request in flight has caches of its own in every block. `rows_taken` includes the first request's."""
    spare_bytes = (model.hardware.dram_rows - rows_taken) * _team_row_bytes(model, mapping)
    return min(mapping.requests, 1 + spare_bytes // (mapping.stacked * _block_cache_bytes(model)))


def _block_weight_bytes(model: Model) -> int:
    config = model.config
    attention = 2 * (config.num_attention_heads + config.kv_heads) * config.head_size
    return VALUE_BYTES * config.hidden_size * (attention + 3 * config.intermediate_size)


def _block_cache_bytes(model: Model) -> int:
    return VALUE_BYTES * 2 * model.config.kv_heads * model.config.head_size * model.reserved


def _row_bytes(model: Model) -> int:
    """Of one row in every bank of a channel."""
    return VALUE_BYTES * model.hardware.num_banks * model.hardware.dram_columns


def _team_row_bytes(model: Model, mapping: Mapping) -> int:
    """The same, in all the channels that share a block."""
    return (mapping.tensor or 1) * mapping.channels * _row_bytes(model)
