"""The general vector unit. Every instruction is one pass over `n2` by `n1` rows of `n0` elements.

    a, b ──▶ widen to `type` ──▶ function ──▶ round to `out_type` ──▶ SPM_A
                                                      └──▶ sum or maximum of each row ──▶ SPM_A

An input has a stride for each of the outer two counts. Along a row it is dense, or with `broadcast` one element.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from archsim.config.energy import EnergyTable
from archsim.config.kea1 import WORD_BYTES, Kea1
from archsim.isa.kea1.arithmetic import Ints, ceil_div
from archsim.isa.kea1.fields import Number, Operands, Space
from archsim.isa.kea1.op import Columns, Fault, GeneralOp, Unit
from archsim.isa.kea1.storage import Dimension, Storage, Touch
from archsim.units.general import operands as fields
from archsim.units.general.operands import TYPES, either, elements, nbytes, real_of
from archsim.units.operands import chosen
from archsim.workloads.dtypes import DType

REDUCTIONS = ("none", "sum", "max")
RESCALE_RECORD = np.dtype([("bias", "<i4"), ("multiplier", "<i4"), ("shift", "<i4")])
AFFINE_RECORD = np.dtype([("bias", "<i4"), ("gain", "<f4"), ("offset", "<f4")])
"""Its bias is a float32, bit for bit, where the input is a float."""
RECORD_BYTES, TABLE_ENTRIES = RESCALE_RECORD.itemsize, 256

_WHOLE_BYTES = [dtype for dtype in TYPES if dtype is not DType.INT4]
_ARITHMETIC = (DType.INT32, DType.INT64, DType.FLOAT32)
_MOST_UNSTORED = 2**26
"""No memory limits the elements of a pass that broadcasts its inputs and only reduces."""
_CLAMP = fields.real("clamp_lo"), fields.real("clamp_hi")
_TABLE = fields.switch("looks_up"), fields.address("table_addr", Space.SPM_W)


def _input(name: str) -> tuple[Number, ...]:
    return (
        *fields.place(name, Space.SPM_A, Space.SPM_W, Space.ACC), fields.dtype(f"{name}_type"),
        fields.switch(f"{name}_broadcast"), fields.number(f"{name}_s1"), fields.number(f"{name}_s2"),
    )  # fmt: skip


def _pass_fields(*own: Number) -> tuple[Number, ...]:
    return (
        *map(fields.count, ("n0", "n1", "n2")), fields.dtype("type"), *_input("a"), *own,
        fields.switch("stores"), fields.address("out_addr", Space.SPM_A), fields.dtype("out_type"),
        fields.number("out_s1"), fields.number("out_s2"),
        fields.choice("reduce", *REDUCTIONS), fields.address("row_addr", Space.SPM_A), fields.dtype("row_type"),
        fields.number("row_s1"), fields.number("row_s2"),
    )  # fmt: skip


def _rows(operands: Operands[Ints], name: str) -> tuple[Dimension[Ints], Dimension[Ints]]:
    return (operands["n1"], operands[f"{name}_s1"]), (operands["n2"], operands[f"{name}_s2"])


def _element_count(operands: Operands[Ints]) -> Ints:
    return operands["n0"] * operands["n1"] * operands["n2"]


def _clamped(values: np.ndarray, operands: Operands[int]) -> np.ndarray:
    low, high = real_of(operands["clamp_lo"]), real_of(operands["clamp_hi"])
    if (low, high) == (-math.inf, math.inf):
        return values
    return values.astype(np.float64).clip(low, high).astype(values.dtype)


class Pass(GeneralOp):
    """A subclass gives its function, and what that reads beside `inputs`."""

    units = (Unit.VPU,)
    inputs: tuple[str, ...] = ("a",)

    def compute(self, operands: Operands[int], storage: Storage) -> np.ndarray:
        """The function's results, with the axes n2, n1 and n0, before they are rounded to `out_type`."""
        raise NotImplementedError

    def pj_an_element(self, operands: Operands[np.ndarray], table: EnergyTable) -> np.ndarray | float:
        raise NotImplementedError

    def lanes(self, operands: Operands[Ints], machine: Kea1) -> Ints | int:
        return machine.vpu.lanes

    def cycles(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        """A reduction runs beside the function. Only joining the lanes' shares of each row takes more."""
        steps = (ceil_div(machine.vpu.lanes, machine.vpu.sublanes) - 1).bit_length()
        joining = steps * ceil_div(operands["n1"] * operands["n2"], machine.vpu.sublanes) * (operands["reduce"] > 0)
        return machine.vpu.setup_cycles + ceil_div(_element_count(operands), self.lanes(operands, machine)) + joining

    def depth(self, machine: Kea1) -> int:
        return machine.vpu.pipeline_depth

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        for name in ("type", "out_type", *(f"{name}_type" for name in self.inputs)):
            yield from fields.other_types(columns, name, _WHOLE_BYTES)
        yield from fields.other_types(columns, "row_type", _ARITHMETIC)
        sizes = np.prod([columns.operands[name] for name in ("n0", "n1", "n2")], axis=0, dtype=np.float64)
        most = max(machine.spm_a.size, _MOST_UNSTORED)
        yield from columns.first_fault("n0", sizes > most, f"a pass takes at most {most:,} elements. Split it.")
        for name in self.inputs:
            in_acc = columns.operands[f"{name}_space"] == Space.ACC
            is_not_word = nbytes(1, columns.operands[f"{name}_type"]) != WORD_BYTES
            yield from columns.first_fault(f"{name}_type", in_acc & is_not_word, "ACC holds int32 or float32.")

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        return self._streams(operands)

    def _streams(self, operands: Operands[Ints]) -> list[Touch[Ints]]:
        touches: list[Touch[Ints]] = []
        for name in self.inputs:
            along_row = either(operands[f"{name}_broadcast"], 1, operands["n0"])
            run = either(operands[f"{name}_space"] == Space.ACC, along_row, nbytes(along_row, operands[f"{name}_type"]))
            touches.append(self.reads(operands, f"{name}_addr", run, *_rows(operands, name)))
        row = self.writes(operands, "row_addr", nbytes(1, operands["row_type"]), *_rows(operands, "row"))
        out = self.writes(operands, "out_addr", nbytes(operands["n0"], operands["out_type"]), *_rows(operands, "out"))
        touches.append(out._replace(writes=operands["stores"]))
        touches.append(row._replace(writes=operands["reduce"] > 0))
        return touches

    def picojoules(self, operands: Operands[np.ndarray], macs: np.ndarray, table: EnergyTable) -> np.ndarray:
        reducing = _add_pj(operands["row_type"], table) * (operands["reduce"] > 0)
        return _element_count(operands) * (self.pj_an_element(operands, table) + reducing)

    def execute(self, operands: Operands[int], storage: Storage) -> None:
        with np.errstate(all="ignore"):  # the hardware overflows in silence too
            results = TYPES[operands["out_type"]].cast(self.compute(operands, storage))
            if operands["stores"]:
                self._elements("out", Space.SPM_A, operands["n0"], operands, storage)[...] = results
            if operands["reduce"]:
                row_type = TYPES[operands["row_type"]]
                terms = row_type.cast(results).astype(np.float64 if row_type.is_float else np.int64)
                by_row = terms.sum(-1) if REDUCTIONS[operands["reduce"]] == "sum" else terms.max(-1)
                self._elements("row", Space.SPM_A, 1, operands, storage)[..., 0] = row_type.cast(by_row)

    def read(self, name: str, operands: Operands[int], storage: Storage) -> np.ndarray:
        return self._elements(name, operands[f"{name}_space"], operands["n0"], operands, storage)

    @staticmethod
    def _elements(name: str, space: int, along_row: int, operands: Operands[int], storage: Storage) -> np.ndarray:
        dtype, (inner, outer) = TYPES[operands[f"{name}_type"]], _rows(operands, name)
        step = 0 if operands.get(f"{name}_broadcast") else 1 if space == Space.ACC else dtype.nbytes(1)
        return elements(storage, space, operands[f"{name}_addr"], dtype, outer, inner, (along_row, step))


def _add_pj(type_code: np.ndarray, table: EnergyTable) -> np.ndarray:
    return np.where(fields.is_float(type_code), table.floats.add.pj, table.add.pj)


def _multiply_pj(type_code: np.ndarray, table: EnergyTable) -> np.ndarray:
    return np.where(fields.is_float(type_code), table.floats.multiply.pj, table.multiply.pj)


def _picks(operands: Operands[Ints], functions: dict[str, Callable], *names: str) -> Ints:
    """1 where `fn` is one of these."""
    return chosen([int(name in names) for name in functions], operands["fn"])


BINARY: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "less": np.less,
    "equal": np.equal,
    "select": lambda a, b: np.where(b != 0, a, 0),
    "shift": lambda a, b: np.where(b >= 0, a << np.abs(b), a >> np.abs(b)),
    "floor_divide": np.floor_divide,
}


