"""CPU time and memory of whole commands, as ratios to Arm's Vela compiler and to each other within one run.

Rows whose peer or data is not given are measured without their ratio, or left out. See docs/performance.md.
"""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

ARCHSIM = [sys.executable, "-m", "archsim", "run", "kea1"]
DATA = Path(os.environ.get("ARCHSIM_REFERENCE_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
VELA, SMALL, LARGE = "Vela: compile MobileNetV2", "compile and time, batch 1", "compile and time, batch 10"


class Sample(NamedTuple):
    cpu_seconds: float
    peak_mib: float
    result: dict[str, Any]


def measure(command: list[str]) -> Sample:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed with status {process.returncode}")
        output.seek(0)
        result = json.load(output) if "--json" in command else {}
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Sample(usage.ru_utime + usage.ru_stime, peak_bytes / 2**20, result)


def cases(data: Path, vela: str | None) -> dict[str, list[str]]:
    found = {}
    tflite, kea = data / "models/tflite/tf2_mobilenet_v2_1.0_224_ptq.tflite", data / "kea1/mobilenetv2"
    if vela and tflite.exists():
        found[VELA] = [vela, str(tflite), "--accelerator-config", "ethos-u65-256"]
    else:
        print("No ratios to Vela: they need the `benchmark` extra and --data.", file=sys.stderr)
    if kea.exists():
        found["time features.keaf"] = [*ARCHSIM, str(kea / "features.keaf")]
        found["compile and time, real graph"] = [*ARCHSIM, str(kea / "mobilenetv2_int8_percentile.kgraph.json")]
    found[SMALL] = [*ARCHSIM, "mobilenetv2"]
    found[LARGE] = [*ARCHSIM, "mobilenetv2", "--param", "batch=10"]
    found["compile, verify and report"] = [*ARCHSIM, "mobilenetv2", "--verify", "--report", "out"]
    found["compile and time ResNet-18"] = [*ARCHSIM, "resnet18"]
    return {name: command if name == VELA else [*command, "--json"] for name, command in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write benchmark.csv here")
    parser.add_argument("--data", type=Path, default=DATA, help="the reference data")
    parser.add_argument(
        "--vela", default=shutil.which("vela", path=sysconfig.get_path("scripts")) or shutil.which("vela")
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--search", action="store_true", help="also run --effort 2 and 3, once: several minutes")
    arguments = parser.parse_args()

    # pip compiles what it installs, Vela included, but not an editable checkout.
    for package in ("archsim", "archsim_compiler"):
        if (spec := find_spec(package)) and spec.origin:
            compileall.compile_dir(Path(spec.origin).parent, quiet=2)
    commands = cases(arguments.data.resolve(), arguments.vela)
    samples: dict[str, list[Sample]] = {name: [] for name in commands}
    for _ in range(arguments.repeats):  # interleaved, so that a busy machine slows all alike
        for name, command in commands.items():
            samples[name].append(measure(command))
    for effort in "23" if arguments.search else "":
        samples[f"compile and time, --effort {effort}"] = [measure([*commands[SMALL], "--effort", effort])]

    import pandas as pd  # only now, because a child's peak memory starts from its parent's

    table = (
        pd.DataFrame(
            {
                "case": name,
                "cpu_seconds": statistics.median(run.cpu_seconds for run in runs),
                "peak_mib": max(run.peak_mib for run in runs),
                "instructions": runs[0].result.get("instructions"),
                "cycles": runs[0].result.get("cycles"),
            }
            for name, runs in samples.items()
        )
        .astype({"instructions": "Int64", "cycles": "Int64"})
        .set_index("case")
    )
    if VELA in table.index:
        table["times_vela"] = table["cpu_seconds"] / table["cpu_seconds"][VELA]
    print(table.round(2).to_string())
    growth = {
        column: table[column][LARGE] / table[column][SMALL] for column in ("instructions", "cpu_seconds", "peak_mib")
    }
    print("\nBatch 10 against batch 1:", ", ".join(f"{ratio:.1f} x {column}" for column, ratio in growth.items()))
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "benchmark.csv")


if __name__ == "__main__":
    main()
