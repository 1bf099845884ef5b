import io

import pytest
from matplotlib.figure import Figure

from archsim.reports import lettering
from archsim.reports.text import table


def test_letters_that_no_font_has_become_latin_ones(monkeypatch):
    only_the_usual = {"DejaVu Sans": lettering._font_files()["DejaVu Sans"]}
    monkeypatch.setattr(lettering, "_font_files", lambda: only_the_usual)
    monkeypatch.setattr(lettering, "_family_with", lettering._family_with.__wrapped__)

    assert lettering.legible("слой/卷积_1") == "слой/JuanJi_1"


@pytest.mark.filterwarnings("error:Glyph")
def test_every_letter_of_a_label_is_drawn():
    name = "\N{HIRAGANA LETTER NO}"  # DejaVu Sans lacks it, but matplotlib's STIX has it
    figure = Figure(figsize=(2, 1))
    label = figure.text(0, 0, lettering.legible(f"{name} 卷积 층"))

    lettering.choose_fonts(figure)
    figure.savefig(io.BytesIO())

    assert label.get_text().startswith(name)


def test_wide_letters_keep_a_table_in_line():
    assert table([["卷积", "1"], ["conv1", "2"]], "<>") == ["卷积   1", "conv1  2"]
