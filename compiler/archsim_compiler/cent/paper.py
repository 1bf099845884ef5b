"""The traces that CENT's authors time. They have the shape of a block's work, but could not compute it."""

from collections.abc import Sequence
from math import ceil

from archsim.config.cent import Cent
from archsim.errors import CompileError
from archsim.isa.cent.skeleton import Skeleton
from archsim.isa.cent.trace import EOC, SYNC, Record, Trace, record
from archsim.workloads.transformer import Transformer
from archsim_compiler.cent.mapping import Mapping

# Their generator is written for this geometry, and lays out its caches for this context.
_CHANNELS, _BANKS, _ROW, _HEAD, _REGISTERS, _RESERVED = 32, 16, 1024, 128, 32, 4096
_W, _R = "W MEM", "R MEM"


def skeleton(name: str, config: Transformer, context: int, mapping: Mapping, machine: Cent) -> Skeleton:
    device, kv = machine.device, config.kv_heads * config.head_size
    if (device.channels, device.banks, device.columns) != (_CHANNELS, _BANKS, _ROW):
        raise CompileError(f"program=paper is defined for {_CHANNELS} channels of {_BANKS} banks and {_ROW} columns.")
    if config.head_size != _HEAD or kv % _ROW or config.hidden_size != _HEAD * config.num_attention_heads:
        raise CompileError(
            f"{name}: program=paper is defined for heads of {_HEAD} values, and keys that fill whole rows of {_ROW}. "
            "Leave it out to compile the program that computes."
        )
    writer = _Writer(config, context, mapping)
    return Skeleton(
        writer.block(), writer.embedding(), writer.weights_only(), config.num_hidden_layers, config.hidden_size,
        config.intermediate_size, config.num_attention_heads, config.kv_heads, context, mapping.copies, mapping.tensor,
        mapping.requests,
    )  # fmt: skip


def _bursts(values: int) -> int:
    return ceil(values / _BANKS)


