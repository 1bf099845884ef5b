"""Encodings, separators and sizes."""

import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archsim import InputError
from archsim._files import read_text
from archsim._tables import read_table
from archsim.config.loader import load_machine

LETTERS = st.sampled_from("a1 ,éßµ°±€Ãİслой卷积طبقة😀")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "a.csv"


@settings(max_examples=50)
@given(st.text(LETTERS), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_unicode_reads_back_however_short(file, text, encoding):
    file.write_bytes(f"name: {text}".encode(encoding))

    assert read_text(file) == f"name: {text}"


@pytest.mark.parametrize("text", ["é", "Größe,5 µs", "\u201cq\u201d \u2013 9 €"])
def test_windows_1252_reads_back(file, text):
    file.write_bytes(text.encode("cp1252"))

    assert read_text(file) == text


def test_a_comment_in_an_unknown_encoding_does_no_harm(tmp_path):
    (tmp_path / "a.yaml").write_bytes("# 小さい配列、八行。\nbase: kea1\nmxu: {rows: 8}".encode("shift_jis"))

    assert load_machine(tmp_path / "a.yaml").mxu.rows == 8


@given(st.binary(max_size=30) | st.text(",;|\t\"' a1\n").map(str.encode))
def test_any_bytes_give_rows_or_a_message(file, data):
    file.write_bytes(data)

    with suppress(InputError):
        assert all(any(cells) for _, cells in read_table(file))


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("title", ["", "Layers; March, 2024\n"])
def test_the_separator_is_found_among_titles_names_and_decimal_commas(file, separator, title):
    rows = [["name", "M", "N", "K"], *([f"relu{n};add", "1,5", "2,5", "3,5"] for n in range(3))]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    file.write_text(title + text.getvalue())

    assert [cells for _, cells in read_table(file)][-4:] == rows


@pytest.mark.parametrize(
    ("text", "size"), [("4.1MB", 4_100_000), ("1.5 kib", 1536), ("1_024", 1024), ("2e3", 2000), ("0.5GiB", 2**29)]
)
def test_sizes_are_exact(text, size):
    assert load_machine("kea1", {"spm_a.size": text}).spm_a.size == size


@pytest.mark.parametrize("text", ["1,024", "128K", "0.1KiB", "64 KiB each", "4096bit", "1GHz"])
def test_a_doubtful_size_is_refused(text):
    with pytest.raises(InputError, match="should"):
        load_machine("kea1", {"spm_a.size": text})
