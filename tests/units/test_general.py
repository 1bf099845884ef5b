"""The instructions of `vpu.general`, on edge: a 32x64 array, 32 DWU lanes, and a VPU of 64 lanes (16 special)."""

import math
import re
import struct

import numpy as np
import pytest

import archsim
from archsim import InputError
from archsim.config.loader import load_machine
from archsim.isa.kea1.validate import validate
from archsim.machines.kea1.system import simulate
from archsim.machines.kea1.values import inspect
from archsim.units.general import (
    DEPTHWISE,
    DMA_GATHER,
    GEMM,
    GENERAL_OPS,
    VAFFINE,
    VCONVERT,
    VFUNC,
    VLOOKUP,
    VMAP,
    VMOVE,
    VRESCALE,
    VTRANSPOSE,
)
from archsim.workloads.dtypes import DType
from programs import DMA0, DMA1, general, held_and_retired, load, output, picojoules, program, signal, store, wait

BF16, FP8 = DType.BFLOAT16, DType.FLOAT8
OUT = 512
"""Where results go in SPM_A."""
ROWS = {"n0": 100, "n1": 3, "n2": 2}
PIXELS = {"out_h": 4, "out_w": 5, "kh": 3, "kw": 2, "channels": 40}


@pytest.fixture(scope="module")
def edge():
    return load_machine("edge", {"dram.model": "ideal"})


def computed(machine, instructions, dtype, count, a=b"", w=b""):
    """The elements at OUT, with `a` and `w` at the start of the scratchpads."""
    a, w = (bytes(each).ljust(512, b"\0") for each in (a, w))
    loads = load(0, 512), load(0, 512, spm_space=1, dram_addr=512)
    stored = output(machine, *loads, *instructions, store(OUT, 256), constants=a + w)
    return np.int8(stored).view(DType.of(dtype).numpy)[:count].astype(float).tolist()


def emptied(dtype, count):
    types = dict.fromkeys(("type", "a_type", "out_type"), dtype)
    return general(VCONVERT, n0=count, a_space="ACC", out_addr=OUT, **types)


@pytest.mark.parametrize(
    ("op", "fields", "cycles"),
    [
        *((op, ROWS, 10) for op in (VMAP, VCONVERT, VRESCALE, VAFFINE, VLOOKUP)),  # 600 / 64
        (VRESCALE, ROWS | {"looks_up": "yes"}, 10),
        (VFUNC, ROWS, 38),  # 600 / 16
        (VMAP, ROWS | {"fn": "floor_divide"}, 38),
        (VMAP, ROWS | {"reduce": "max"}, 10 + 6 * 6),  # log2(64) for each of 6 rows
        (VFUNC, ROWS | {"reduce": "sum"}, 38 + 6 * 6),
        (VMOVE, {"len0": 65, "n1": 3, "n2": 2}, 6 * 2),
        (VTRANSPOSE, {"element_bytes": 2, "rows": 5, "cols": 40, "n2": 3}, 3 * 40),  # 40 short runs are written
    ],
    ids=str,
)
def test_the_cycles_of_the_vector_unit(edge, op, fields, cycles):
    assert held_and_retired(edge, general(op, **fields)) == (4 + cycles, 4 + cycles + 8)


@pytest.mark.parametrize(
    ("fields", "cycles"),
    [
        # A tile of 32 rows loads in 2 + 32 cycles, and 100 rows pass it in 4 + 100. There are 2 by 2 tiles.
        ({}, 34 + 4 * 104),
        ({"acc_mode": "accumulate"}, 4 * 104),
        ({"a_type": FP8, "w_type": FP8}, 34 + 4 * 104),
        ({"a_type": BF16, "w_type": BF16}, 66 + 4 * 204),
        ({"m_inner": 1}, 34 + 4 * 34),
        ({"m_inner": 1, "w_type": "int4"}, 18 + 4 * 18),
        ({"m_inner": 1, "k": 40}, 34 + 2 * (34 + 10)),
    ],
    ids=str,
)
def test_the_cycles_of_gemm(edge, fields, cycles):
    product = general(GEMM, **{"m_inner": 100, "k": 64, "n": 65} | fields)

    assert held_and_retired(edge, product) == (cycles, cycles + 32)


