import csv
import json
from pathlib import Path

import pytest

import archsim
from archsim import InputError
from archsim.api.models import load_model
from archsim.config.loader import load_machine
from archsim.config.sparsity import DENSE
from archsim.workloads.graph import macs
from archsim.workloads.pruning import sparse_for
from reference import FULL, needs_full_data

FOLDER = FULL / "scalesim"
TOPOLOGY = """\
Layer name, H, W, R, S, Channels, Filters, Strides,
odd, 7, 19, 1, 3, 4, 5, 2,
DP1, 10, 10, 3, 3, 2, 3, 2,
odd, 9, 8, 1, 8, 1, 6, 1,
"""
MACS = [4 * 9 * 12 * 5, 5 * 5 * 9 * 2 * 3, 9 * 8 * 6]
CFG = """\
[general]
run_name = mine
[architecture_presets]
arrayheight: 12
ArrayWidth = 14\x20
IfmapSramSzkB: 36
Dataflow: os
MemoryBanks: 1
Bandwidth: 10,20
[run_presets]
InterfaceBandwidth: USER
"""


def rows_of(name):
    with (FOLDER / name).open() as file:
        return list(csv.DictReader(file))


def test_a_topology_runs_with_one_layer_a_row(tmp_path):
    (tmp_path / "t.csv").write_text(TOPOLOGY)

    result = archsim.run("kea1", tmp_path / "t.csv", verify=True)

    assert result.verified
    assert result.layers[["name", "macs"]].values.tolist() == [["odd", MACS[0]], ["DP1", MACS[1]], ["odd#2", MACS[2]]]
    assert result.outputs["odd"].shape == (1, 4, 9, 5)
    assert result.cycles >= archsim.estimate("kea1", tmp_path / "t.csv")["cycles"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TOPOLOGY.replace("\n", "\r\n"),
        TOPOLOGY.replace(",", ";"),
        TOPOLOGY.replace(", ", "\t").replace(",", ""),
        "My network,,,\n\n" + TOPOLOGY.replace("\nDP1", "\n,,,,\nSecond half,\nDP1"),
        TOPOLOGY.partition("\n")[2],
        TOPOLOGY.replace(" 19,", ' "19.0",').replace("2,\n", "2,#note,,7\n"),
    ],
    ids=range(6),
)
def test_topologies_as_people_save_them(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())

    assert archsim.estimate("kea1", tmp_path / "t.csv")["macs"] == sum(MACS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("odd, 7, 19", "odd, H, W", "t.csv:2: the height of odd is 'H'"),
        ("2, 3, 2,", "2,, 3, 2,", "t.csv:3: the filters of DP1 is missing"),
        ("odd, 7, 19, 1, 3, 4, 5, 2", "odd, H, W, R, S, C, F, 1", "t.csv:2: the height of odd is 'H'"),
        ("10, 10, 3", "10, 10, 11", "t.csv:3: the filter of DP1 is larger"),
    ],
)
def test_a_bad_row_is_named_with_its_line(old, new, message, tmp_path):
    (tmp_path / "t.csv").write_text(TOPOLOGY.replace(old, new))

    with pytest.raises(InputError, match=message):
        archsim.run("kea1", tmp_path / "t.csv")


