import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from html import unescape
from itertools import pairwise

import pandas as pd
import pytest

import archsim
from archsim._files import write_files
from archsim.reports.glossary import OF_A_LAYER
from archsim.workloads.builtin.network import Network
from archsim.workloads.kgraph import kgraph_files
from archsim_compiler import quantiser

NAMES = ["<script>document.title='ran'</script>", "=1+1", "<img src=x onerror=alert(1)>"]
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

# Opens the page in a frame, sorts by a column twice, and writes what the browser then holds.
DRIVER = """<iframe src="report.html"></iframe><pre id="found"></pre><script>
onload = () => {
  const page = frames[0].document;
  const column = n => [...page.querySelectorAll(`#layers td:nth-child(${n})`)].map(c => c.textContent);
  const heading = [...page.querySelectorAll("#layers button")].find(each => each.textContent === "macs");
  const sorted = () => (heading.click(), column(1));
  found.textContent = JSON.stringify({
    title: page.title, names: column(1), down: sorted(), up: sorted(), scripts: page.scripts.length,
    pictures: [...page.images].map(each => each.naturalWidth),
    headings: [...page.querySelectorAll("h2")].map(h => h.textContent),
    fetched: frames[0].performance.getEntriesByType("resource").length,
  });
};</script>"""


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


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on the PATH")
def test_the_page_works_offline_in_a_browser(folder):
    (folder / "driver.html").write_text(DRIVER)
    flags = "headless disable-gpu no-first-run disable-background-networking disable-component-update disable-sync"
    flags += " allow-file-access-from-files dump-dom" + (" no-sandbox" if os.geteuid() == 0 else "")
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'profile'}"]

    dom = subprocess.run(
        [*command, (folder / "driver.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout

    found = json.loads(unescape(re.search(r'<pre id="found">(.*?)</pre>', dom, re.S)[1]))
    assert (found["title"], found["names"], found["scripts"], found["fetched"]) == ("<b>model on kea1", NAMES, 1, 0)
    assert found["down"] == [NAMES[1], NAMES[0], NAMES[2]] == found["up"][::-1]  # 144,000, 3,840 and 2,400 MACs
    assert len(found["pictures"]) == 5
    assert min(found["pictures"]) > 500
    assert {"Summary", "Critical path", "Scratchpad occupancy", "Definitions"} < set(found["headings"])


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
