import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reference import FULL, ROOT, needs_full_data

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)]


def scripts():
    """Each shell block runs alone, except that those of a tutorial build on each other."""
    for page in PAGES:
        own = re.findall("```sh\n(.*?)```", page.read_text(), re.S)
        yield from ["".join(own)] if own and page.parent.name == "tutorials" else own


def test_links_lead_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]

    def exists(page, name, anchor):
        target = page.parent / name if name else page
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        return target.exists() and anchor in [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]

    assert len(links) > 10
    assert [link for link in links if not exists(*link)] == []


@pytest.mark.parametrize("example", blocks("python"), ids=range(len(blocks("python"))))
def test_the_python_examples_run(example, capsys):
    exec(example, {})

    printed = capsys.readouterr().out
    assert printed.count("\n") > 1
    assert "MXU" in printed or "result.units" not in example


def test_the_assembly_example_checks_clean(cli):
    (example,) = blocks("kasm")
    Path("example.kasm").write_text(example)

    assert cli("check", "kea1", "example.kasm") == (0, "example.kasm: ok: valid, with no deadlock and no race\n", "")


@pytest.mark.parametrize("example", blocks("yaml"), ids=range(len(blocks("yaml"))))
def test_the_yaml_examples_run(example, cli):
    Path("a.yaml").write_text(example)
    machine = "rk3588" if "jobs:" in example else "xdna2"

    assert cli("run", *(("a.yaml", "gemm") if "base:" in example else (machine, "a.yaml")))[0] == 0


# The README's two commands make an environment; CI runs those itself.
@pytest.mark.commands
@needs_full_data
@pytest.mark.parametrize("script", [each for each in scripts() if "-m venv" not in each], ids=lambda text: text[:50])
def test_the_shell_commands_run(script, tmp_path):
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    shutil.copy(FULL / "models/photos/cat.jpg", tmp_path)
    shutil.copy(FULL / "models/tflite/tf2_mobilenet_v2_1.0_224_ptq.tflite", tmp_path / "model.tflite")
    (tmp_path / "mine.csv").write_text("case,quantity,measured\nstream1,cpu_bw,20.1\nstream3,cpu_bw,30.5\n")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )

    assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