def test_with_one_bank_gemm_loads_and_multiplies_in_turn():
    one_bank = load_machine("edge", {"mxu.banks": 1})

    assert held_and_retired(one_bank, general(GEMM, m_inner=100, k=64, n=65))[0] == 4 * (34 + 104)


@pytest.mark.parametrize(("dtype", "cycles"), [("int8", 8 + 2 * 15), (BF16, 8 + 2 * 30)])
def test_the_cycles_of_depthwise(edge, dtype, cycles):
    assert held_and_retired(edge, general(DEPTHWISE, a_type=dtype, **PIXELS)) == (cycles, cycles + 12)


def test_the_cycles_of_a_gather(edge):
    gather = general(DMA_GATHER, len0=64, n1=5, table_rows=9, dram_s1=64, spm_s1=64)

    assert held_and_retired(edge, gather)[1] == 16 + 2 * 5 + 5 * 64 // 32


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        ("add", [9, -5, 2, 2**31 - 1]), ("sub", [5, -9, -2, 2**31 - 3]), ("mul", [14, -14, 0, 2**31 - 1]),
        ("minimum", [2, -7, 0, 2]), ("maximum", [7, 2, 2, 2**31 - 1]), ("less", [0, 1, 1, 0]), ("equal", [0, 0, 0, 0]),
        ("select", [7, -7, 0, 2**31 - 1]), ("shift", [28, -28, 0, 2**31 - 1]), ("floor_divide", [3, -4, 0, 2**30 - 1]),
    ],
)  # fmt: skip
def test_vmap_broadcasts_widens_and_saturates(edge, fn, expected):
    each = general(VMAP, n0=4, fn=fn, b_space="SPM_W", b_type="int8", b_broadcast="yes", out_addr=OUT)

    assert computed(edge, [each], "int32", 4, a=np.int32([7, -7, 0, 2**31 - 1]), w=[2]) == expected


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        ("exp", math.exp(4)),
        ("log", math.log(4)),
        ("reciprocal", 0.25),
        ("rsqrt", 0.5),
        ("tanh", math.tanh(4)),
        ("erf", math.erf(4)),
    ],
)
def test_vfunc_rounds_once(edge, fn, expected):
    each = general(VFUNC, fn=fn, out_addr=OUT)

    assert computed(edge, [each], "float32", 1, a=np.float32([4])) == [np.float32(expected)]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [1, -1, 127]),
        ({"fn": "quantize_even", "scale": 0.5, "zero_point": 1}, [3, -1, 127]),
        ({"fn": "quantize_away", "scale": 0.5, "zero_point": 1, "clamp_hi": 9.0}, [4, -2, 9]),
        ({"type": BF16, "out_type": BF16}, [1.25, -1.25, 1000]),
        ({"type": FP8, "out_type": FP8}, [1.25, -1.25, 448]),
    ],
    ids=str,
)
def test_vconvert(edge, fields, expected):
    fields = {"a_type": "float32", "type": "int8", "out_type": "int8"} | fields
    each = general(VCONVERT, n0=3, out_addr=OUT, **fields)

    assert computed(edge, [each], fields["type"], 3, a=np.float32([1.25, -1.25, 1001])) == expected


@pytest.mark.parametrize(("how", "expected"), [("sum", [6, -15]), ("max", [3, -4])])
def test_a_pass_reduces_its_rows(edge, how, expected):
    each = general(VCONVERT, n0=3, n1=2, a_s1=12, stores="no", reduce=how, row_addr=OUT, row_s1=4)

    assert computed(edge, [each], "int32", 2, a=np.int32([1, 3, 2, -4, -5, -6])) == expected


