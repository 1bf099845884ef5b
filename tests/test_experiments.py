import subprocess
import sys

import pandas as pd

from reference import ROOT


def test_schedule_ab_writes_its_table_and_plots(tmp_path):
    script = ROOT / "experiments" / "schedule_ab.py"

    subprocess.run([sys.executable, script, "--workload", "conv", "--out", tmp_path], check=True)

    cycles = pd.read_csv(tmp_path / "schedule_ab.csv", index_col="case")["cycles"]
    assert cycles["all on"] < cycles["no overlap"] < cycles["all off"]
    assert {path.name for path in tmp_path.glob("*.png")} == {"schedule_ab.png", "rooflines.png"}
