"""What can befall a sweep: a failing computer, edited files, another sweep, a spreadsheet, and a poor cluster."""

import csv
import io
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster

import archsim
from archsim.api import exploring
from archsim.sweeping import cluster
from reference import ROOT

SMALL = {"k": 16, "n": 16}
STORED = ROOT / "tests" / "data" / "version1"


@pytest.fixture(autouse=True)
def in_an_empty_folder_without_pauses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exploring, "_PAUSES_SECONDS", (0, 0, 0))
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.5)


def sweep(vary=None, workload="gemm", **options):
    options = {"params": SMALL if workload == "gemm" else {}, "output": "a.csv", "workers": 1} | options
    return archsim.sweep("kea1", workload, vary or {"m": [1, 2, 3]}, **options)


def fail(monkeypatch, error, times):
    """Makes the next runs fail."""
    original, left = exploring.load_plan, [error] * times

    def load_plan(*arguments, **options):
        if left:
            raise left.pop()
        return original(*arguments, **options)

    monkeypatch.setattr(exploring, "load_plan", load_plan)


MISTAKEN = archsim.InputError("a.onnx: the model is truncated")
MISTAKEN.__context__ = MemoryError()


@pytest.mark.parametrize("error", [MemoryError(), OSError(5, "Input/output error"), MISTAKEN])
def test_a_failure_of_the_computer_is_tried_again_now_and_next_time(monkeypatch, error):
    clean = sweep(output=None)
    fail(monkeypatch, error, times=5)  # all three tries of the first point, and two of the second

    assert sweep()["status"].tolist() == ["crashed", "ok", "ok"]
    pd.testing.assert_frame_equal(sweep(), clean)


def test_what_if_and_compare_do_not_blame_the_design_for_the_computer(monkeypatch):
    fail(monkeypatch, MemoryError(), times=4)
    assert archsim.compare("gemm", ["xdna2", "rk3588"], params=SMALL)["status"].tolist() == ["crashed", "ok"]
    fail(monkeypatch, MemoryError(), times=2)
    assert set(archsim.what_if("rk3588", "gemm", params=SMALL)["status"]) == {"ok"}
    with pytest.raises(archsim.InputError, match="cannot be read"):
        archsim.compare("lost.kgraph.json", ["kea1"])


def copied(stem):
    for path in STORED.glob(f"{stem}.*"):
        shutil.copy(path, ".")


@pytest.mark.parametrize("lost", ["conv.kasm", "conv.map.json", "conv.weights.bin"])
def test_a_lost_file_makes_no_point_infeasible(lost):
    copied("conv")
    vary = {"dma.setup_cycles": [1, 2]}

    first = sweep(vary, "conv.kasm", progress=lambda done, _: done == 1 and Path(lost).unlink())
    copied("conv")

    assert first["status"].tolist() == ["ok", "crashed"]
    assert sweep(vary, "conv.kasm")["status"].tolist() == ["ok", "ok"]


@pytest.mark.parametrize(
    ("workload", "edited"),
    [("conv.kasm", "conv.kasm"), ("conv.kasm", "conv.map.json"), ("steps.plan.json", "steps.1.kgraph.json")],
)
def test_a_workload_edited_in_mid_sweep_adds_no_row_now_or_later(workload, edited):
    copied(workload.partition(".")[0])
    vary, text = {"dma.setup_cycles": [1, 2]}, Path(edited).read_text()

    with pytest.raises(archsim.InputError, match=f"{edited}: is not as it was"):
        sweep(vary, workload, progress=lambda done, _: done == 1 and Path(edited).write_text(text + "\n"))
    with pytest.raises(archsim.InputError, match="another machine, workload"):
        sweep(vary, workload)
    assert len(pd.read_csv("a.csv")) == 1

    Path(edited).write_text(text)
    assert sweep(vary, workload)["status"].tolist() == ["ok", "ok"]


def test_calibration_data_is_part_of_the_workload():
    Path("data").mkdir()
    np.save("data/a.npy", np.ones((1, 16), np.float32))
    sweep({"m": [1]}, params=SMALL | {"calibration": "data"})
    np.save("data/b.npy", np.ones((1, 16), np.float32))

    with pytest.raises(archsim.InputError, match="another machine, workload"):
        sweep({"m": [1]}, params=SMALL | {"calibration": "data"})