def test_vrescale_takes_a_record_for_each_channel(edge):
    halved_and_quartered = struct.pack("<6i", 1, 2**30, 31, -2, 2**30, 32)
    each = general(VRESCALE, n0=2, per_channel="yes", type="int8", out_type="int8", out_zp=10, out_addr=OUT)

    assert computed(edge, [each], "int8", 2, a=np.int32([4, 42]), w=halved_and_quartered) == [13, 20]


def test_vaffine_and_vlookup_read_a_table_from_minus_128(edge):
    constants = np.int8(127 - np.arange(256)).tobytes() + struct.pack("<iff", 1, 0.5, 3)  # x gives -1 - x
    affine = general(VAFFINE, n0=2, type="float32", out_type="int8", record_addr=256, looks_up="yes", out_addr=OUT)
    lookup = general(VLOOKUP, n0=2, a_type="int8", out_type="int8", a_addr=OUT, out_addr=OUT + 2)

    assert computed(edge, [affine, lookup], "int8", 4, a=np.int32([9, -21]), w=constants) == [-9, 6, 8, -7]


def test_vmove_and_vtranspose(edge):
    backwards = general(VMOVE, len0=2, n1=3, src_addr=4, src_s1=-2, dst_addr=OUT, dst_s1=2)
    turned = general(VTRANSPOSE, rows=2, cols=3, src_s1=3, dst_addr=OUT + 6, dst_s1=2)

    assert computed(edge, [backwards, turned], "int8", 12, a=range(6)) == [4, 5, 2, 3, 0, 1, 0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize(("layout", "expected"), [("kn", [2 * 1 + 4 * 3, 2 * 2 + 4 * 4]), ("nk", [10, 22])])
def test_gemm_takes_off_zero_points_and_reads_either_layout(edge, layout, expected):
    product = general(GEMM, k=2, n=2, a_zp=1, w_zp=1, w_space="SPM_W", w_stride=2, w_layout=layout)

    assert computed(edge, [product, emptied("int32", 2)], "int32", 2, a=[3, 5], w=[2, 3, 4, 5]) == expected


def test_gemm_unpacks_groups_of_int4_and_accumulates(edge):
    weights = bytes([0xE1, 0x73]) + BF16.cast(np.array([0.5, 4])).tobytes()  # 1 and -2, and then 3 and 7
    fields = {
        "k": 4,
        "a_type": BF16,
        "w_space": "SPM_W",
        "w_type": "int4",
        "w_layout": "nk",
        "group": 2,
        "scale_addr": 2,
    }
    twice = [general(GEMM, **fields), general(GEMM, acc_mode="accumulate", **fields), emptied("float32", 1)]

    found = computed(edge, twice, "float32", 1, a=BF16.cast(np.array([1, 2, 0.25, 1])).tobytes(), w=weights)

    assert found == [2 * (0.5 * (1 - 4) + 4 * (0.75 + 7))]


@pytest.mark.parametrize(("weighted", "expected"), [("yes", [10 * 0 + 2, 10 * 1 + 3]), ("no", [0 + 2, 1 + 3])])
def test_depthwise_dilates(edge, weighted, expected):
    each = general(DEPTHWISE, channels=1, out_w=2, kw=2, dilation_w=2, a_pix_stride=1, a_zp=1, weighted=weighted)

    assert computed(edge, [each, emptied("int32", 2)], "int32", 2, a=[1, 2, 3, 4], w=[10, 1]) == expected


def test_a_gather_counts_from_either_end_and_refuses_what_is_outside(edge):
    gather = general(DMA_GATHER, len0=2, n1=2, table_rows=3, dram_addr=512, dram_s1=2, spm_addr=OUT, spm_s1=2)

    assert computed(edge, [gather], "int8", 4, a=np.int32([-1, 1]), w=range(6)) == [4, 5, 2, 3]
    with pytest.raises(InputError, match="outside its table of 3"):
        computed(edge, [gather], "int8", 4, a=np.int32([0, 3]))


@pytest.mark.parametrize("op", GENERAL_OPS, ids=str)
def test_each_races_with_a_load_unless_it_waits(edge, op):
    def races(*instructions):
        made = program(*instructions)
        return inspect(made, edge, simulate(made, edge))[0]

    fetch, use = load(0, 64, DMA1), general(op)

    assert re.search(f"{op.name} at pc 1 (reads|writes) SPM_A address 0, which DMA1", races(fetch, use)[0])
    assert races(fetch, signal(DMA1), wait(use[0]), use) == []


@pytest.mark.parametrize("op", GENERAL_OPS, ids=str)
def test_kea1_has_none_of_them(kea1, op):
    with pytest.raises(InputError, match="needs a general vector unit"):
        validate(program(general(op)), kea1)


def test_energy_follows_the_work_and_its_format(edge):
    table, floats = edge.energy, edge.energy.floats
    float32 = dict.fromkeys(("type", "row_type"), "float32")
    cases = [
        (general(VMAP, **ROWS), 600 * table.add.pj),
        (general(VMAP, fn="mul", reduce="sum", **ROWS, **float32), 600 * (floats.multiply.pj + floats.add.pj)),
        (general(VFUNC, **ROWS), 600 * floats.special.pj),
        (general(VCONVERT, **ROWS), 600 * table.add.pj),
        (general(VLOOKUP, **ROWS), 600 * table.add.pj),
        (general(VRESCALE, **ROWS), 600 * (table.multiply.pj + table.add.pj)),
        (general(VAFFINE, **ROWS, **float32), 600 * (floats.multiply.pj + floats.add.pj)),
        (general(GEMM, m_inner=2, k=3, n=5), 30 * (table.mac.pj + table.pe_registers.pj)),
        (general(GEMM, m_inner=2, k=3, n=5, a_type=BF16), 30 * (floats.bf16_mac.pj + table.pe_registers.pj)),
        (general(DEPTHWISE, a_type=FP8, **PIXELS), 4800 * floats.fp8_mac.pj),
    ]

    found = [picojoules(edge, each)[each[0].name] for each, _ in cases]

    assert found == pytest.approx([expected for _, expected in cases])


def test_moves_cost_only_the_energy_of_their_bytes(edge):
    def of_spm_a(each):
        return picojoules(edge, each)["SPM_A"]

    assert of_spm_a(general(VTRANSPOSE, rows=8, cols=8)) == pytest.approx(64 * of_spm_a(general(VMOVE)))
    assert picojoules(edge, general(VMOVE))["VPU"] == 0 < of_spm_a(general(VMOVE))
    assert picojoules(edge, general(DMA_GATHER, len0=10))["DRAM"] == pytest.approx(
        picojoules(edge, load(0, 10, DMA0))["DRAM"]
    )


def test_area_grows_with_the_float_logic(edge):
    def um2_saved(part, overrides):
        return 1e6 * (edge.silicon.area_mm2[part] - load_machine("edge", overrides).silicon.area_mm2[part])

    floats = edge.energy.floats
    assert um2_saved("VPU", {"vpu.special_lanes": 8}) == pytest.approx(8 * floats.special.um2)
    plain = um2_saved("VPU", {"vpu.general": False})
    assert plain == pytest.approx(64 * (floats.multiply.um2 + floats.add.um2) + 16 * floats.special.um2)
    assert um2_saved("MXU", {"mxu.fp8_rate": 0}) == pytest.approx(2048 * (floats.fp8_mac.um2 - floats.bf16_mac.um2 / 2))


def test_fewer_lanes_slow_attention_and_the_critical_path_says_so():
    def run(**lanes):
        sizes = {"width": 16, "heads": 2, "hidden": 16, "blocks": 1, "frames": 256}
        return archsim.run("edge", "conformer", overrides={f"vpu.{key}": n for key, n in lanes.items()}, params=sizes)

    whole = run()

    for halved in (run(lanes=32), run(special_lanes=8)):
        assert halved.cycles > 1.05 * whole.cycles
        assert halved.to_dict()["bound"] == "VPU"
        assert halved.to_dict()["breakdown"]["VPU"] > whole.to_dict()["breakdown"]["VPU"]