HEADER = "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, Strides"
ROW = "conv, 11, 7, 3, 1, 4, 8, 1"
PER_PIXEL = 3 * 4 * 8


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{HEADER}\n# first, second, third, fourth\n{ROW.replace('conv', '#1')}\n{ROW}", 2 * 9 * 7 * PER_PIXEL),
        (ROW.replace("conv", "#1").replace(",", ";"), 9 * 7 * PER_PIXEL),
        (f"{HEADER}, Batch Size\n{ROW}, 3\n{ROW},", 4 * 9 * 7 * PER_PIXEL),
        (f"# {HEADER}, Sparsity, N\n{ROW}, 1:1, 3", 3 * 9 * 7 * PER_PIXEL),
        (f"{HEADER} H, Strides W, Padding\n{ROW}, 2, 0", 9 * 4 * PER_PIXEL),
        (f"{HEADER}_x, batch, strideY\n{ROW}, 2, 2", 2 * 5 * 7 * PER_PIXEL),
        (f"name, W, H, Filter Height, Filter Width, C, F, stride\n{ROW}", 5 * 11 * PER_PIXEL),
        ("Layer, M, N, K, Batch\nproduct, 2, 3, 5, 7", 2 * 3 * 5 * 7),
    ],
    ids=range(8),
)
def test_every_row_and_column_counts(text, expected, tmp_path):
    (tmp_path / "t.csv").write_text(text)

    result, bound = archsim.run("kea1", tmp_path / "t.csv", verify=True), archsim.estimate("kea1", tmp_path / "t.csv")

    assert result.verified
    assert result.to_dict()["macs"] == bound["macs"] == expected
    assert result.cycles >= bound["cycles"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\n{ROW}\n# {ROW}", "t.csv:3: # conv could be a layer or a comment"),
        (f"{HEADER}\n{ROW}\n{ROW.replace(',', '')}", "t.csv:3: this row is one cell"),
        (f"conv, 0, 0, 0, 1, 4, 8, 1\n{ROW}", "t.csv:1: the height of conv is '0'"),
        (f"{HEADER}\n{ROW}, 2", "the 2 after the stride has no label"),
        (f"{HEADER}, Padding\n{ROW}, 1", "the column Padding is '1'"),
        (f"{HEADER}, Groups\n{ROW}, 4", "the column Groups is '4'"),
        (f"{HEADER}, Dilation\n{ROW}, 2", "the column Dilation is '2'"),
        (f"{HEADER}, Batch\n{ROW}, many", "the batch of conv is 'many'"),
        ("Layer, M, N, K, Repeats\nproduct, 2, 3, 5, 12", "the column Repeats is '12'"),
    ],
    ids=range(9),
)
def test_a_row_or_column_that_cannot_count_is_refused(text, message, tmp_path):
    (tmp_path / "t.csv").write_text(text)

    with pytest.raises(InputError, match=message):
        archsim.estimate("kea1", tmp_path / "t.csv")


def test_what_is_skipped_is_noted(tmp_path):
    (tmp_path / "t.csv").write_text(f"{HEADER}, Sparsity, MAC count\nStage one,,\n{ROW}, 2:4, 6048, 5")
    expected = {
        "these lines of t.csv have no sizes, and are skipped as titles: Stage one",
        "these columns of t.csv are not read: MAC count, column 11",
        "kea1 lacks mxu.sparsity for their pattern, so these sparse layers run as dense: conv",
    }

    assert set(archsim.estimate("kea1", tmp_path / "t.csv")["notes"]) == expected
    assert set(archsim.run("kea1", tmp_path / "t.csv").to_dict()["notes"]) >= expected


def test_a_cfg_is_a_machine_with_a_note_of_what_it_ignores(tmp_path):
    (tmp_path / "m.cfg").write_text(CFG)

    machine = load_machine(tmp_path / "m.cfg")

    assert (machine.name, machine.roofs.array, machine.spm_a.size, machine.dram.bytes_per_cycle) == (
        "mine",
        (12, 14),
        36 * 1024,
        10,
    )
    assert machine.mxu.dataflow == "os"
    assert machine.notes[-1].endswith("no meaning here: MemoryBanks")


def test_estimate_is_labelled_as_a_bound(cli):
    Path("g.csv").write_text("Layer,M,N,K,\nTest,256,128,256,\n")

    (layer,) = json.loads(cli("estimate", "kea1", "g.csv", "--json")[1])["layers"]

    assert (layer["scalesim_ws"], layer["compute_floor"], layer["bandwidth_floor"]) == (38_655, 21_846, 8192)
    assert "a lower bound of 21,846 cycles" in cli("estimate", "kea1", "g.csv")[1]


