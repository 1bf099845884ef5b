import codecs
import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archsim import InputError
from archsim.isa.kea1 import formats
from archsim.isa.kea1.assembly import assemble, disassemble
from archsim.isa.kea1.keaf import read_keaf, write_keaf
from archsim.units import instruction_set as isa
from programs import program
from reference import CONFORMANCE, SAMPLE, SIDES

MAP = program().map
LOAD_W = "MXU LOAD_W w_addr=w:32, w_row_stride=16, k_rows=3, n_cols=16, bank=1, dtype=int8"


def loaded(path):
    return formats.load(isa.OPS, path, *SIDES.values())


@pytest.mark.parametrize("path", sorted(CONFORMANCE.glob("*.kasm")), ids=lambda path: path.stem)
def test_canonical_text_survives_assembly_and_disassembly(path):
    assert disassemble(read_keaf(write_keaf(loaded(path)), isa.OPS, "x.keaf")) == path.read_text()


@pytest.mark.parametrize("name", ["exec_000", "exec_001", "sync_000"])
def test_our_code_equals_the_reference_assemblers(name):
    theirs, ours = (CONFORMANCE / f"{name}.keaf").read_bytes(), loaded(CONFORMANCE / f"{name}.kasm")

    assert ours.code.to_bytes() == theirs[64 : 64 + 32 * len(ours)]
    assert disassemble(formats.load(isa.OPS, CONFORMANCE / f"{name}.keaf", SIDES["map_file"])) == disassemble(ours)


@st.composite
def instructions(draw):
    op = draw(st.sampled_from(isa.OPS))
    return (
        draw(st.sampled_from(op.units)),
        op,
        {field.name: draw(st.integers(field.range[0], field.range[-1])) for field in op.fields},
    )


@given(st.lists(instructions(), max_size=10))
def test_any_instruction_survives_both_forms(stream):
    assert read_keaf(write_keaf(program(*stream)), isa.OPS, "x.keaf").code.instructions()[:-1] == stream
    assert assemble(disassemble(program(*stream)), isa.OPS, MAP).code.instructions()[:-1] == stream


def test_comments_continuations_labels_hex_and_case():
    text = """; a comment
        .event 3, "ready; #1"   # another
        .ENTRY main
        CTRL NOP cycles=1
        main:
          mxu load_w dtype=INT8, bank=1, n_cols=0x10,  ; continued

              k_rows=+3, w_row_stride=16b, w_addr=w:0x20
    """

    made = assemble(text, isa.OPS, MAP)

    assert made.code.instructions()[1] == assemble(LOAD_W, isa.OPS, MAP).code.instructions()[0]
    assert (made.entry_pc, made.events, made.labels, made.lines) == (1, {3: "ready; #1"}, {"main": 1}, [4, 6])
    assert disassemble(assemble(disassemble(made), isa.OPS, MAP)) == disassemble(made)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"; caf\xe9\n{text}".replace("  ", "\t").encode("cp1252"),
    ],
)
def test_text_as_editors_save_it(save, tmp_path):
    text = (SAMPLE / "exec_000.kasm").read_text()
    (tmp_path / "saved.kasm").write_bytes(save(text))

    assert disassemble(loaded(tmp_path / "saved.kasm")) == text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LOAD_W.replace("LOAD_W", "LOADW"), "unknown instruction LOADW. Did you mean LOAD_W?"),
        (LOAD_W.replace("MXU", "MXV"), "unknown unit MXV. Did you mean MXU?"),
        (LOAD_W.replace("k_rows", "krows"), "LOAD_W has no field krows. Did you mean k_rows?"),
        (LOAD_W.replace("k_rows=3, ", ""), "LOAD_W lacks k_rows"),
        (LOAD_W + ", bank=0", "LOAD_W has bank twice"),
        (LOAD_W.replace("=3", "=300"), "k_rows=300 does not fit the field. Use 0 to 255."),
        (LOAD_W.replace("=3", "=3x"), "k_rows=3x is not a number"),
        (LOAD_W.replace("w:32", "a:32"), "must be an address in SPM_W"),
        (LOAD_W.replace("stride=16", "stride=16w"), "counts bytes, not ACC words"),
        ("DMA0 DMA_LD spm_space=SPM_A, dram_addr=@outt", "Did you mean out?"),
        ('.arch "CENT"', 'this program is for "CENT"'),
        (".entry nowhere", "unknown label nowhere"),
    ],
)
def test_a_typo_is_named_with_its_line(line, message):
    with pytest.raises(InputError, match=f"^f.kasm:2: .*{re.escape(message)}"):
        assemble(f"CTRL NOP cycles=1\n{line}\n", isa.OPS, MAP, origin="f.kasm")


@settings(max_examples=300)
@given(st.integers(0, 2000), st.integers(0, 5), st.text(' \n,=:@"\\;.-+xw019', max_size=4))
def test_damaged_text_is_assembled_faithfully_or_refused(at, removed, inserted):
    original = loaded(SAMPLE / "sync_000.kasm")
    text = disassemble(original)
    with contextlib.suppress(InputError):
        made = assemble(text[:at] + inserted + text[at + removed :], isa.OPS, original.map)
        assert assemble(disassemble(made), isa.OPS, original.map).code.instructions() == made.code.instructions()
