"""The traces that CENT's authors time. They have the shape of a block's work, but could not compute it."""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from archsim.config.cent import BANKS_PER_GROUP, Cent
from archsim.errors import CompileError
from archsim.isa.cent.instructions import LEFT, PRODUCT, RIGHT
from archsim.isa.cent.records import EOC, SYNC, Record, record
from archsim.isa.cent.skeleton import Skeleton
from archsim.isa.cent.trace import Trace
from archsim_compiler.cent.emitter import runs_of
from archsim_compiler.cent.mapping import Mapping
from archsim_compiler.cent.paper_sizes import Sizes

# Their generator is written for this geometry, and lays out its caches for this context.
_CHANNELS, _BANKS, _ROW, _HEAD, _REGISTERS = 32, 16, 1024, 128, 32
_RESERVED_TOKENS = 4096
_ROWS_OF_A_CONTEXT = _RESERVED_TOKENS // _ROW
_ROWS_OF_A_HEADS_VALUES = _HEAD // _BANKS * _ROWS_OF_A_CONTEXT
_WRITE, _READ = "W MEM", "R MEM"
_MOST_SCORES = 2**23

_ROW_ORDER = (
    "input", "input_copy", "attention_norm", "q", "k", "v", "queries", "keys", "key_cache", "scores", "value_cache",
    "unused", "o", "unused", "residual", "ffn_norm", "gate", "up", "gated", "unused", "gated_rest", "spare", "down",
)  # fmt: skip
"""What their generator keeps in each bank, from row 0 on."""


class _Shape(NamedTuple):
    inputs: int
    outputs: int


class _Copy(NamedTuple):
    bursts: int
    from_row: int
    to_row: int


def skeleton(name: str, sizes: Sizes, mapping: Mapping, machine: Cent) -> Skeleton:
    device, context, kv_width = machine.device, sizes.context, sizes.kv_heads * sizes.head_size
    if context * sizes.num_attention_heads > _MOST_SCORES:
        raise CompileError(f"{name}: the paper's trace would be too long to simulate. Shorten the context.")
    if (device.channels, device.banks, device.columns) != (_CHANNELS, _BANKS, _ROW):
        raise CompileError(f"program=paper is defined for {_CHANNELS} channels of {_BANKS} banks and {_ROW} columns.")
    if sizes.head_size != _HEAD or kv_width % _ROW or sizes.hidden_size != _HEAD * sizes.num_attention_heads:
        raise CompileError(
            f"{name}: program=paper is defined for heads of {_HEAD} values, and keys that fill whole rows of {_ROW}. "
            "Leave it out to compile the program that computes."
        )
    writer = _Writer(sizes, mapping)
    return Skeleton(
        block=writer.block(),
        embedding=writer.embedding(),
        weights_only=writer.weights_only(),
        blocks=sizes.num_hidden_layers,
        width=sizes.hidden_size,
        hidden=sizes.intermediate_size,
        heads=sizes.num_attention_heads,
        kv_heads=sizes.kv_heads,
        context=context,
        copies=mapping.copies,
        tensor=mapping.tensor,
        requests=mapping.requests,
    )


def _bursts(values: int) -> int:
    return ceil(values / _BANKS)


def _bursts_by_row(values: int) -> list[int]:
    return [_bursts(len(chunk)) for chunk in runs_of(range(values), _ROW)]


def _mask_of_copies(channels: int) -> int:
    """Of as many whole copies of so many channels as a device holds."""
    used = _CHANNELS // channels * channels if channels <= _CHANNELS else _CHANNELS
    return 2**used - 1


