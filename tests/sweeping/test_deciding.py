"""Several workloads, conditions, the recommendation and the search."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import archsim
from archsim.config.loader import builtin_machines, load_machine, machine_yaml
from archsim.sweeping import job
from archsim.sweeping.deciding import pareto_front

WORKLOADS = {"tall": "gemm", "wide": "gemm"}
PARAMS = {"k": 32, "tall:m": 96, "tall:n": 8, "wide:m": 4, "wide:n": 96}
VARY = {"mxu.rows": [8, 32], "mxu.cols": [8, 16, 32]}
COMMAND = [
    "sweep",
    "kea1",
    "tall=gemm",
    "wide=gemm",
    *(f"--param={key}={value}" for key, value in PARAMS.items()),
    "-j",
    1,
]


def sweep(vary=VARY, **options):
    return archsim.sweep("kea1", WORKLOADS, vary, **{"params": PARAMS, "workers": 1} | options)


@pytest.fixture(scope="module")
def runs():
    """By rows, columns and workload, each run on its own."""
    own = {"tall": {"m": 96, "k": 32, "n": 8}, "wide": {"m": 4, "k": 32, "n": 96}}
    found = {
        (rows, cols, name): archsim.run(
            "kea1", "gemm", overrides={"mxu.rows": rows, "mxu.cols": cols}, params=params
        ).to_dict()
        for rows in VARY["mxu.rows"]
        for cols in VARY["mxu.cols"]
        for name, params in own.items()
    }
    table = pd.DataFrame(found).T[["seconds", "energy_joules", "area_mm2"]].astype(float)
    return table.assign(watts=table["energy_joules"] / table["seconds"])


def test_the_best_is_the_feasible_design_with_the_least_geometric_mean(cli, runs):
    areas, means = runs["area_mm2"].unstack()["tall"], runs["seconds"].unstack().prod(axis=1) ** 0.5
    limit = areas[means.idxmin()] - 1e-6
    first, second = means[areas <= limit].nsmallest(2).index

    status, out, err = cli(
        *COMMAND, "--vary", "mxu.rows=8,32", "--vary", "mxu.cols=8,16,32", "--where", f"area_mm2 <= {limit}",
        "--minimize", "seconds", "-o", "a.csv", "--json",
    )  # fmt: skip

    found, table = json.loads(out), pd.read_csv("a.csv").set_index([*VARY, "workload"])
    assert (status, err, found["best"]) == (0, "", dict(zip(VARY, first, strict=True)))
    assert found["decision"]["runner_up"]["settings"] == dict(zip(VARY, second, strict=True))
    assert found["decision"]["best"]["objective"] == pytest.approx(means[first])
    assert list(found["decision"]["ruled_out"].values()) == [(means < means[first]).sum()]
    assert table[list(runs)].to_numpy() == pytest.approx(runs.to_numpy())
    assert table.query("feasible")["objective"].idxmin()[:2] == first
    assert (
        load_machine("a.best.yaml").model_dump()
        == load_machine("kea1", found["best"] | {"name": "a.best"}).model_dump()
    )


def test_weights_conditions_and_objectives_choose_as_they_say(runs, tmp_path):
    def judged(**goal):
        return sweep(output=tmp_path / "a.csv", **goal).set_index(list(VARY)).query("workload == 'tall'")

    seconds, joules, watts = (runs[figure].unstack() for figure in ("seconds", "energy_joules", "watts"))
    time, power = seconds["wide"].median(), watts.max(axis=1).median()

    weighted = seconds["tall"] ** 0.75 * seconds["wide"] ** 0.25
    assert judged(weights={"tall": 3})["objective"].tolist() == pytest.approx(weighted.tolist())
    delay_product = (seconds * joules)["wide"]
    assert judged(minimize="wide:seconds * wide:energy")["objective"].tolist() == pytest.approx(delay_product.tolist())
    assert judged(where=f"wide:seconds < {time * 1e6}us")["feasible"].tolist() == (seconds["wide"] < time).tolist()
    assert judged(where=[f"power <= {power}"])["feasible"].tolist() == (watts <= power).all(axis=1).tolist()
    assert tuple(judged(maximize="tall:runs_per_second").attrs["best"].values()) == seconds["tall"].idxmin()


def test_a_design_that_cannot_run_one_workload_or_breaks_a_condition_is_never_chosen(cli):
    status, out, err = cli(*COMMAND, "--vary", "wide:n=0,8", "--where", "area < 0.01", "-o", "a.csv")

    table = pd.read_csv("a.csv")
    assert table["status"].tolist() == ["ok", "infeasible", "ok", "ok"]
    assert (status, table["feasible"].any(), Path("a.best.yaml").exists()) == (0, False, False)
    assert "no design is feasible. The nearest is wide:n=8" in out
    assert "a.best.yaml: is not written" in err


@pytest.mark.parametrize("name", builtin_machines())
def test_a_saved_machine_of_any_kind_opens_as_it_was(name, tmp_path):
    machine = load_machine(name)

    (tmp_path / "m.yaml").write_bytes(machine_yaml(machine, name, ["a comment\nkind: broken"]))

    assert load_machine(tmp_path / "m.yaml").model_dump() == machine.model_dump()


def test_tied_keys_change_together(cli):
    cli(*COMMAND, "--vary", "mxu.rows=mxu.cols=8,32", "--vary", "spm_a.size,spm_w.size=8KiB/4KiB", "-o", "a.csv")

    table = pd.read_csv("a.csv").query("workload == 'tall'")
    assert table.iloc[:, :4].values.tolist() == [[8, 8, "8KiB", "4KiB"], [32, 32, "8KiB", "4KiB"]]
    assert table["area_mm2"].iloc[1] == sum(load_machine("kea1", table.iloc[1, :4].to_dict()).silicon.area_mm2.values())


def test_a_further_workload_resumes_and_a_changed_one_is_refused(tmp_path):
    path, ran = tmp_path / "a.csv", []
    sweep({"mxu.rows": [8]}, output=path)

    three = WORKLOADS | {"plain": "gemm"}
    archsim.sweep(
        "kea1", three, {"mxu.rows": [8]}, params=PARAMS, output=path, workers=1, progress=lambda *each: ran.append(each)
    )
    sweep({"mxu.rows": [8]}, output=path, progress=lambda *each: ran.append(each))

    assert (ran, len(pd.read_csv(path))) == ([(2, 3), (3, 3)], 3)
    with pytest.raises(archsim.InputError, match="add --fresh"):
        sweep({"mxu.rows": [8]}, output=path, params=PARAMS | {"wide:m": 5})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--where", "aera_mm2 <= 4"], "Did you mean area_mm2?"),
        (["--where", "area_mm2 4"], "this is no condition"),
        (["--where", "seconds < 4mm2"], "mm2 is no unit of seconds"),
        (["--where", "tal:seconds < 4"], "Did you mean tall?"),
        (["--where", "area < 4", "--set", "energy=none"], "no figures for area"),
        (["--minimize", "seconds", "--maximize", "watts"], "one objective"),
        (["--weight", "tall=-1"], "from 0 up"),
        (["--weight", "short=1"], "no workload here is called short"),
        (["--param", "short:m=1"], "no workload here is called short"),
        (["--vary", "tall:mxu.cols=8"], "no such parameter"),
        (["--vary", "mxu.cols=mxu.rows=8"], "given twice"),
        (["--vary", "m,n=1/2/3"], "does not fit these keys"),
        (["--budget", 2, "--sample", 2], "Give only one"),
        (["--save", "a.csv"], "two outputs"),
        (["tall=conv"], "Give it a name"),
        (["conv"], "Write NAME:KEY"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(cli, arguments, words):
    status, _, err = cli(*COMMAND, "--vary", "mxu.rows=8", *arguments, "-o", "a.csv")

    assert (status, words in err, list(Path().iterdir())) == (2, True, []), err


def test_a_near_tie_counts_once():
    time_and_area = np.array([[10, 4], [9.99, 6], [10, 4], [8, 7], [11, 5]])

    assert (pareto_front(time_and_area, 0.01), pareto_front(time_and_area, 0)) == ([0, 3], [0, 1, 2, 3])


@given(st.lists(st.tuples(*[st.integers(100, 112)] * 3), min_size=1, max_size=20), st.sampled_from([0, 0.01, 0.05]))
def test_the_front_is_unbeaten_and_comes_within_noise_of_every_design(rows, noise):
    values = np.array(rows, float)

    front = values[pareto_front(values, noise)]

    assert all((front <= (1 + noise) * row).all(axis=1).any() for row in values)
    assert not any(((values <= row).all(axis=1) & (values < row).any(axis=1)).any() for row in front)


SPACE = {"mxu.rows": "4..32:4", "mxu.cols": "4..32:4", "dma.setup_cycles": "1..8"}


@pytest.fixture
def formula(monkeypatch):
    """In place of the simulator, a time that falls with the array and is least at a set-up of 3."""
    ran = []  # the points, in turn

    def attempt(machine, overrides, request, watch):
        rows, cols, setup = point = tuple(int(overrides[key]) for key in SPACE)
        ran.append(point)
        area = sum(load_machine(machine, overrides).silicon.area_mm2.values())
        seconds = 2 / rows + 1 / cols + 0.01 * abs(setup - 3)
        return job.failed("ok", "") | {"seconds": seconds, "area_mm2": area, "bound": "MXU"}

    monkeypatch.setattr(job, "attempt", attempt)
    return ran


def search(**options):
    limit = sum(load_machine("kea1").silicon.area_mm2.values())
    return archsim.sweep("kea1", "gemm", SPACE, where=f"area_mm2 <= {limit}", **{"workers": 1} | options)


def test_a_search_finds_the_grids_best_within_its_budget_and_resumes(formula, tmp_path):
    def interrupt(done, total):
        if done == 21:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search(budget=50, output=tmp_path / "a.csv", progress=interrupt)
    found, again = (search(budget=50, output=tmp_path / "a.csv") for _ in range(2))

    assert len(formula) == len(set(formula)) == len(found) == found["feasible"].sum() == 50
    assert found.equals(again)
    assert found["seconds"].min() <= 1.03 * search().query("feasible")["seconds"].min()


def test_a_search_needs_no_grid_and_stops_when_the_space_is_spent():
    vast = archsim.sweep("xdna2", "gemm", {"m": "1..64", "seed": "0..1000000000"}, budget=3, workers=1)
    small = archsim.sweep("xdna2", "gemm", {"m": [1, 2], "k": [64]}, budget=9, workers=1)

    assert (len(vast), len(small)) == (3, 2)


def test_a_search_on_a_cluster_tries_the_same_designs():
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        remote = sweep(budget=4, scheduler=cluster.scheduler_address)

    pd.testing.assert_frame_equal(remote, sweep(budget=4))
