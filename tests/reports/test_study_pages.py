"""The pages of a sweep, a comparison and a server, in a real browser."""

import json
from pathlib import Path

from browser import found_by, needs_chromium

NAME = "<img src=x onerror=alert(1)>"
MODEL = {"model_type": "llama", "num_hidden_layers": 1, "num_attention_heads": 2}
MODEL |= dict.fromkeys(("hidden_size", "intermediate_size", "vocab_size"), 64)
PAGES = [(page, width) for page in ("sweep", "compare", "serving") for width in (375, 1280)]
DRIVER = """<pre id="found"></pre><script>
onload = () => found.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument;
  return {
    text: page.body.innerText, tiles: page.querySelectorAll(".tiles dd").length,
    pictures: [...page.images].map(each => each.naturalWidth), width: page.documentElement.scrollWidth,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
  };
}));</script>"""


@needs_chromium
def test_each_page_fits_a_phone_and_a_laptop_and_names_stay_text(cli):
    Path("config.json").write_text(json.dumps(MODEL))
    Path("m.yaml").write_text(f"base: edge\nname: '{NAME}'\n")
    for command in (
        "sweep m.yaml gemm mlp --param mlp:tokens=1 --param mlp:hidden=64 --vary mxu.rows=16 -j 1 -o a.csv",
        "compare gemm m.yaml xdna2",
        "serve m.yaml config.json --rate 10 --requests 5 --prompt 4 --generate 2 --max-batch 1",
    ):
        assert cli(*command.split(), "--report", "out")[::2] == (0, "")
    frames = "".join(f'<iframe src="out/{page}.html" width="{width}"></iframe>' for page, width in PAGES)
    Path("driver.html").write_text(frames + DRIVER)

    found = found_by(Path("driver.html"))

    for (page, width), held in zip(PAGES, found, strict=True):
        assert (NAME in held["text"], held["fetched"]) == (True, 0), page
        assert (held["width"] <= width, held["tiles"] >= 3, min(held["pictures"]) > 500) == (True, True, True), page
