import codecs
import re

import pytest

from archsim import InputError
from archsim.config.loader import builtin_machines, load_machine

TEXT = builtin_machines()["kea1"].read_text()


def line_of(text):
    return TEXT[: TEXT.index(text)].count("\n") + 1


@pytest.mark.parametrize("name", ["kea1", "KEA1", "kea1.yaml", "configs/kea1", "configs/kea1.yaml"])
def test_a_built_in_is_found_from_any_folder(name, kea1, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert load_machine(name) == kea1


@pytest.mark.parametrize(
    ("text", "size"), [("128KiB", 2**17), ("0.5 MiB", 2**19), ("64kB", 64_000), ("4096", 4096), (512, 512)]
)
def test_sizes_take_units(text, size):
    assert load_machine("kea1", {"spm_a.size": text}).spm_a.size == size


def test_every_figure_says_where_it_is_from():
    figures = [line for line in TEXT.splitlines() if re.match(r"\s*(?!version)\w+: \d", line)]

    assert len(figures) > 30
    assert all(re.search("# (datasheet|measured|fitted|assumed)", line) for line in figures)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-16"),
        TEXT.replace("\n  ", "\n\t").encode(),
        TEXT.replace("mxu:", "MXU:").replace("kind: kea1", "Kind: KEA1").encode(),
    ],
)
def test_yaml_as_editors_save_it(saved, kea1, tmp_path):
    (tmp_path / "m.yaml").write_bytes(saved)
    assert load_machine(tmp_path / "m.yaml") == kea1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  rows:", "  rowz:", "unknown key mxu.rowz. Did you mean rows?"),
        ("  cols:", "  rows:", "the key mxu.rows is given twice. Remove one."),
        ("  cols: 16", "  cols: 0", "mxu.cols is 0, but should be greater than or equal to 1."),
        ("  cols: 16", "  cols: yes", "mxu.cols is True, but should be a number."),
        ("  size: 1MiB", "  size: 1MeB", "imem.size is '1MeB', but should be a number with a unit, such as 128KiB."),
        ("kind: kea1", "kind: kea2", "unknown kind of machine 'kea2'. Did you mean kea1?"),
        ("version: 1", "version: 2", "version 2 needs a newer archsim. Upgrade it."),
    ],
)
def test_a_fault_gets_one_message_with_its_line(old, new, message, tmp_path):
    (tmp_path / "m.yaml").write_text(TEXT.replace(old, new, 1))

    with pytest.raises(InputError) as error:
        load_machine(tmp_path / "m.yaml")
    assert str(error.value) == f"{tmp_path / 'm.yaml'}:{line_of(old)}: {message}"


@pytest.mark.parametrize("text", ["", "- 1", "a: [", "kind: !!python/name:os.getcwd", "a: &a {b: *a}", "[" * 5000])
def test_what_is_no_machine_is_refused(text, tmp_path):
    (tmp_path / "m.yaml").write_text(text)

    with pytest.raises(InputError, match=r"m.yaml"):
        load_machine(tmp_path / "m.yaml")


@pytest.mark.parametrize(
    ("key", "message"),
    [("mxu.row", "Did you mean rows?"), ("mux.rows", "Did you mean mxu?"), ("clock.x", "has no keys")],
)
def test_a_bad_override_is_named(key, message):
    with pytest.raises(InputError, match=f"^--set {key}=8: .*{re.escape(message)}"):
        load_machine("kea1", {key: 8})
