"""Files of programs that KEA-1's words cannot hold."""

import contextlib
import json
import re
import struct
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archsim import InputError
from archsim.config.loader import load_machine
from archsim.isa.kea1.assembly import assemble, disassemble
from archsim.isa.kea1.code import Code
from archsim.isa.kea1.keaf import read_keaf, write_keaf
from archsim.isa.kea1.memory_map import DramTensor
from archsim.isa.kea1.validate import validate
from archsim.machines.kea1.system import check_size, simulate
from archsim.machines.kea1.values import execute, inspect
from archsim.units.general import DEPTHWISE, GEMM, GENERAL_OPS, VMAP, VMOVE
from archsim.units.instruction_set import all_ops
from programs import general, load, program

EVERY_KIND = program(*map(general, GENERAL_OPS), constants=bytes(range(64)))
WHOLE = write_keaf(EVERY_KIND)
TABLE_AT = struct.unpack_from("<Q", WHOLE, 24)[0]
SMALL_GEMM = ("gemm", "--param", "m=5", "--param", "k=40", "--param", "n=9")


@cache
def small_edge():
    return load_machine("edge", {"spm_a.size": 4096, "spm_w.size": 4096, "acc.size": 4096, "dram.size": "2MiB"})


def version_of(data):
    return struct.unpack_from("<H", data, 4)[0]


def assert_round_trips(made):
    from_text = assemble(disassemble(made), all_ops(), made.map, made.constants)
    for again in (from_text, read_keaf(write_keaf(made), all_ops(), "f.keaf")):
        assert again.code.instructions() == made.code.instructions()
        assert (again.map, again.constants, again.code.checksum) == (made.map, made.constants, made.code.checksum)


def test_every_general_instruction_round_trips():
    validate(EVERY_KIND, small_edge())

    assert version_of(WHOLE) == 2
    assert_round_trips(EVERY_KIND)


@pytest.mark.parametrize(
    ("fields", "version"),
    [
        ({"n2": 255}, 1),
        ({"n2": 256}, 2),
        ({"dram_addr": 2**32 - 1}, 1),
        ({"dram_addr": 2**32}, 2),
        ({"dram_s1": -(2**40)}, 2),
    ],
    ids=str,
)
def test_only_an_operand_past_its_field_needs_version_2(fields, version):
    made = program(load(0, 1, **fields))

    assert version_of(write_keaf(made)) == version
    assert (".wide" in disassemble(made)) == (version == 2)
    assert_round_trips(made)


@pytest.mark.parametrize("fields", [{"dtype": "bfloat16"}, {"shape": (1,) * 7}], ids=str)
def test_a_tensor_that_version_1_cannot_describe_needs_version_2(fields):
    plain = program(load(0, 1))
    tensor = DramTensor(**plain.map.tensors[0].model_dump() | fields)
    made = replace(plain, map=plain.map.model_copy(update={"tensors": (tensor,)}))

    assert version_of(write_keaf(made)) == 2
    assert read_keaf(write_keaf(made), all_ops(), "f.keaf").map.tensors == (tensor,)


def test_without_the_directive_an_operand_must_fit_its_word():
    made = program(load(0, 1, n2=256))

    with pytest.raises(InputError, match="n2=256 does not fit the field"):
        assemble(disassemble(made).replace(".wide", ""), all_ops(), made.map)


def test_an_instruction_with_other_fields_is_refused_by_name():
    class Other(type(VMOVE)):
        fields = VMOVE.fields[1:]

    with pytest.raises(InputError, match="'VMOVE' that this archsim does not know in that form"):
        read_keaf(WHOLE, [*all_ops(), Other("VMOVE", VMOVE.opcode)], "f.keaf")


@pytest.mark.parametrize(
    ("instruction", "message"),
    [
        (general(VMOVE, n1=2**33, src_s1=2**31), "touches SPM_A"),  # 2**64 in all, which would wrap to about 0
        (general(VMOVE, n1=2**40), "writes more than SPM_A holds"),
        (general(GEMM, k=2**32, n=2**32), "counts whose product is over"),
        (general(DEPTHWISE, out_h=2**32, stride_h=2**32), "counts whose product is over"),
        (general(VMAP, n0=2**30, a_broadcast=1, b_broadcast=1, stores=0), "a pass takes at most"),
    ],
)
def test_enormous_counts_are_refused(instruction, message):
    with pytest.raises(InputError, match=message):
        validate(program(instruction), small_edge())


@settings(max_examples=50)
@given(st.integers(0, len(WHOLE) - 1), st.integers(0, 255))
def test_without_checksums_damage_is_refused_or_kept_faithfully(at, value):
    damaged = bytearray(WHOLE)
    for checksum_at in (40, *range(TABLE_AT + 32, len(WHOLE), 40)):
        damaged[checksum_at : checksum_at + 4] = bytes(4)
    damaged[at] = value

    with contextlib.suppress(InputError):
        made = read_keaf(bytes(damaged), all_ops(), "f.keaf")
        assert read_keaf(write_keaf(made), all_ops(), "g.keaf").code.instructions() == made.code.instructions()
        disassemble(made)


@settings(max_examples=50)
@given(st.sampled_from(GENERAL_OPS), st.data())
def test_any_fields_are_refused_by_place_or_run(op, data):
    unit, _, operands = general(op)
    for field in data.draw(st.lists(st.sampled_from(op.fields), min_size=1, max_size=5)):
        low, high = field.wide_range[0], field.wide_range[-1]
        operands[field.name] = data.draw(st.integers(max(low, -2), min(high, 9)) | st.integers(low, high))
    made, machine = program((unit, op, operands)), small_edge()

    try:
        validate(made, machine)
        check_size(made, machine)
    except InputError as error:
        assert re.match(r"program: ", str(error))  # noqa: PT017
        return
    timeline = simulate(made, machine)
    inspect(made, machine, timeline)
    with contextlib.suppress(InputError):
        execute(made, machine, timeline, {})
    assert (timeline.status, timeline.ticks > 0) == ("ok", True)


def test_the_checksum_tells_an_edit_of_a_wide_operand():
    one, other = (Code.from_instructions([load(0, 1, dram_addr=address)]) for address in (2**32, 2**33))

    assert one.checksum != other.checksum


@pytest.mark.parametrize("precision", ["bf16", "fp8"])
def test_every_command_takes_a_general_program(cli, precision):
    model = (*SMALL_GEMM, "--param", f"precision={precision}")
    np.save("x.npy", np.random.default_rng(0).normal(size=(5, 40)).astype(np.float32))
    for command in (
        ("compile", "edge", *model, "-o", "first.keaf"),
        ("disasm", "first.keaf", "-o", "text.kasm"),
        ("check", "edge", "text.kasm"),
        ("asm", "text.kasm", "--machine", "edge", "-o", "second.keaf"),
    ):
        status, _, errors = cli(*command)
        assert (status, errors) == (0, "")

    runs = [
        json.loads(cli("run", "edge", *workload, "--input", "x.npy", "--output", f"{name}.npy", "--json")[1])
        for name, workload in (("direct", model), ("stored", ["second.keaf"]))
    ]

    assert runs[0]["cycles"] == runs[1]["cycles"]
    assert np.load("direct.npy").any()
    assert np.array_equal(np.load("direct.npy"), np.load("stored.npy"))
    assert (
        "--set vpu.general=true"
        in cli("check", "kea1", "second.keaf", "--set", "mxu.rows=32", "--set", "mxu.cols=64")[2]
    )
