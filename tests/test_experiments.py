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


def test_data_movement_gives_every_measurement_within_tolerance(tmp_path):
    subprocess.run([sys.executable, ROOT / "experiments" / "data_movement.py", "--out", tmp_path], check=True)

    rows, measured = pd.read_csv(tmp_path / "data_movement.csv"), pd.read_csv(ROOT / "experiments/data/xdna2.csv")
    assert len(rows) == 19
    assert ((rows["simulated"] - measured["measured"]).abs() <= measured["tolerance"]).all()
    assert (tmp_path / "data_movement.png").exists()