class _Map(Pass):
    """A function of two inputs, in `type`. On int32 it saturates. Dividing takes the special lanes."""

    inputs = ("a", "b")
    fields = _pass_fields(*_input("b"), fields.choice("fn", *BINARY))

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        yield from super().faults(columns, machine)
        yield from fields.other_types(columns, "type", _ARITHMETIC)
        wrong = _picks(columns.operands, BINARY, "shift", "floor_divide") & fields.is_float(columns.operands["type"])
        yield from columns.first_fault("fn", wrong, "that function takes integers. Change the type.")

    def lanes(self, operands: Operands[Ints], machine: Kea1) -> Ints:
        return either(_picks(operands, BINARY, "floor_divide"), machine.vpu.special_lanes, machine.vpu.lanes)

    def pj_an_element(self, operands: Operands[np.ndarray], table: EnergyTable) -> np.ndarray:
        multiply, add = _multiply_pj(operands["type"], table), _add_pj(operands["type"], table)
        plain = np.where(_picks(operands, BINARY, "mul"), multiply, add)
        return np.where(_picks(operands, BINARY, "floor_divide"), table.floats.special.pj, plain)

    def compute(self, operands: Operands[int], storage: Storage) -> np.ndarray:
        dtype = TYPES[operands["type"]]
        a, b = (dtype.cast(self.read(name, operands, storage)) for name in self.inputs)
        if not dtype.is_float:
            a, b = a.astype(np.int64), b.astype(np.int64)
        return dtype.cast(list(BINARY.values())[operands["fn"]](a, b).astype(a.dtype, copy=False))