class _Writer:
    """Banks are numbered through all of a block's channels. Every record goes to each copy of the block on a device."""

    def __init__(self, sizes: Sizes, mapping: Mapping) -> None:
        self._sizes, self._context, self._mapping = sizes, sizes.context, mapping
        self._width = width = sizes.hidden_size
        self._kv_width = kv_width = _HEAD * sizes.kv_heads
        self._queries_to_a_key = sizes.num_attention_heads // sizes.kv_heads
        self._mask = _mask_of_copies(mapping.channels)
        self._banks = _BANKS * mapping.channels
        self._bank_groups = self._banks // BANKS_PER_GROUP
        self._team_banks = self._banks * (mapping.tensor or 1)
        self._score_rounds = ceil(sizes.num_attention_heads / self._bank_groups)
        self._value_rounds = ceil(sizes.kv_heads / mapping.channels)
        self._weights = {
            "q": _Shape(width, width),
            "k": _Shape(width, kv_width),
            "v": _Shape(width, kv_width),
            "o": _Shape(width, width),
            "gate": _Shape(width, sizes.intermediate_size),
            "up": _Shape(width, sizes.intermediate_size),
            "down": _Shape(sizes.intermediate_size, width),
        }
        self._row = self._first_rows()
        self._records: list[Record] = []

    def _first_rows(self) -> dict[str, int]:
        row_counts = {
            name: ceil(shape.outputs / self._team_banks) * ceil(shape.inputs / _ROW)
            for name, shape in self._weights.items()
        }
        row_counts["key_cache"] = ceil(_RESERVED_TOKENS / self._team_banks) * self._kv_width // _ROW
        row_counts["scores"] = _ROWS_OF_A_CONTEXT * self._score_rounds
        row_counts["value_cache"] = _ROWS_OF_A_HEADS_VALUES * self._value_rounds
        row_counts["spare"] = ceil(self._sizes.intermediate_size / (_BANKS * _ROW))
        first_rows, next_row = {}, 0
        for name in _ROW_ORDER:
            first_rows[name] = next_row
            next_row += row_counts.get(name, 1)
        return first_rows

    def block(self) -> Trace:
        self._norm(squared="input", copied="input_copy", scaled="attention_norm", factors=(LEFT, RIGHT))
        self._products("q", "k", "v")
        self._rope()
        self._append_key()
        self._append_values()
        self._scores()
        self._softmax()
        self._sum_values()
        self._products("o")
        self._aim("EWADD", _bursts(self._width))
        self._norm(squared="residual", copied="residual", scaled="ffn_norm", factors=(RIGHT, LEFT))
        self._products("gate", "up")
        self._gate()
        self._products("down")
        self._aim("EWADD", _bursts(self._width))
        return self._ended()

    def embedding(self) -> Trace:
        """The look-up as a product, the last norm and the output head, in rows that the block uses too."""
        width, words, row = self._width, self._sizes.vocab_size, self._row
        self._gemv(row["q"], _Shape(words, width))
        self._sum_squares(row["input"])
        self._vector(_WRITE, width, RIGHT, row["input_copy"])
        self._scale(row["input_copy"], row["attention_norm"])
        self._gemv(row["o"], _Shape(width, words))
        return self._ended()

    def weights_only(self) -> Trace:
        self._products(*self._weights)
        return self._ended()

    def _ended(self) -> Trace:
        trace = Trace([*self._records, EOC])
        self._records = []
        return trace

    def _aim(self, name: str, bursts: int = 1, row: int = 0, bank: int = 0, mask: int | None = None) -> None:
        self._records.append(record(f"AiM {name}", mask or self._mask, bursts, bank, row))

    def _dot(self, bursts: int, row: int, mask: int) -> None:
        self._aim("WR_BIAS", mask=mask)
        self._aim("MAC_ABK", bursts, row, mask=mask)
        self._aim("RD_MAC", mask=mask)

    def _channels_of_copies(self, channel: int) -> range:
        """The same channel of each copy of the block."""
        step = self._mapping.channels
        return range(channel, channel + self._mapping.copies * step, step)

    def _accesses(self, name: str, banks: Sequence[int], row: int, bursts: int) -> None:
        """Goes round the banks once for each burst."""
        one_round = [
            record(name, 1 << channel, bank=bank % _BANKS, row=row)
            for bank in banks
            for channel in self._channels_of_copies(bank // _BANKS)
        ]
        self._records += bursts * one_round

    def _vector(
        self, name: str, size: int, first_bank: int, row: int, every: int = BANKS_PER_GROUP, bursts: int | None = None
    ) -> None:
        """Reads or writes a vector that is spread over every so-manyth bank."""
        in_each_bank = ceil(size / (self._banks // every))
        banks = range(first_bank, every * ceil(size / in_each_bank), every)
        self._accesses(name, banks, row, _bursts(in_each_bank) if bursts is None else bursts)

    def _bursts_in_a_group(self, size: int) -> int:
        return _bursts(ceil(size / self._bank_groups))

    def _products(self, *names: str) -> None:
        for name in names:
            self._gemv(self._row[name], self._weights[name], activates=name == "gate")

    def _gemv(self, first_row: int, shape: _Shape, activates: bool = False) -> None:
        """Each bank makes its outputs in equal batches that fit the registers, of which an activation takes half."""
        in_each_bank, chunks = ceil(shape.outputs / self._team_banks), _bursts_by_row(shape.inputs)
        mask = _mask_of_copies(ceil(shape.outputs / in_each_bank / _BANKS))
        batches = ceil(in_each_bank / (_REGISTERS // 2 if activates else _REGISTERS))
        for chunk, bursts in enumerate(chunks):
            self._aim("WR_GB", bursts, mask=mask)
            for batch in runs_of(range(in_each_bank), ceil(in_each_bank / batches)):
                self._records += len(batch) * [record("AiM WR_BIAS", mask)]
                for output in batch:
                    self._aim("MAC_ABK", bursts, first_row + output * len(chunks) + chunk, mask=mask)
                if activates and chunk == len(chunks) - 1:
                    self._records += len(batch) * [record("AiM AF", mask), record("AiM RD_AF", mask)]
                self._records += len(batch) * [record("AiM RD_MAC", mask)]

    def _carry(self, copies: Sequence[_Copy]) -> None:
        """In each group, products become the next right-hand factors."""
        for group in range(0, _BANKS, BANKS_PER_GROUP):
            for copy in copies:
                self._aim("COPY_BKGB", copy.bursts, copy.from_row, group + PRODUCT)
            for copy in copies:
                self._aim("COPY_GBBK", copy.bursts, copy.to_row, group + RIGHT)

    def _sum_squares(self, row: int) -> None:
        """Of a vector that lies in both banks of each pair."""
        self._dot(_bursts(ceil(self._width / (self._banks // 2))), row, self._mask)

    def _scale(self, from_row: int, to_row: int) -> None:
        """A norm's two multiplications, by its factor and by its gain."""
        bursts = self._bursts_in_a_group(self._width)
        self._aim("EWMUL", bursts, from_row)
        self._carry([_Copy(bursts, from_row, to_row)])
        self._aim("EWMUL", bursts, to_row)
        self._vector(_READ, self._width, PRODUCT, to_row)
        self._records.append(SYNC)

    def _norm(self, squared: str, copied: str, scaled: str, factors: tuple[int, int]) -> None:
        """The first three name rows. `factors` are the banks of the multiplication, in the order of writing."""
        for bank in (0, 1):
            self._vector(_WRITE, self._width, bank, self._row[squared], every=2)
        self._sum_squares(self._row[squared])
        for bank in factors:
            self._vector(_WRITE, self._width, bank, self._row[copied])
        self._scale(self._row[copied], self._row[scaled])

    def _rope(self) -> None:
        """The generator fetches the products with writes."""
        in_a_group = ceil(self._width / self._bank_groups)
        query_bursts, key_bursts = _bursts(2 * in_a_group), _bursts(2 * (in_a_group // self._queries_to_a_key))

        def write_both(bank: int) -> None:
            self._vector(_WRITE, self._width, bank, self._row["queries"], bursts=query_bursts)
            self._vector(_WRITE, self._width, bank, self._row["keys"], bursts=key_bursts)

        write_both(RIGHT)
        self._aim("EWMUL", _bursts(self._width), self._row["queries"])
        self._aim("EWMUL", _bursts(self._kv_width), self._row["keys"])
        write_both(PRODUCT)

    def _append_key(self) -> None:
        """Tokens go round the team's banks, and each token's keys fill whole rows of its bank."""
        rows = self._kv_width // _ROW
        round_, team_bank = divmod(self._context - 1, self._team_banks)
        first_channel, bank = divmod(team_bank % (_CHANNELS * _BANKS), _BANKS)
        first_row = self._row["key_cache"] + round_ * rows
        for row in range(first_row, first_row + rows):
            for channel in self._channels_of_copies(first_channel):
                self._records += _bursts(_ROW) * [record(_WRITE, 1 << channel, bank=bank, row=row)]

    def _append_values(self) -> None:
        for round_ in range(self._value_rounds):
            for row in self._value_rows(round_):
                for channel in range(self._mapping.channels):
                    head = channel * self._value_rounds + round_
                    if head < self._sizes.kv_heads:
                        self._aim("WR_ABK", row=row + (self._context - 1) // _ROW, mask=1 << channel)

    def _value_rows(self, round_: int) -> range:
        """A channel holds one head in a round, with a dimension in each bank. These rows have the first tokens."""
        first = self._row["value_cache"] + round_ * _ROWS_OF_A_HEADS_VALUES
        return range(first, first + _ROWS_OF_A_HEADS_VALUES, _ROWS_OF_A_CONTEXT)

    def _scores(self) -> None:
        rows, is_shared = self._kv_width // _ROW, (self._mapping.tensor or 1) > 1
        for row in range(rows):
            for round_, tokens in enumerate(runs_of(range(self._context), self._team_banks)):
                mask = _mask_of_copies(_CHANNELS if is_shared else ceil(len(tokens) / _BANKS))
                for _query in range(self._queries_to_a_key):
                    self._aim("WR_GB", _bursts(_ROW), mask=mask)
                    for _head in range(_ROW // _HEAD):
                        self._dot(_bursts(_HEAD), self._row["key_cache"] + round_ * rows + row, mask)

    def _softmax(self) -> None:
        """The scores are multiplied twice: by their scale, and by the reciprocal of their sum."""
        chunks, rounds = _bursts_by_row(self._context), range(self._score_rounds)

        def row_of(round_: int, chunk: int) -> int:
            return self._row["scores"] + round_ * len(chunks) + chunk

        def access_scores(name: str, bank: int) -> None:
            for chunk, bursts in enumerate(chunks):
                for round_ in rounds:
                    heads = ceil((self._sizes.num_attention_heads - round_) / len(rounds))  # one in each group
                    banks = range(bank, heads * BANKS_PER_GROUP, BANKS_PER_GROUP)
                    self._accesses(name, banks, row_of(round_, chunk), bursts)

        for _ in range(2):
            access_scores(_WRITE, LEFT)
            access_scores(_WRITE, RIGHT)
            for round_ in rounds:
                for chunk, bursts in enumerate(chunks):
                    self._aim("EWMUL", bursts, row_of(round_, chunk))
            access_scores(_READ, PRODUCT)
            self._records.append(SYNC)

    def _sum_values(self) -> None:
        for round_ in range(self._value_rounds):
            for _query in range(self._queries_to_a_key):
                for chunk, bursts in enumerate(_bursts_by_row(self._context)):
                    self._aim("WR_GB", bursts)
                    for row in self._value_rows(round_):
                        self._dot(bursts, row + chunk, self._mask)

    def _gate(self) -> None:
        """gate x sigmoid(gate) x up, in two parts if one row of every group cannot hold it."""
        size, in_one_row = self._sizes.intermediate_size, _ROW * self._bank_groups
        if size <= in_one_row:
            size_by_row = {self._row["gated_rest"]: size}
            first_factor, second_factor = LEFT, RIGHT
        else:
            size_by_row = {self._row["gated"]: in_one_row, self._row["gated_rest"]: size - in_one_row}
            first_factor, second_factor = RIGHT, LEFT

        def access(name: str, bank: int) -> None:
            for row, values in size_by_row.items():
                self._vector(name, values, bank, row)

        def multiply() -> None:
            for row, values in size_by_row.items():
                self._aim("EWMUL", self._bursts_in_a_group(values), row)

        access(_WRITE, first_factor)
        access(_WRITE, second_factor)
        multiply()
        self._carry([_Copy(self._bursts_in_a_group(values), row, row) for row, values in size_by_row.items()])
        access(_WRITE, first_factor)
        multiply()
        access(_READ, PRODUCT)
        self._records.append(SYNC)
