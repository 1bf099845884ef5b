import json
import os
import subprocess
import sys
import tomllib
from types import SimpleNamespace

from archsim.extend import Section, macs
from archsim.machines.plugin import PluginTarget
from archsim.plan import CompileOptions
from models import quantised
from reference import ROOT

EXAMPLE = ROOT / "examples" / "streamer"


def test_another_package_adds_a_machine_that_gets_every_report(tmp_path):
    # What pip would write; CI also installs it for real.
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    (record := tmp_path / "archsim_streamer-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: archsim-streamer\nVersion: 1\n")
    (record / "entry_points.txt").write_text(
        "".join(f"[{name}]\nstreamer = {to['streamer']}\n" for name, to in groups.items())
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, EXAMPLE]))}
    options = ["--json", "--what-if", "--report", "out", "--trace", "trace.json"]
    command = [sys.executable, "-m", "archsim", "run", EXAMPLE / "streamer.yaml", "gemm", *options]

    found = json.loads(subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, check=True).stdout)

    assert found["cycles"] == 256**2 // 32 + 256**3 // (4 * 64)
    assert sum(row["cycles"] for row in found["critical_path"]) == found["cycles"]
    assert found["what_if"][0]["resource"] == "engines"
    assert (tmp_path / "out" / "report.html").exists()


def test_a_plugin_sees_operators_as_names_with_plain_attributes(monkeypatch, kea1):
    seen = []
    backend = SimpleNamespace(Params=Section, compile_graph=lambda graph, *_: seen.append(graph))
    point = SimpleNamespace(load=lambda: backend)
    monkeypatch.setattr("archsim._registry.group", lambda name: {"mine": point})
    graph = quantised("conv", resolution=4, in_channels=2, out_channels=3)

    PluginTarget("mine").backend.compile(graph, kea1, CompileOptions(), None, Section())

    (flat,) = seen
    op, _, _, output, attrs = conv = flat.nodes[0]
    assert (op, attrs["pad"], attrs["stride"], flat.tensors[output].dtype) == ("conv2d", [1] * 4, [1, 1], "int32")
    assert macs(flat, conv) == 4 * 4 * 3 * (3 * 3 * 2)
    assert (flat.nodes[1].op, len(flat.nodes[1].attrs["multiplier"])) == ("rescale", 3)
    assert flat.readers[output] == [flat.nodes[1]]