def _each(function: Callable, values: np.ndarray) -> np.ndarray:
    """For functions that NumPy lacks."""
    return np.fromiter(map(function, values.ravel().tolist()), values.dtype, values.size).reshape(values.shape)


SPECIAL: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "exp": np.exp,
    "log": np.log,
    "reciprocal": np.reciprocal,
    "rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "tanh": np.tanh,
    "erf": lambda x: _each(math.erf, x),
    "isqrt": lambda x: _each(math.isqrt, np.maximum(x, 0)),
    "bit_length": lambda x: _each(int.bit_length, np.maximum(x, 0)),
}


class _Function(Pass):
    """A special function, rounded once to `type`. The last two are of integers, and the others of float32."""

    fields = _pass_fields(fields.choice("fn", *SPECIAL))

    def faults(self, columns: Columns, machine: Kea1) -> Iterator[Fault]:
        yield from super().faults(columns, machine)
        yield from fields.other_types(columns, "type", _ARITHMETIC)
        wrong = _picks(columns.operands, SPECIAL, "isqrt", "bit_length") == fields.is_float(columns.operands["type"])
        yield from columns.first_fault("fn", wrong, "that function is not one of its type. Change the type.")

    def lanes(self, operands: Operands[Ints], machine: Kea1) -> int:
        return machine.vpu.special_lanes

    def pj_an_element(self, operands: Operands[np.ndarray], table: EnergyTable) -> float:
        return table.floats.special.pj

    def compute(self, operands: Operands[int], storage: Storage) -> np.ndarray:
        dtype = TYPES[operands["type"]]
        x = dtype.cast(self.read("a", operands, storage)).astype(np.float64 if dtype.is_float else np.int64)
        return dtype.cast(list(SPECIAL.values())[operands["fn"]](x))


CONVERSIONS = ("cast", "dequantize", "quantize_even", "quantize_away")


class _Convert(Pass):
    """To `type`, plainly or by a scale and a zero point, and then clamps. With `stores=no` it is a plain reduction."""

    fields = _pass_fields(fields.choice("fn", *CONVERSIONS), fields.real("scale"), fields.number("zero_point"), *_CLAMP)

    def pj_an_element(self, operands: Operands[np.ndarray], table: EnergyTable) -> np.ndarray:
        return table.add.pj + table.floats.multiply.pj * (operands["fn"] > 0)

    def compute(self, operands: Operands[int], storage: Storage) -> np.ndarray:
        x, conversion = self.read("a", operands, storage), CONVERSIONS[operands["fn"]]
        scale, zero_point = real_of(operands["scale"]), operands["zero_point"]
        if conversion == "dequantize":
            x = (x.astype(np.float64) - zero_point) * scale
        elif conversion != "cast":
            steps = (x.astype(np.float32) / np.float32(scale)).astype(np.float64)
            whole = np.rint(steps) if conversion == "quantize_even" else np.trunc(steps + np.copysign(0.5, steps))
            x = whole + zero_point
        return _clamped(TYPES[operands["type"]].cast(x), operands)


