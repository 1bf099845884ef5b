"""No output replaces an input, under any name, or another output."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import archsim
from reference import ROOT

DATA = ROOT / "tests" / "data"


@pytest.fixture
def files(cli):
    """Fills the folder, and gives a function that reads it all."""
    for name in ("conv.kasm", "conv.keaf", "conv.map.json", "conv.weights.bin", "energy.yaml", "result.json"):
        shutil.copy(DATA / "version1" / name, ".")
    for name in ("layers.csv", "compare.csv"):
        shutil.copy(DATA / "seeds" / "topo.csv", name)
    Path("board.yaml").write_text("base: rk3588\n")
    Path("child.yaml").write_text("base: board.yaml\n")
    Path("measured.csv").write_text("case,quantity,measured\ncap_k2048,tile_rows,128\n")
    np.save("x.npy", np.zeros((1, 16), np.int8))
    np.savez("q.npz", inputs=np.ones((1, 16), np.float32))
    os.symlink("conv.kasm", "symbolic.json")
    os.link("conv.kasm", "hard.json")
    os.symlink(".", "here")
    return lambda: {path.name: path.read_bytes() if path.is_file() else None for path in Path().iterdir()}


GEMM = "gemm --param m=1 --param k=16 --param n=16"


@pytest.mark.parametrize(
    "command",
    [
        "run kea1 conv.kasm --trace conv.map.json",
        "run kea1 conv.kasm --output conv.weights.bin",
        "run kea1 conv.kasm --trace symbolic.json",
        "run kea1 conv.kasm --trace hard.json",
        "run kea1 conv.kasm --trace new/../conv.kasm",
        "run kea1 layers.csv --report here",
        "run child.yaml gemv1 --trace board.yaml",
        f"run kea1 {GEMM} --set energy=energy.yaml --trace energy.yaml",
        f"run kea1 {GEMM} --input input=x.npy --output x.npy",
        f"run kea1 {GEMM} --param calibration=q.npz --trace q.npz",
        "compile kea1 conv.keaf -o conv.keaf",
        "asm conv.kasm -o conv.kasm",
        "disasm conv.keaf --map conv.map.json -o conv.kasm",
        f"quantize {GEMM} --calibration q.npz -o q.kgraph.json",
        "fit child.yaml measured.csv -o board.yaml",
        "fit rk3588 measured.csv -o measured.csv",
        "sweep kea1 layers.csv --vary mxu.rows=8 -o layers.csv --fresh",
        "compare compare.csv kea1 --report .",
    ],
)
def test_an_output_that_is_an_input_is_refused_before_any_run(cli, files, command, monkeypatch):
    monkeypatch.setattr(archsim.Plan, "run", None)
    before = files()

    status, _, err = cli(*command.split())

    assert (status, "would overwrite" in err, files()) == (2, True, before)


@pytest.mark.parametrize(
    "outputs",
    ["--output y.npy --trace here/y.npy", "--report out --trace out/result.json", "--report out --trace out"],
)
def test_outputs_that_collide_are_refused(cli, files, outputs):
    before = files()

    assert (cli("run", "kea1", "conv.kasm", *outputs.split())[0], files()) == (2, before)


def test_plans_and_results_remember_their_inputs(files):
    plan, before = archsim.compile("kea1", "conv.kasm"), files()
    gemm = archsim.compile("kea1", "gemm", params={"m": 1, "k": 16, "n": 16})

    for write, path in [
        (plan.save, "conv.kasm"),
        (plan.run().save, "conv.map.json"),
        (plan.check().trace, "hard.json"),
        (gemm.run("x.npy").save, "x.npy"),
        (archsim.load("result.json").save, "result.json"),
        (archsim.run("xdna2", "layers.csv").report, "."),
    ]:
        with pytest.raises(archsim.InputError, match="would overwrite"):
            write(path)
    assert files() == before
    assert gemm.run().save("x.npy").read_text().startswith("{")  # that was only another run's input


def test_a_report_is_drawn_again_in_place_and_its_result_is_left_alone(cli, files):
    os.unlink("layers.csv")
    before = files()["result.json"]

    assert cli("show", ".", "--report", ".")[0] == 0
    assert (files()["result.json"], "report.html" in files()) == (before, True)


@pytest.mark.parametrize("command", ["list", "--help", "run xdna2 gemm --trace /dev/stdout"])
def test_a_closed_pipe_is_quiet(command):
    reader, writer = os.pipe()
    os.close(reader)

    done = subprocess.run([sys.executable, "-m", "archsim", *command.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)

    assert (done.returncode, done.stderr) == (141, b"")
