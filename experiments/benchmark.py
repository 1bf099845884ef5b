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
import time
from importlib.util import find_spec
from pathlib import Path
from typing import IO, NamedTuple

ARCHSIM = [sys.executable, "-m", "archsim"]
OWN = Path(__file__).resolve().parent / "data"
DATA = Path(os.environ.get("ARCHSIM_REFERENCE_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
VELA, MOBILENET = "Vela: compile MobileNetV2", "kea1: MobileNetV2"
RATIOS = {
    "kea1: MobileNetV2, batch 10": MOBILENET,
    "kea1: MobileNetV2 with LPDDR4": MOBILENET,
    "xdna2: conformer, 160 blocks": "xdna2: conformer",
    "rk3588: a mix for 10 ms": "rk3588: a mix for 1 ms",
    "cent: 7B, context 10,240": "cent: 7B, context 1,024",
    "tpu_v6e: an 8B token, 320 blocks": "tpu_v6e: an 8B token",
    "tpu_v6e: an 8B prefill of 2,048, 320 blocks": "tpu_v6e: an 8B prefill of 2,048",
    "sweep of 24 points, one core": "sweep of 24 points, two cores",
    "SCALE-Sim: small topology": "kea1: small topology",
}


class Sample(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_mib: float
    output: IO[str] | None
    """Its JSON, which is read only after the last run, because a child's peak memory starts from its parent's."""

    def figures(self) -> dict[str, object]:
        result = json.load(self.output) if self.output else {}
        return {key: result.get(key) for key in ("instructions", "cycles")}


def measure(command: list[str]) -> Sample:
    output = tempfile.TemporaryFile("w+")  # noqa: SIM115 - it is read at the end
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed with status {process.returncode}")
    output.seek(0)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = usage.ru_utime + usage.ru_stime, time.perf_counter() - began
    return Sample(*seconds, peak_bytes / 2**20, output if "--json" in command else None)


def cases(data: Path, vela: str | None, scalesim: str | None) -> dict[str, list[str]]:
    def run(words: str, *paths: Path) -> list[str]:
        return [*ARCHSIM, *words.split(), *map(str, paths), "--json"]

    found = {}
    tflite, kea = data / "models/tflite/tf2_mobilenet_v2_1.0_224_ptq.tflite", data / "kea1/mobilenetv2"
    if vela and tflite.exists():
        found[VELA] = [vela, str(tflite), "--accelerator-config", "ethos-u65-256"]
        found["kea1: the same .tflite"] = run("run kea1", tflite)
    else:
        print("No ratios to Vela: they need the `benchmark` extra and --data.", file=sys.stderr)
    if kea.exists():
        found["kea1: time features.keaf"] = run("run kea1", kea / "features.keaf")
        found["kea1: KEA's graph"] = run("run kea1", kea / "mobilenetv2_int8_percentile.kgraph.json")
    for context in (128, 4096):
        if (trace := data / f"cent/traces/llama2_7b_pipeline_c8_seq{context}.trace.gz").exists():
            found[f"cent: the 7B trace, context {context:,}"] = run("run cent", trace)
    sweep = "sweep kea1 mobilenetv2 --vary mxu.cols=16,32 --vary dram.bytes_per_cycle=8..30:2 -o a.csv --workers"
    deep = OWN / "llama3_8b_320_blocks.json"
    found |= {
        MOBILENET: run("run kea1 mobilenetv2"),
        "kea1: MobileNetV2, batch 10": run("run kea1 mobilenetv2 --param batch=10"),
        "kea1: MobileNetV2 with LPDDR4": run("run kea1 mobilenetv2 --set dram.model=lpddr4"),
        "kea1: MobileNetV2, verified and reported": run("run kea1 mobilenetv2 --verify --report out"),
        "kea1: ResNet-18": run("run kea1 resnet18"),
        "kea1: a 7B token": run("run kea1 llama2_7b --set dram.size=8GiB"),
        "tpu_v6e: an 8B token": run("run tpu_v6e llama3_8b"),
        "tpu_v6e: an 8B token, 320 blocks": run("run tpu_v6e --set dram.size=256GiB", deep),
        "tpu_v6e: an 8B prefill of 2,048": run("run tpu_v6e llama3_8b --param prompt=2048"),
        "tpu_v6e: an 8B prefill of 2,048, 320 blocks": run(
            "run tpu_v6e --set dram.size=256GiB --param prompt=2048", deep
        ),
        "rk3588: a mix for 1 ms": run("run rk3588 gemv3_npu"),
        "rk3588: a mix for 10 ms": run("run rk3588 gemv3_npu --set sample.measure_ns=1e7"),
        "rk3588: a 7B token": run("run rk3588 llama2_7b"),
        "xdna2: conformer": run("run xdna2 conformer"),
        "xdna2: conformer, 160 blocks": run("run xdna2 conformer --param blocks=160"),
        "xdna2: a Whisper token": run("run xdna2 whisper_decode"),
        "cent: 7B, context 1,024": run("run cent llama2_7b --set devices=8 --param context=1024"),
        "cent: 7B, context 10,240": run("run cent llama2_7b --set devices=8 --param context=10240"),
        "sweep of 24 points, one core": run(f"{sweep} 1"),
        "sweep of 24 points, two cores": run(f"{sweep} 2"),
        "kea1: small topology": run("run", OWN / "small.cfg", OWN / "small.csv"),
    }
    if scalesim:
        files = ["-c", OWN / "small.cfg", "-t", OWN / "small.csv", "-l", OWN / "small_layout.csv"]
        found["SCALE-Sim: small topology"] = [
            scalesim,
            "-m",
            "scalesim.scale",
            *map(str, files),
            "-p",
            "out",
            "-s",
            "N",
        ]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="write benchmark.csv here")
    parser.add_argument("--data", type=Path, default=DATA, help="the reference data")
    parser.add_argument(
        "--vela", default=shutil.which("vela", path=sysconfig.get_path("scripts")) or shutil.which("vela")
    )
    parser.add_argument("--scalesim", metavar="PYTHON", help="an interpreter that has SCALE-Sim 3.0.0")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--search", action="store_true", help="also run --effort 2 and 3, once: several minutes")
    arguments = parser.parse_args()

    # pip compiles what it installs, Vela included, but not an editable checkout.
    for package in ("archsim", "archsim_compiler"):
        if (spec := find_spec(package)) and spec.origin:
            compileall.compile_dir(Path(spec.origin).parent, quiet=2)
    commands = cases(arguments.data.resolve(), arguments.vela, arguments.scalesim)
    samples: dict[str, list[Sample]] = {name: [] for name in commands}
    for _ in range(arguments.repeats):  # interleaved, so that a busy machine slows all alike
        for name, command in commands.items():
            samples[name].append(measure(command))
    for effort in "23" if arguments.search else "":
        samples[f"compile and time, --effort {effort}"] = [measure([*commands[MOBILENET], "--effort", effort])]

    import pandas as pd  # only now, for the children's peak memory

    table = (
        pd.DataFrame(
            {
                "case": name,
                "cpu_seconds": statistics.median(run.cpu_seconds for run in runs),
                "wall_seconds": statistics.median(run.wall_seconds for run in runs),
                "peak_mib": max(run.peak_mib for run in runs),
                **runs[0].figures(),
            }
            for name, runs in samples.items()
        )
        .astype({"instructions": "Int64", "cycles": "Int64"})
        .set_index("case")
    )
    if VELA in table.index:
        table["times_vela"] = table["cpu_seconds"] / table["cpu_seconds"][VELA]
    print(table.round(2).to_string())
    columns = table[["instructions", "cpu_seconds", "wall_seconds", "peak_mib"]].astype(float)
    ratios = {f"{a} / {b}": columns.loc[a] / columns.loc[b] for a, b in RATIOS.items() if a in table.index}
    print(f"\n{pd.DataFrame(ratios).T.round(2).to_string()}")
    if arguments.out:
        arguments.out.mkdir(parents=True, exist_ok=True)
        table.to_csv(arguments.out / "benchmark.csv")


if __name__ == "__main__":
    main()