class _Scale(Pass):
    """Scales by one record, or by one for each element of a row, then clamps, and then may look each result up."""

    records = fields.switch("per_channel"), fields.address("record_addr", Space.SPM_W), *_CLAMP, *_TABLE

    def scaled(self, x: np.ndarray, records: np.ndarray, operands: Operands[int]) -> np.ndarray:
        raise NotImplementedError

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        constants = [
            self.reads(operands, "record_addr", RECORD_BYTES * either(operands["per_channel"], operands["n0"], 1)),
            self.reads(operands, "table_addr", nbytes(TABLE_ENTRIES, operands["out_type"]), when=operands["looks_up"]),
        ]
        return constants + self._streams(operands)

    def pj_an_element(self, operands: Operands[np.ndarray], table: EnergyTable) -> np.ndarray:
        return _multiply_pj(operands["type"], table) + _add_pj(operands["type"], table)

    def compute(self, operands: Operands[int], storage: Storage) -> np.ndarray:
        records, table, *_ = self.footprint(operands, storage.machine)
        scaled = _clamped(self.scaled(self.read("a", operands, storage), storage.run(records), operands), operands)
        return _looked_up(scaled, storage.run(table), operands) if operands["looks_up"] else scaled


def _looked_up(x: np.ndarray, table: np.ndarray, operands: Operands[int]) -> np.ndarray:
    """The table's entries are of `out_type`, and the first is for -128."""
    return table.view(TYPES[operands["out_type"]].numpy)[DType.INT8.cast(x).astype(np.intp) + 128]


class _Rescale(_Scale):
    """TOSA's integer rescale of `a + bias`, to `type`."""

    fields = _pass_fields(
        *_Scale.records, fields.number("left_shift", least=0), fields.switch("double_round"), fields.number("out_zp")
    )

    def scaled(self, x: np.ndarray, records: np.ndarray, operands: Operands[int]) -> np.ndarray:
        bias, multiplier, shift = records.view(np.int32).reshape(-1, 3).T.astype(np.int64)
        wide = (x.astype(np.int64) + bias) << operands["left_shift"]
        rounding = np.int64(1) << (shift - 1)
        if operands["double_round"]:
            rounding = rounding + np.where(wide < 0, -(2**30), 2**30) * (shift > 31)
        scaled = ((wide * multiplier + rounding) >> shift).astype(np.int32)
        return TYPES[operands["type"]].cast(scaled + np.int64(operands["out_zp"]).astype(np.int32))


class _Affine(_Scale):
    """`(a + bias) * gain + offset`, in float32. An integer takes its bias before it becomes a float."""

    fields = _pass_fields(*_Scale.records)

    def scaled(self, x: np.ndarray, records: np.ndarray, operands: Operands[int]) -> np.ndarray:
        record = records.view(AFFINE_RECORD)
        if x.dtype.kind in "iu":
            biased = (x.astype(np.int64) + record["bias"]).astype(np.float32)
        else:
            biased = x.astype(np.float32) + record["bias"].view(np.float32)
        return (biased.astype(np.float64) * record["gain"] + record["offset"]).astype(np.float32)


class _Lookup(Pass):
    """Looks each int8 up in a table of 256 entries."""

    fields = _pass_fields(fields.address("table_addr", Space.SPM_W))

    def footprint(self, operands: Operands[Ints], machine: Kea1) -> list[Touch[Ints]]:
        table = [self.reads(operands, "table_addr", nbytes(TABLE_ENTRIES, operands["out_type"]))]
        return table + self._streams(operands)

    def pj_an_element(self, operands: Operands[np.ndarray], table: EnergyTable) -> float:
        return table.add.pj

    def compute(self, operands: Operands[int], storage: Storage) -> np.ndarray:
        table, *_ = self.footprint(operands, storage.machine)
        return _looked_up(self.read("a", operands, storage), storage.run(table), operands)


VMAP = _Map("VMAP", opcode=0x48)
VFUNC = _Function("VFUNC", opcode=0x49)
VCONVERT = _Convert("VCONVERT", opcode=0x4A)
VRESCALE = _Rescale("VRESCALE", opcode=0x4B)
VAFFINE = _Affine("VAFFINE", opcode=0x4C)
VLOOKUP = _Lookup("VLOOKUP", opcode=0x4D)
