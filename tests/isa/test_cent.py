from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

import archsim
from archsim import cent
from archsim.cent import CentChannelSet, CentMemoryAddress
from archsim.cent import CentSharedBufferAddress as Slot
from archsim.isa.cent.state import to_bf16

DEVICE = cent.CentHardwareSpec(32, 16, 16384, 1024, 16, 32, sigmoid_activation_function_id=0)
SOME = CentChannelSet((3, 0))
EVERY = {
    "MAC_ABK 0x9 4 3 32 5": cent.MacAllBanks(SOME, 4, 3, 32, 5),
    "EW_MUL 0x9 2 7 16": cent.ElementwiseMultiply(SOME, 2, 7, 16),
    "AF 0x9 0 6": cent.ApplyActivation(SOME, 0, 6),
    "EXP 3 10 20": cent.Exponent(3, destination=Slot(10), source=Slot(20)),
    "RED 4 11 21": cent.Reduction(4, destination=Slot(11), source=Slot(21)),
    "ACC 5 12 22": cent.Accumulate(5, destination=Slot(12), source=Slot(22)),
    "RISCV 6 512 13 23": cent.RunRiscV(6, 512, destination=Slot(13), source=Slot(23)),
    "SEND_CXL 2 24 14": cent.SendCxl(2, source=Slot(24), destination=Slot(14)),
    "RECV_CXL": cent.ReceiveCxl(),
    "BCAST_CXL 3 25 15": cent.BroadcastCxl(3, source=Slot(25), destination=Slot(15)),
    "WR_SBK 1 4 2 31 0 20": cent.WriteSingleBank(CentMemoryAddress(1, 2, 31, 0), 4, Slot(20)),
    "RD_SBK 5 3 6 7 48 9": cent.ReadSingleBank(CentMemoryAddress(5, 6, 7, 48), 3, Slot(9)),
    "WR_ABK 1 2 3 4 5": cent.WriteAllBanks(1, 2, 3, Slot(4), 5),
    "COPY_BKGB 0x9 2 3 64": cent.CopyBankToGlobalBuffer(SOME, 2, 3, 64),
    "COPY_GBBK 0x9 2 3 64 7": cent.CopyGlobalBufferToBank(SOME, 2, 3, 64, bank=7),
    "WR_BIAS 0x9 8": cent.WriteBias(SOME, Slot(8)),
    "RD_MAC 0x9 30 2": cent.ReadMac(SOME, Slot(30), 2),
    "WR_GB 0x9 2 16 40": cent.WriteGlobalBuffer(SOME, 2, 16, Slot(40)),
}


def test_all_instructions_render_and_parse_back():
    program = cent.CentProgram(DEVICE, tuple(EVERY.values()))

    assert {each.opcode for each in program.instructions} == set(cent.CentOpcode)
    assert cent.render_text_program(program) == "".join(f"{line}\n" for line in EVERY)
    assert cent.parse_text_program("\n".join(EVERY).lower(), DEVICE) == program
    with pytest.raises(FrozenInstanceError):
        program.instructions[0].row = 1


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("MAC_ABK 0x1 0 0 0 0", "at least 1"),
        ("MAC_ABK 0x0 1 0 0 0", "at least one"),
        ("MAC_ABK 0x100000000 1 0 0 0", "channel 32"),
        ("MAC_ABK 0x1 64 0 16 0", "column 1039"),
        ("MAC_ABK 0x1 1 0 8 0", "not a multiple"),
        ("MAC_ABK 0x1 1 16384 0 0", "row 16384"),
        ("MAC_ABK 0x1 1 0 0 32", "register 32"),
        ("WR_SBK 0 1 16 0 0 0", "bank 16"),
        ("EXP 2 2047 0", "slot 2048"),
        ("RD_MAC 0x7 2046 0", "slot 2048"),
        ("AF 0x1 1 0", "AFid 1"),
        ("RISCV 1 5 0 0", "PC 5"),
        ("EXP 1 2", "takes 3 operands"),
        ("MAC_AKB 0x1 1 0 0 0", "Did you mean MAC_ABK"),
    ],
)
def test_what_the_hardware_lacks_is_refused(line, words):
    with pytest.raises(ValueError, match=words):
        cent.parse_text_program(line, DEVICE)


