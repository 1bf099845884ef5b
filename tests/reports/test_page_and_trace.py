import json
from collections import defaultdict
from itertools import pairwise, product

import pandas as pd
import pytest

import archsim
from archsim._files import write_files
from archsim.reports.glossary import OF_A_LAYER
from archsim.workloads.builtin.network import Network
from archsim.workloads.kgraph import kgraph_files
from archsim_compiler import quantiser
from browser import found_by, needs_chromium

NAMES = ["<script>document.title='ran'</script>", "=1+1", "<img src=x onerror=alert(1)>"]

# Opens the page in two frames, uses it as a reader would, and writes what the browser then holds.
DRIVER = """<iframe src="report.html" width="375"></iframe><iframe src="report.html" width="1280"></iframe>
<iframe src="blocks/report.html" width="375"></iframe><pre id="found"></pre><script>
const all = (page, selector) => [...page.querySelectorAll(selector)];
const listed = page => all(page, "#layers tbody tr:not([hidden])").map(row => row.cells[0].textContent);
const tipAt = (target, across, down) => {
  const {left, top, width, height} = target.getBoundingClientRect();
  const place = {bubbles: true, clientX: left + across * width, clientY: top + down * height};
  target.dispatchEvent(new PointerEvent("pointermove", place));
  return target.ownerDocument.querySelector("#tip:not([hidden])")?.textContent.split("\\n")[0];
};
const used = frame => {
  const page = frame.document;
  const heading = all(page, "#layers button").find(each => each.textContent === "macs");
  const sorted = () => (heading.click(), listed(page));
  const viewAfter = id => (page.getElementById(id).click(), page.getElementById("view").textContent);
  return {
    title: page.title, names: listed(page), down: sorted(), up: sorted(), scripts: page.scripts.length,
    pictures: [...page.images].map(each => each.naturalWidth), width: page.documentElement.scrollWidth,
    mapped: all(page, "#mappings tbody tr").map(row => row.textContent),
    blocks: all(page, "#machine .box").map(each => each.querySelector("tspan").textContent),
    points: all(page, "#roofline circle").map(each => tipAt(each, 0.5, 0.5)),
    slices: [...Array(40).keys()].map(step => tipAt(page.getElementById("timeline"), step / 40, 0.1)),
    views: ["zoom-in", "zoom-all"].map(viewAfter), fetched: frame.performance.getEntriesByType("resource").length,
  };
};
const folded = page => all(page, "button[data-fold]").map(each => (each.click(), [each.textContent, listed(page)]));
onload = () => found.textContent = JSON.stringify([used(frames[0]), used(frames[1]), folded(frames[2].document)]);
</script>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, network = tmp_path_factory.mktemp("report"), Network("<b>model", (4, 8), seed=0)
    x = network.input
    for name, width in zip(NAMES, (120, 300, 2), strict=True):
        x = network.dense(name, x, width)
    write_files(kgraph_files(quantiser.quantise(network.finish(x), None), folder / "m.kgraph.json"))
    result = archsim.run("kea1", folder / "m.kgraph.json")
    result.report(folder)
    result.trace(folder / "trace.json")
    assert list(result.layers.columns) == list(OF_A_LAYER)
    return folder


@needs_chromium
def test_the_page_works_offline_in_a_browser(folder):
    network = Network("blocks", (4, 8), seed=0)
    x = network.input
    for block, kind in product(range(7), ("up", "down")):
        x = network.dense(f"layers.{block}.{kind}", x, 8)
    write_files(kgraph_files(quantiser.quantise(network.finish(x), None), folder / "blocks.kgraph.json"))
    archsim.run("edge", folder / "blocks.kgraph.json").report(folder / "blocks")
    (folder / "driver.html").write_text(DRIVER)
    cycles = archsim.load(folder).cycles

    phone, laptop, folds = found_by(folder / "driver.html")

    for found, width in ((phone, 375), (laptop, 1280)):
        assert (found["title"], found["names"], found["scripts"], found["fetched"]) == ("<b>model on kea1", NAMES, 1, 0)
        assert found["down"] == [NAMES[1], NAMES[0], NAMES[2]] == found["up"][::-1]  # 144,000, 3,840 and 2,400 MACs
        assert (len(found["pictures"]), min(found["pictures"]) > 500, found["width"] <= width) == (4, True, True)
        assert {"DRAM", "MXU", "ACC"} < set(found["blocks"])
        assert found["points"] == [*NAMES, "the whole run"]
        assert NAMES[1] in found["slices"]
        assert ["on MXU" in row for row in found["mapped"]] == [True] * 3
        thirds = f"cycles {round(cycles / 3):,} to {round(2 * cycles / 3):,}"
        assert found["views"] == [thirds, f"cycles 0 to {cycles:,}"]
    assert dict(folds)["layers.*.down"] == [f"layers.{block}.down" for block in range(7)]
    assert dict(folds)["layers.3"] == ["layers.3.up", "layers.3.down"]


def test_a_saved_result_gives_the_same_page(folder, tmp_path):
    archsim.load(folder).report(tmp_path)

    assert (tmp_path / "report.html").read_bytes() == (folder / "report.html").read_bytes()


def test_names_stay_text_in_the_tables(folder):
    expected = {NAMES[0], "'=1+1", NAMES[2]}

    assert set(pd.read_csv(folder / "layers.csv")["name"]) == expected
    assert set(pd.read_csv(folder / "critical_path.csv")["layer"].dropna()) <= expected


def test_the_trace_has_tracks_flows_and_counters(folder):
    by_phase = defaultdict(list)
    for event in json.loads((folder / "trace.json").read_text())["traceEvents"]:
        by_phase[event["ph"]].append(event)

    tracks = {each["args"]["name"]: each["tid"] for each in by_phase["M"] if each["name"] == "thread_name"}
    sent, received = ({each["id"]: each for each in by_phase[phase]} for phase in "sf")
    assert {"MXU", "DWU", "VPU", "DMA0", "DMA1", "critical path"} <= tracks.keys()
    assert set(NAMES) < {each["name"] for each in by_phase["X"]}
    assert sent.keys() == received.keys() != set()
    assert all(sent[at]["ts"] <= received[at]["ts"] and sent[at]["tid"] != received[at]["tid"] for at in sent)
    assert 0.5 < max(each["args"].get("share", 0) for each in by_phase["C"]) <= 1 + 1e-9
    for track in tracks.values():
        slices = sorted((each["ts"], each["dur"]) for each in by_phase["X"] if each["tid"] == track and each["dur"])
        assert all(start + length <= following + 1e-9 for (start, length), (following, _) in pairwise(slices))
