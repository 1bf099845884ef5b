import re
from pathlib import Path

from reference import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)]


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]

    assert len(links) > 10
    assert [link for link in links if not link.exists()] == []


def test_the_python_example_runs(capsys):
    (example,) = blocks("python")

    exec(example, {})

    assert "MXU" in capsys.readouterr().out


def test_the_assembly_example_checks_clean(cli):
    (example,) = blocks("kasm")
    Path("example.kasm").write_text(example)

    assert cli("check", "kea1", "example.kasm") == (0, "example.kasm: ok: valid, with no deadlock and no race\n", "")
