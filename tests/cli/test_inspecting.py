"""A cycle limit, the list of tensors, and the trace of each instruction."""

import csv
import json
from pathlib import Path

import pytest

import archsim
from archsim import InputError

GEMM = ["gemm", "--param", "m=8", "--param", "k=16", "--param", "n=16"]
HEAD = '.arch "KEA-1"\n.isa_revision 1\n'


def test_a_run_beyond_its_cycle_limit_fails_and_writes_no_values(cli):
    cycles = json.loads(cli("run", "kea1", *GEMM, "--json")[1])["cycles"]

    status, out, _ = cli("run", "kea1", *GEMM, "--max-cycles", cycles - 1, "--output", "y.npy", "--report", "out")

    assert status == 1
    assert f"takes {cycles:,} cycles, and the limit is {cycles - 1:,}" in out
    assert not Path("y.npy").exists()
    assert archsim.load("out").status == "timeout"
    assert cli("run", "kea1", *GEMM, "--max-cycles", cycles, "--output", "y.npy")[0] == 0
    assert Path("y.npy").exists()


def test_the_listed_tensors_are_those_of_the_programs_map(cli):
    cli("compile", "kea1", *GEMM, "-o", "m.kasm")
    declared = json.loads(Path("m.map.json").read_text())["tensors"]

    listed = json.loads(cli("run", "kea1", "m.kasm", "--list-tensors", "--json")[1])["tensors"]

    keys = {
        "name": "name",
        "kind": "kind",
        "shape": "shape",
        "address": "offset",
        "bytes": "size_bytes",
        "scale": "scale",
    }
    assert [[row[key] for key in keys] for row in listed] == [[row[key] for key in keys.values()] for row in declared]
    assert listed == archsim.compile("kea1", "gemm", params={"m": 8, "k": 16, "n": 16}).tensors
    assert cli("run", "kea1", *GEMM, "--list-tensors")[1].splitlines()[1].split()[1:3] == ["input", "int8"]
    assert cli("run", "kea1", *GEMM, "--list-tensors", "--verify")[0] == 2


def traced(cli, text):
    Path("p.kasm").write_text(HEAD + text)
    status = cli("run", "kea1", "p.kasm", "--trace-instructions", "t.csv")[0]
    with Path("t.csv").open() as file:
        return status, list(csv.DictReader(file))


def test_the_trace_has_the_cycles_of_each_instruction(cli):
    _, (first, second, halt) = traced(cli, "MXU NOP cycles=5\nMXU NOP cycles=2\nCTRL HALT exit_code=0\n")

    # One instruction is dispatched each cycle, and starts in the next if its unit is free.
    assert [first[key] for key in ("pc", "unit", "op", "operands", "queued", "start")] == [
        "0",
        "MXU",
        "NOP",
        "cycles=5",
        "0",
        "1",
    ]
    assert (first["end"], second["queued"], second["start"], second["end"], halt["op"]) == ("6", "1", "6", "8", "HALT")


def test_the_trace_of_a_deadlock_shows_what_never_started(cli):
    late_signal = "DWU NOP cycles=20\nDWU SIGNAL event=0, inc=1\n"
    relay, thief = "VPU WAIT event=0, threshold=1\nVPU SIGNAL event=0, inc=1\n", "MXU WAIT event=0, threshold=1\n"

    status, rows = traced(cli, f"{late_signal}{relay}{thief}CTRL HALT exit_code=0\n")

    assert status == 1
    assert [row["op"] for row in rows if not row["start"]] == ["WAIT", "SIGNAL"]


def test_a_models_trace_names_its_layers_and_ends_with_the_run():
    result = archsim.run("edge", "mlp", params={"tokens": 4, "hidden": 16, "intermediate": 16}, unroll=True)

    rows = result.instructions

    assert set(rows["layer"]) - {""} == set(result.layers["name"])
    assert result.cycles - 1 <= rows["retired"].max() <= result.cycles
    with pytest.raises(InputError, match="Only a machine of the kind kea1"):
        _ = archsim.run("xdna2", "gemm").instructions