def test_a_row_runs_again_when_a_file_that_it_names_has_changed():
    table = Path(shutil.copy(STORED / "energy.yaml", "mine.yaml"))
    before = sweep({"energy": ["mine.yaml", "45nm"]})["energy_joules"]
    table.write_text(table.read_text().replace("pj: 0.3,", "pj: 30,"))

    with pytest.warns(UserWarning, match="1 of its rows will run again"):
        after = sweep({"energy": ["mine.yaml", "45nm"]})["energy_joules"]

    assert (after > before).tolist() == [True, False]


def test_two_sweeps_on_one_file_lose_no_row():
    in_step = Barrier(2)

    with ThreadPoolExecutor(2) as pool:
        halves = [{"m": range(first, 13, 2)} for first in (1, 2)]
        list(pool.map(lambda vary: sweep(vary, progress=lambda done, total: in_step.wait(60)), halves))

    assert sorted(pd.read_csv("a.csv")["m"]) == list(range(1, 13))
    assert [path.name for path in Path().iterdir()] == ["a.csv"]


def test_a_sweep_stops_if_another_takes_over_its_file():
    with pytest.raises(archsim.InputError, match="another machine, workload"):
        sweep(progress=lambda done, total: done == 0 and sweep(params={"k": 8, "n": 8}))

    assert pd.read_csv("a.csv")["macs"].tolist() == [64, 128, 192]


VARY = {"fusion": ["true", "false"], "clock": [10**9], "background.top_gb_s": ["0.50"]}
SAVES = {
    "its own spelling": (",", {"true": "TRUE", "false": "FALSE", "1000000000": "1.00E+09", "0.50": "0.5"}.get, 0),
    "decimal commas": (";", lambda cell: cell.replace(".", ",") if cell[:1].isdigit() else cell, 0),
    "rounded": (",", lambda cell: f"{float(cell):.2E}" if "e-0" in cell and cell[0].isdigit() else cell, 2),
}


def resave(separator, respell):
    header, *rows = csv.reader(Path("a.csv").read_text().splitlines())
    respelt = [[respell(cell) or cell for cell in row] for row in reversed(rows)]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([header, *respelt])
    Path("a.csv").write_bytes(text.getvalue().encode("utf-8-sig"))


@pytest.mark.filterwarnings("ignore:.*will run again")
@pytest.mark.parametrize("name", SAVES)
def test_a_file_that_a_spreadsheet_saved_resumes_to_the_same_bytes(name):
    separator, respell, must_run = SAVES[name]
    clean, ran = sweep(VARY), []
    before = Path("a.csv").read_bytes()
    resave(separator, respell)

    pd.testing.assert_frame_equal(sweep(VARY, progress=lambda done, _: ran.append(done)), clean)
    assert (Path("a.csv").read_bytes(), len(ran[1:])) == (before, must_run)


def test_a_rounded_row_that_cannot_run_again_is_refused():
    sweep(VARY)
    resave(*SAVES["rounded"][:2])
    before = Path("a.csv").read_bytes()

    with pytest.raises(archsim.InputError, match=r"a\.csv:2: this row was changed"):
        sweep(VARY | {"fusion": ["true"]})
    assert Path("a.csv").read_bytes() == before


def threaded_cluster(workers):
    return LocalCluster(
        n_workers=workers, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None, silence_logs=50
    )


def test_a_cluster_without_workers_or_with_another_version_gets_a_message(monkeypatch):
    with threaded_cluster(0) as empty, pytest.raises(archsim.InputError, match="has had no workers"):
        sweep(scheduler=empty.scheduler_address)

    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 30)
    monkeypatch.setattr(cluster, "code_digest", lambda: "newer")
    with threaded_cluster(1) as older, pytest.raises(archsim.InputError, match="another version of archsim"):
        sweep(scheduler=older.scheduler_address)

    assert pd.read_csv("a.csv").empty
