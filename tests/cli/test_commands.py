import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from archsim.isa.kea1.assembly import disassemble
from programs import fill, program, store
from reference import ROOT, SAMPLE, expected_rows

SIDES = "--map", SAMPLE / "common.map.json", "--const", SAMPLE / "common.weights.bin"
GEMM = "kea1", "gemm", "--param", "m=8", "--param", "k=24", "--param", "n=5"


def test_the_readme_shows_what_the_main_job_prints(cli):
    status, out, err = cli("run", "configs/kea1.yaml", "workloads/mobilenetv2", "--verify", "--report", "out")

    assert (status, err) == (0, "")
    assert out in (ROOT / "README.md").read_text()
    assert Path("out/roofline.png").exists()


def test_json_is_one_object_with_the_same_keys_whatever_the_status(cli):
    status, out, _ = cli("run", *GEMM, "--json", "--verify")
    failed, failed_out, _ = cli("run", "kea1", SAMPLE / "sync_007.kasm", *SIDES, "--json")

    found, deadlocked = json.loads(out), json.loads(failed_out)
    assert (status, found["verified"], found["layers"][0]["macs"]) == (0, True, 8 * 24 * 5)
    assert (failed, deadlocked["status"], deadlocked["cycles"]) == (1, "deadlock", None)
    assert set(found) == set(deadlocked)


def test_inputs_and_outputs_as_npy_and_bin(cli):
    values = np.arange(-96, 96, dtype=np.int8).reshape(8, 24)
    np.save("x.npy", values)
    values.tofile("x=1.bin")

    assert cli("run", *GEMM, "--input", "input=x.npy", "--output", "y.bin")[0] == 0
    assert cli("run", *GEMM, "--input", "x=1.bin", "--output", "gemm=y.npy", "--verify")[0] == 0

    assert np.load("y.npy").tobytes() == Path("y.bin").read_bytes()


def test_assemble_check_run_and_disassemble(cli):
    source = SAMPLE / "exec_002.kasm"

    assert cli("asm", source, "-o", "p.keaf", *SIDES)[0] == 0
    assert cli("check", "kea1", "p.keaf")[0] == 0
    assert json.loads(cli("run", "kea1", "p.keaf", "--json")[1])["cycles"] == int(
        expected_rows(SAMPLE)["exec_002"]["cycles"]
    )
    assert cli("disasm", "p.keaf")[1] == source.read_text()
    assert cli("disasm", "p.keaf", "-o", "again.kasm")[0] == cli("asm", "again.kasm", "-o", "again.keaf")[0] == 0
    assert Path("again.keaf").read_bytes() == Path("p.keaf").read_bytes()


def test_a_race_fails_check_and_values_but_not_timing(cli):
    racy = program(fill(0, 8), store(0, 8))
    Path("racy.kasm").write_text(disassemble(racy))
    Path("racy.map.json").write_text(racy.map.model_dump_json())

    status, out, _ = cli("check", "kea1", "racy.kasm")

    assert (status, cli("run", "kea1", "racy.kasm", "--output", "y.npy")[0], cli("run", "kea1", "racy.kasm")[0]) == (
        1,
        1,
        0,
    )
    assert "racy.kasm:6: DMA0 DMA_ST at pc 1 reads SPM_A address 0" in out
    assert not Path("y.npy").exists()


def test_a_listing_needs_no_map(cli):
    Path("p.kasm").write_text("VPU NOP cycles=9\nCTRL HALT exit_code=0")

    assert "10 cycles" in cli("run", "kea1", "p.kasm", "--report", "out")[1]