@needs_full_data
def test_every_published_file_loads_with_its_macs():
    for row in rows_of("totals.csv"):
        graph = sparse_for(load_machine("kea1"), load_model(FOLDER / row["topology"], {}).graph, DENSE)
        assert (len(graph.nodes), sum(macs(graph, node) for node in graph.nodes)) == (
            int(row["layer_rows"]),
            int(row["macs_ceil_rule"]),
        )
        assert archsim.estimate("kea1", FOLDER / row["topology"])["macs"] == int(row["macs_ceil_rule"])
    assert [load_machine(FOLDER / name).roofs.array for name in ("scale.cfg", "eyeriss.cfg")] == [(32, 32), (12, 14)]


@needs_full_data
def test_estimate_equals_every_row_that_scalesim_measured():
    for row in rows_of("reference.csv"):
        array = dict(zip(("mxu.rows", "mxu.cols"), row["array"].split("x"), strict=True))
        layers = archsim.estimate("kea1", FOLDER / row["topology"], overrides=array)["layers"]
        keys = {
            "layer": "name",
            "M": "m",
            "N": "n",
            "K": "k",
            "macs": "macs",
            "compute_cycles": f"scalesim_{row['dataflow']}",
        }
        assert [row[key] for key in keys] in [[str(layer[key]) for key in keys.values()] for layer in layers]


@needs_full_data
@pytest.mark.parametrize("name", ["mobilenet.csv", "more/NCF_recommendation.csv", "sparse_gemm.csv"])
def test_no_run_beats_its_floor(name):
    machine = FOLDER / "scale.cfg"

    assert archsim.run(machine, FOLDER / name).cycles >= archsim.estimate(machine, FOLDER / name)["cycles"]


SPARSE_CFG = CFG + "[sparsity]\nSparsitySupport : True\nSparseRep : ellpack_block\nOptimizedMapping : false\n"


def test_each_row_of_a_sparse_topology_has_its_own_ratio(tmp_path):
    (tmp_path / "m.cfg").write_text(SPARSE_CFG)
    (tmp_path / "t.csv").write_text("Layer,M,N,K,Sparsity,\na,3,5,16,3:4,\nb,2,5,16,01:04:00,\nc,3,5,16,1:1,\nd,3,5,16")
    files = tmp_path / "m.cfg", tmp_path / "t.csv"

    result, estimated = archsim.run(*files, verify=True), archsim.estimate(*files)["layers"]

    assert result.verified
    assert result.layers["macs"].tolist() == [3 * 5 * 12, 2 * 5 * 4, 3 * 5 * 16, 3 * 5 * 16]
    assert [layer["scalesim_os"] for layer in estimated] == [kept + 12 + 14 - 2 - 1 for kept in (12, 4, 16, 16)]
    assert [layer["k"] for layer in archsim.estimate(*files, params={"sparsity": "2:4"})["layers"]] == [12, 4, 8, 8]


@pytest.mark.parametrize(
    ("cfg", "ratio", "message"),
    [
        (SPARSE_CFG.replace("Mapping : false", "Mapping : true"), "2:4", "OptimizedMapping"),
        (CFG.replace("Dataflow: os", "Dataflow: rs"), "2:4", "mxu.dataflow is 'rs'"),
        (SPARSE_CFG, "5:4", "t.csv:2: the sparsity of a is 5:4"),
    ],
)
def test_sparsity_and_dataflows_that_are_not_modelled_are_refused(tmp_path, cfg, ratio, message):
    (tmp_path / "m.cfg").write_text(cfg)
    (tmp_path / "t.csv").write_text(f"Layer,M,N,K,Sparsity,\na,3,5,16,{ratio},\n")

    with pytest.raises(InputError, match=message):
        archsim.run(tmp_path / "m.cfg", tmp_path / "t.csv")
