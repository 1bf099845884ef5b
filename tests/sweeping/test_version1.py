"""The files here were written by the first release, and must resume whatever keys the machines gain."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import archsim
from reference import ROOT

STORED = ROOT / "tests" / "data" / "version1" / "sweeps"
GEMM = {"k": 32, "n": 32}


def resume(machine, file, values=(4, 8), **options):
    """The table, and how many rows were kept if any point ran."""
    workload, key, params = ("smollm2_135m", "context", {}) if machine == "cent" else ("gemm", "m", GEMM)
    counts = []
    options |= {"params": params, "output": file, "workers": 1, "progress": lambda done, _: counts.append(done)}
    return archsim.sweep(machine, workload, {key: values}, **options), counts[:1]


@pytest.mark.parametrize(
    "machine", ["kea1", ROOT / "configs/kea1.yaml", "kea1_lpddr4", "xdna2", "rk3588", "cent", STORED / "mine.yaml"]
)
def test_a_released_sweep_resumes_and_says_that_its_rows_are_old(machine, tmp_path):
    file = shutil.copy(STORED / f"{Path(machine).stem}.csv", tmp_path)
    before = Path(file).read_text()

    with pytest.warns(UserWarning, match="2 of its rows are kept from another version.*energy"):
        table, kept = resume(machine, file, noise=0)

    assert (len(table), kept, Path(file).read_text()) == (2, [], before)


def test_the_command_adds_new_rows_to_released_ones_and_warns_every_time(cli):
    shutil.copy(STORED / "kea1.csv", "a.csv")

    for _ in range(2):
        status, _, err = cli(
            "sweep", "kea1", "gemm", "--vary=m=4,8,12", "--param=k=32", "--param=n=32", "-j1", "-oa.csv"
        )
        assert (status, err.startswith("warning: a.csv: 2 of its rows are kept from another version")) == (0, True)

    assert pd.read_csv("a.csv")["setup"].str[:2].tolist() == ["v1", "v1", "v2"]


@pytest.mark.parametrize("overrides", [{"mxu.rows": 8}, {"cores": 2}, {"energy.mac.pj": 1}, {"energy": "none"}])
def test_a_released_sweep_of_another_machine_is_refused(overrides, tmp_path):
    with pytest.raises(archsim.InputError, match="another machine"):
        resume("kea1", shutil.copy(STORED / "kea1.csv", tmp_path), overrides=overrides)


def test_what_the_release_called_infeasible_for_want_of_memory_runs_again(tmp_path):
    header, first, second = (STORED / "kea1.csv").read_text().splitlines()
    starved = ["8", "infeasible", "It needs more memory than there is.", *[""] * 17, second.split(",")[-1]]
    (tmp_path / "a.csv").write_text("\n".join([header, first, ",".join(starved)]))

    with pytest.warns(UserWarning, match="1 of its rows are kept"):
        table, kept = resume("kea1", tmp_path / "a.csv")

    assert (table["status"].tolist(), kept) == (["ok", "ok"], [1])


def test_released_rows_that_a_spreadsheet_rounded_run_again(tmp_path):
    (tmp_path / "a.csv").write_text((STORED / "kea1.csv").read_text().replace("1.687756055196134e-07", "1.69E-07"))

    with pytest.warns(UserWarning, match="2 of its rows will run again"):
        table, _ = resume("kea1", tmp_path / "a.csv")

    pd.testing.assert_frame_equal(table, resume("kea1", None)[0])


def test_a_released_sweep_can_be_judged_without_running_again(tmp_path):
    path = shutil.copy(STORED / "kea1.csv", tmp_path)
    before = pd.read_csv(path)
    watts = before["energy_joules"] / before["seconds"]

    for _ in range(2):
        with pytest.warns(UserWarning, match="another version"):
            resume("kea1", path, where=f"watts < {watts.mean()}")

    after = pd.read_csv(path)
    assert after[list(before)].equals(before)
    assert after["feasible"].tolist() == (watts < watts.mean()).tolist()