def _chunks(values: int) -> list[tuple[int, int]]:
    """The number and the bursts of each row's worth."""
    return [(at // _ROW, _bursts(min(values - at, _ROW))) for at in range(0, values, _ROW)]


def _fit(channels: int) -> int:
    """The mask of as many whole copies of these channels as a device holds."""
    return 2 ** (_CHANNELS // channels * channels or _CHANNELS) - 1


class _Writer:
    def __init__(self, config: Transformer, context: int, mapping: Mapping) -> None:
        self._config, self._context, self._mapping = config, context, mapping
        d, f, channels = config.hidden_size, config.intermediate_size, mapping.channels
        self._banks, self._mask = _BANKS * channels, _fit(channels)
        self._all_banks, self._groups = self._banks * (mapping.tensor or 1), self._banks // 4
        self._kv = kv = _HEAD * config.kv_heads
        self._score_rounds = ceil(config.num_attention_heads / self._groups)
        self._value_rounds = ceil(config.kv_heads / channels)
        self._shapes = {
            "wq": (d, d),
            "wk": (d, kv),
            "wv": (d, kv),
            "wo": (d, d),
            "w1": (d, f),
            "w3": (d, f),
            "w2": (f, d),
        }
        counts = {name: ceil(m / self._all_banks) * ceil(k / _ROW) for name, (k, m) in self._shapes.items()} | {
            "kc": ceil(_RESERVED / self._all_banks) * kv // _ROW,
            "sc": 4 * self._score_rounds,
            "vc": 32 * self._value_rounds,
            "gap": ceil(f / (_BANKS * _ROW)),
        }
        self._row, next_row = {}, 0
        for name in "x xc n1 wq wk wv xq xk kc sc vc - wo - sc2 n2 w1 w3 g1 - g2 gap w2".split():  # noqa: SIM905
            self._row[name], next_row = next_row, next_row + counts.get(name, 1)
        self._out: list[Record] = []

    def _ended(self) -> Trace:
        records, self._out = [*self._out, EOC], []
        return Trace(records)

    def block(self) -> Trace:
        self._norm("x", "xc", "n1", banks=(0, 1))
        self._products("wq", "wk", "wv")
        self._rope()
        self._append()
        self._scores()
        self._softmax()
        self._values()
        self._products("wo")
        self._aim("EWADD", _bursts(self._config.hidden_size))
        self._norm("sc2", "sc2", "n2", banks=(1, 0))
        self._products("w1", "w3")
        self._gate()
        self._products("w2")
        self._aim("EWADD", _bursts(self._config.hidden_size))
        return self._ended()

    def embedding(self) -> Trace:
        d, words, row = self._config.hidden_size, self._config.vocab_size, self._row
        self._gemv(row["wq"], words, d)
        self._dot(_bursts(ceil(d / (self._banks // 2))), row["x"], self._mask)
        self._vector(_W, d, 1, row["xc"])
        self._scale(row["xc"], row["n1"])
        self._gemv(row["wo"], d, words)
        return self._ended()

    def weights_only(self) -> Trace:
        self._products(*self._shapes)
        return self._ended()

    def _aim(self, name: str, n: int = 1, row: int = 0, bank: int = 0, mask: int | None = None) -> None:
        self._out.append(record(f"AiM {name}", mask or self._mask, n, bank, row))

    def _dot(self, bursts: int, row: int, mask: int) -> None:
        self._aim("WR_BIAS", mask=mask)
        self._aim("MAC_ABK", bursts, row, mask=mask)
        self._aim("RD_MAC", mask=mask)

    def _accesses(self, name: str, banks: Sequence[int], row: int, times: int) -> None:
        firsts = [self._mapping.channels * copy for copy in range(self._mapping.copies)]
        self._out += times * [record(name, 1 << (b // _BANKS + c), 1, b % _BANKS, row) for b in banks for c in firsts]

    def _vector(self, name: str, n: int, offset: int, row: int, stride: int = 4, times: int | None = None) -> None:
        each = ceil(n / (self._banks // stride))
        self._accesses(
            name, range(offset, stride * ceil(n / each), stride), row, _bursts(each) if times is None else times
        )

    def _share(self, n: int) -> int:
        return _bursts(ceil(n / self._groups))

    def _products(self, *names: str) -> None:
        for name in names:
            self._gemv(self._row[name], *self._shapes[name], activates=name == "w1")

    def _gemv(self, row: int, k: int, m: int, activates: bool = False) -> None:
        count, chunks = ceil(m / self._all_banks), _chunks(k)
        mask, size = _fit(_bursts(ceil(m / count))), ceil(count / ceil(count / (_REGISTERS // (1 + activates))))
        for chunk, bursts in chunks:
            self._aim("WR_GB", bursts, mask=mask)
            for group in (range(count)[at : at + size] for at in range(0, count, size)):
                self._out += len(group) * [record("AiM WR_BIAS", mask)]
                for index in group:
                    self._aim("MAC_ABK", bursts, row + index * len(chunks) + chunk, mask=mask)
                if activates and chunk == len(chunks) - 1:
                    self._out += len(group) * [record("AiM AF", mask), record("AiM RD_AF", mask)]
                self._out += len(group) * [record("AiM RD_MAC", mask)]

    def _move(self, entries: Sequence[tuple[int, int, int]]) -> None:
        for bank in range(2, _BANKS, 4):
            for n, source, _ in entries:
                self._aim("COPY_BKGB", n, source, bank)
            for n, _, target in entries:
                self._aim("COPY_GBBK", n, target, bank - 1)

    def _scale(self, source: int, target: int) -> None:
        d = self._config.hidden_size
        self._aim("EWMUL", self._share(d), source)
        self._move([(self._share(d), source, target)])
        self._aim("EWMUL", self._share(d), target)
        self._vector(_R, d, 2, target)
        self._out.append(SYNC)

    def _norm(self, squared: str, copied: str, scaled: str, banks: tuple[int, int]) -> None:
        d, row = self._config.hidden_size, self._row
        for offset in (0, 1):
            self._vector(_W, d, offset, row[squared], stride=2)
        self._dot(_bursts(ceil(d / (self._banks // 2))), row[squared], self._mask)
        for offset in banks:
            self._vector(_W, d, offset, row[copied])
        self._scale(row[copied], row[scaled])

    def _rope(self) -> None:
        d, each = self._config.hidden_size, ceil(self._config.hidden_size / self._groups)
        group = self._config.num_attention_heads // self._config.kv_heads
        for offset in (1, 2):
            self._vector(_W, d, offset, self._row["xq"], times=_bursts(2 * each))
            self._vector(_W, d, offset, self._row["xk"], times=_bursts(2 * (each // group)))
            if offset == 1:
                self._aim("EWMUL", _bursts(d), self._row["xq"])
                self._aim("EWMUL", _bursts(self._kv), self._row["xk"])

    def _append(self) -> None:
        token, rows, channels = self._context - 1, self._kv // _ROW, self._mapping.channels
        index, bank = divmod(token, self._all_banks)
        channel, bank = divmod(bank % (_CHANNELS * _BANKS), _BANKS)
        for row in range(rows):
            for copy in range(self._mapping.copies):
                write = record(_W, 1 << (channel + channels * copy), 1, bank, self._row["kc"] + index * rows + row)
                self._out += _ROW // _BANKS * [write]
        for turn in range(self._value_rounds):
            for row in self._value_rows(turn):
                for channel in range(channels):
                    if channel * self._value_rounds + turn < self._config.kv_heads:
                        self._aim("WR_ABK", row=row + token // _ROW, mask=1 << channel)

    def _value_rows(self, turn: int) -> range:
        return range(self._row["vc"] + 32 * turn, self._row["vc"] + 32 * (turn + 1), 4)

    def _scores(self) -> None:
        rows, group = self._kv // _ROW, self._config.num_attention_heads // self._config.kv_heads
        for row in range(rows):
            for index, first in enumerate(range(0, self._context, self._all_banks)):
                alone = (self._mapping.tensor or 1) == 1
                mask = _fit(_bursts(min(self._all_banks, self._context - first)) if alone else _CHANNELS)
                for _ in range(group):
                    self._aim("WR_GB", _ROW // _BANKS, mask=mask)
                    for _ in range(_ROW // _HEAD):
                        self._dot(_HEAD // _BANKS, self._row["kc"] + index * rows + row, mask)

    def _softmax(self) -> None:
        chunks, turns = _chunks(self._context), range(self._score_rounds)

        def scores(name: str, offset: int) -> None:
            for chunk, bursts in chunks:
                for turn in turns:
                    groups = range(ceil((self._config.num_attention_heads - turn) / len(turns)))
                    row = self._row["sc"] + turn * len(chunks) + chunk
                    self._accesses(name, [4 * each + offset for each in groups], row, bursts)

        for _ in range(2):
            scores(_W, 0)
            scores(_W, 1)
            for turn in turns:
                for chunk, bursts in chunks:
                    self._aim("EWMUL", bursts, self._row["sc"] + turn * len(chunks) + chunk)
            scores(_R, 2)
            self._out.append(SYNC)

    def _values(self) -> None:
        for turn in range(self._value_rounds):
            for _ in range(self._config.num_attention_heads // self._config.kv_heads):
                for chunk, bursts in _chunks(self._context):
                    self._aim("WR_GB", bursts)
                    for row in self._value_rows(turn):
                        self._dot(bursts, row + chunk, self._mask)

    def _gate(self) -> None:
        f, full, row = self._config.intermediate_size, _ROW * self._groups, self._row
        parts = [(f, row["g2"])] if f <= full else [(full, row["g1"]), (f - full, row["g2"])]
        first, second = (0, 1) if len(parts) == 1 else (1, 0)

        def each_part(name: str, offset: int = 0) -> None:
            for n, at in parts:
                self._aim(name, self._share(n), at) if name == "EWMUL" else self._vector(name, n, offset, at)

        each_part(_W, first)
        each_part(_W, second)
        each_part("EWMUL")
        self._move([(self._share(n), at, at) for n, at in parts])
        each_part(_W, first)
        each_part("EWMUL")
        each_part(_R, 2)
        self._out.append(SYNC)