@pytest.mark.parametrize(
    ("dimensions", "hardware", "channels", "reserved"),
    [
        ((16, 1, 1, 16), cent.CentHardwareSpec(1, 4, 1000, 16, 4, 2, 0), 1, 16),
        ((4096, 32, 8, 14336), DEVICE, 8, 8192),
        ((8192, 64, 8, 28672), DEVICE, 16, 8192),
        ((8192, 64, 8, 28672), DEVICE, 10, 8192),
    ],
)
def test_a_block_compiles_from_plain_dimensions(dimensions, hardware, channels, reserved):
    step, placement = cent.DecodeStepSpec(1, reserved), cent.CentBlockPlacementSpec(channels)
    request = cent.CompileRequest(cent.LlamaModelSpec(*dimensions), hardware, placement, step)

    program = cent.compile_transformer_block(request)

    assert set(cent.CentOpcode) - {each.opcode for each in program.instructions} == {
        "SEND_CXL",
        "RECV_CXL",
        "BCAST_CXL",
    }
    with pytest.raises(TypeError):
        cent.compile_transformer_block(replace(request, model=object()))
    with pytest.raises(ValueError, match="rows"):
        cent.compile_transformer_block(replace(request, hardware=replace(hardware, dram_rows=20)))


def test_bf16_rounds_ties_to_even():
    assert to_bf16(np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20])).tolist() == [1, 1 + 2**-6, 1 + 2**-7]


def test_a_written_program_computes_across_devices(tmp_path):
    (tmp_path / "a.cent").write_text("""
        #! constants 16 0.5 3
        WR_ABK 0 5 1 1 0        # column 1 of bank b is lane b of slot 1
        WR_GB 0x1 1 0 2
        WR_BIAS 0x1 2
        MAC_ABK 0x1 1 5 0 7
        RD_MAC 0x1 10 7
        AF 0x1 0 7
        RD_MAC 0x1 11 7
        WR_SBK 1 1 4 9 16 1
        WR_SBK 1 1 5 9 16 2
        EW_MUL 0x2 1 9 16
        COPY_BKGB 0x2 1 9 16 6
        COPY_GBBK 0x2 1 8 16
        RD_SBK 1 1 1 8 16 12
        RED 1 13 1
        RISCV 1 256 14 13
        RISCV 1 512 15 13
        RISCV 1 768 16 1
        RISCV 1 1024 17 1
        EXP 1 17 17
        BCAST_CXL 2 1 3
        RECV_CXL
        #! device 1
        RECV_CXL
        ACC 1 3 3
        SEND_CXL 0 3 18
        #! device 2
        RECV_CXL
    """)
    a, b, given = np.arange(16) / 4, np.arange(-8, 8) / 8, np.zeros((3, 2048, 16), np.float32)
    given[0, 1:3] = a, b

    found = archsim.run("cent", tmp_path / "a.cent", inputs=given).outputs["shared_buffer"]

    product, first = b + a * b[1], np.arange(16) == 0
    expected = [
        product, 1 / (1 + np.exp(-product)), a * b, 30 * first, np.full(16, (30 / 16 + 0.5) ** -0.5),
        np.full(16, 1 / 30), np.column_stack([-a[1::2], a[::2]]).ravel(), np.exp(a - a[2]) * (a <= a[2]), 2 * a,
    ]  # fmt: skip
    np.testing.assert_allclose(found[0, 10:19], expected, rtol=2**-8)
    np.testing.assert_array_equal(found[2, 3], a)
