import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import archsim
from archsim.sweeping.job import Job

VARY = {"mxu.rows": [8, 16, 2000], "spm_a.size": "16KiB,256KiB", "m": "8..32:8"}
PARAMS = {"k": 48, "n": 40}


def sweep(**options):
    return archsim.sweep("kea1", "gemm", VARY, params=PARAMS, **options)


@pytest.fixture(scope="module")
def serial():
    return sweep(workers=1)


def test_each_row_is_a_run_and_an_infeasible_point_keeps_its_reason(serial):
    alone = archsim.run("kea1", "gemm", overrides={"mxu.rows": 16, "spm_a.size": "16KiB"}, params=PARAMS | {"m": 24})

    row = serial.set_index(list(VARY)).loc[16, "16KiB", 24]
    assert (row["cycles"], row["energy_joules"]) == (alone.cycles, alone.to_dict()["energy_joules"])
    assert serial["status"].tolist() == ["ok"] * 16 + ["infeasible"] * 8
    assert "less than or equal to 1024" in serial["reason"][23]


def test_the_front_is_what_nothing_beats():
    serial = sweep(workers=1, noise=0)
    points = serial.query("status == 'ok'")[["seconds", "energy_joules", "area_mm2"]].to_numpy()

    beaten = [any((other <= point).all() and (other < point).any() for other in points) for point in points]
    assert serial["pareto"].tolist() == [not each for each in beaten] + [False] * 8


def test_a_dask_cluster_gives_the_same_rows_though_a_worker_is_killed(serial):
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        with Client(cluster) as client:
            victim, _ = client.run(os.getpid).values()

        found = sweep(
            scheduler=cluster.scheduler_address, progress=lambda done, _: done == 1 and os.kill(victim, signal.SIGKILL)
        )

    pd.testing.assert_frame_equal(found, serial)


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Lists the points that any process ran. A file named after a point makes its worker die."""
    original, log = Job.run, tmp_path / "started"

    def run(self, point):
        for fuse in (tmp_path / f"{name} {' '.join(point)}" for name in ("once", "always")):
            if fuse.exists():
                fuse.unlink() if fuse.name.startswith("once") else None
                os.kill(os.getpid(), signal.SIGKILL)
        with log.open("a") as file:
            print(*point, file=file)
        return original(self, point)

    monkeypatch.setattr(Job, "run", run)
    return lambda: log.read_text().splitlines()


@pytest.mark.skipif(sys.platform != "linux", reason="workers must be forked to see the patch")
def test_local_cores_give_the_same_rows_though_workers_die(serial, started, tmp_path):
    pd.testing.assert_frame_equal(sweep(workers=2), serial)
    (tmp_path / "once 8 256KiB 16").touch()
    (tmp_path / "always 16 16KiB 8").touch()

    crashed = sweep(workers=2, output=tmp_path / "a.csv")
    (tmp_path / "always 16 16KiB 8").unlink()
    before, resumed = len(started()), sweep(workers=2, output=tmp_path / "a.csv")

    assert crashed.index[crashed["status"] != serial["status"]].tolist() == [8]
    assert started()[before:] == ["16 16KiB 8"]
    pd.testing.assert_frame_equal(resumed, serial)


def test_an_interrupted_sweep_resumes_without_repeating(serial, started, tmp_path):
    def interrupt(done, total):
        if done == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(workers=1, output=tmp_path / "a.csv", progress=interrupt)
    assert len(pd.read_csv(tmp_path / "a.csv")) == 10
    with (tmp_path / "a.csv").open("a") as file:
        file.write("16,16KiB,24,ok,,12")  # as a power cut might leave it

    pd.testing.assert_frame_equal(sweep(workers=1, output=tmp_path / "a.csv"), serial)
    assert len(started()) == len(set(started())) == 24
    assert pd.read_csv(tmp_path / "a.csv")["cycles"].equals(serial["cycles"])


def test_ctrl_c_stops_the_command_and_its_workers_at_once(tmp_path):
    command = [sys.executable, "-m", "archsim", "sweep", "kea1", "conv", "--vary", "resolution=8..900", "-o", "a.csv"]
    process = subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it as ignored
    )
    while not (tmp_path / "a.csv").exists() or (tmp_path / "a.csv").read_text().count("\n") < 4:
        assert process.poll() is None
        time.sleep(0.05)

    os.killpg(process.pid, signal.SIGINT)
    _, err = process.communicate(timeout=60)

    assert (process.returncode, "Traceback" in err) == (130, False)
    assert set(pd.read_csv(tmp_path / "a.csv")["status"]) == {"ok"}
    assert [path.name for path in tmp_path.iterdir()] == ["a.csv"]


def test_a_sample_is_seeded_and_needs_no_grid():
    vary = {"m": "1..64", "k": "1..64", "seed": "0..1000000000"}

    first, again, other = (archsim.sweep("xdna2", "gemm", vary, sample=5, seed=seed, workers=1) for seed in (1, 1, 2))

    assert len(first) == 5
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["gemm", "--vary", "mxu.row=8"], "Did you mean mxu.rows?"),
        (["gemm", "--vary", "btach=1,2"], "Did you mean batch?"),
        (["gem", "--vary", "mxu.rows=8"], "Did you mean gemm?"),
        (["gemm", "--vary", "m=1..9999999"], "Use --sample"),
        (["conv", "--vary", "batch=1"], "add --fresh"),
    ],
)
def test_a_mistake_leaves_the_earlier_sweep_alone(cli, arguments, words):
    assert cli("sweep", "kea1", "gemm", "--vary", "batch=1", "-j", 1, "-o", "a.csv")[::2] == (0, "")
    before = Path("a.csv").read_bytes()

    status, _, err = cli("sweep", "kea1", *arguments, "-o", "a.csv")

    assert (status, words in err, Path("a.csv").read_bytes()) == (2, True, before)
    assert Path("a.png").exists()