def test_list_names_the_built_ins(cli):
    out = cli("list")[1]

    assert all(name in out for name in ("kea1", "mobilenetv2", "resnet50", "resolution=224"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", "typo.yaml", "gemm"), "typo.yaml:13: unknown key mxu.rowz. Did you mean rows?"),
        (("run", "kea1", "short.keaf"), "short.keaf: the file is truncated"),
        (("disasm", "corrupt.keaf"), "corrupt.keaf: the file is corrupted"),
        (("asm", "typo.kasm", "-o", "new.keaf"), "typo.kasm:2: unknown instruction HLAT. Did you mean HALT?"),
        (("run", *GEMM, "--input", "wrong.npy", "--output", "new.npy"), "wrong.npy: has the shape [3, 3]"),
        (("run", *GEMM, "--input", "short.bin"), "short.bin: has 100 bytes"),
        (("run", *GEMM, "--input", "short.npy"), "short.npy: this is not a whole .npy"),
        (("run", *GEMM, "--input", "typo.kasm"), "not a whole image"),
        (("run", *GEMM, "--output", "new.txt"), "End the name with .npy or .bin"),
        (("run", *GEMM, "--param", "m=many"), "m is 'many'"),
        (("run", *GEMM, "--param", "bach=2"), "Did you mean batch?"),
        (("run", *GEMM, "--set", "mxu.rows"), "Write --set KEY=VALUE"),
        (("run", *GEMM, "--report", "typo.kasm"), "this is a file"),
        (("run", "kea2", "gemm"), "Did you mean kea1?"),
        (("run", "kea1", "mobilenet_v2"), "Did you mean mobilenetv2?"),
        (("run", "kea1", "gone.keaf"), "gone.keaf: cannot be read"),
        (("run", "kea1", "typo.yaml"), "is a program for a machine of kind rk3588 or xdna2"),
        (("run", "kea1", ROOT / "LICENSE"), "cannot read this kind of file"),
        (("run", "kea1", SAMPLE / "exec_000.keaf", "--verify"), "no model to verify against"),
        (("run", "rk3588", "gemv3_npu", "--map", "x.json"), "only a KEA-1 program takes --map"),
        (("run", "xdna2", "typo.yaml", "--const", "x.bin"), "only a KEA-1 program takes --map"),
        (("compile", *GEMM, "-o", "new.exe"), "End the name with .keaf or .kasm"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(cli, arguments, message):
    keaf = (SAMPLE / "exec_000.keaf").read_bytes()
    Path("typo.yaml").write_text((ROOT / "configs" / "kea1.yaml").read_text().replace("  rows:", "  rowz:"))
    Path("short.keaf").write_bytes(keaf[:500])
    Path("corrupt.keaf").write_bytes(keaf[:500] + b"?" + keaf[501:])
    Path("typo.kasm").write_text("CTRL NOP cycles=1\nCTRL HLAT exit_code=0\n")
    np.save("wrong.npy", np.zeros((3, 3), np.int8))
    Path("short.npy").write_bytes(Path("wrong.npy").read_bytes()[:-1])
    Path("short.bin").write_bytes(bytes(100))

    status, out, err = cli(*arguments)

    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert not list(Path().glob("*new*"))


def test_json_loads_neither_pandas_nor_matplotlib():
    command = [sys.executable, "-X", "importtime", "-m", "archsim", "run", *GEMM, "--json"]

    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert "simpy" in imported
    assert not any(name in imported for name in ("pandas", "matplotlib"))


def test_every_process_compiles_the_same_bytes(tmp_path):
    for seed in "12":
        arguments = (
            "compile",
            "kea1",
            "mobilenetv2",
            "--param",
            "resolution=48",
            "--set",
            "spm_a.size=16KiB",
            "-o",
            f"{seed}/m.keaf",
        )
        subprocess.run(
            [sys.executable, "-m", "archsim", *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONHASHSEED": seed},
            check=True,
        )

    first, second = ({path.name: path.read_bytes() for path in (tmp_path / seed).iterdir()} for seed in "12")
    assert first == second


def test_the_commands_are_declared_without_loading_the_simulator():
    script = "import sys, archsim.cli.commands; print(sorted({'numpy', 'pydantic', 'torch'} & sys.modules.keys()))"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
