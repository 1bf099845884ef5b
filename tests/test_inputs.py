"""Files as people save them, damaged files, and inputs that are too large."""

import gzip
import os
import random
import re
from collections import Counter
from functools import partial

import pytest

import archsim
from archsim.api.plan_files import is_program
from archsim.config.loader import load_machine
from archsim.isa.kea1 import keaf
from archsim.isa.kea1.formats import files
from programs import EVERY_KIND
from reference import ROOT

SEEDS = ROOT / "tests" / "data" / "seeds"
ROUNDS = int(os.environ.get("ARCHSIM_FUZZ_ROUNDS", 60))
MACHINES = {name: load_machine(name) for name in ("kea1", "cent", "xdna2")}
MACHINES["rk3588"] = load_machine("rk3588", {"sample.measure_ns": 2e4, "sample.warm_up_ns": 0})


def as_workload(machine, path):
    return archsim.run(MACHINES[machine], path)


def as_machine(path):
    return archsim.run(path, "gemm", params={"m": 4, "k": 20, "n": 20})


READERS = {
    "a.kasm": partial(as_workload, "kea1"),
    "a.cent": partial(as_workload, "cent"),
    "a.trace": partial(as_workload, "cent"),
    "m.mlir": partial(as_workload, "kea1"),
    "topo.csv": partial(as_workload, "kea1"),
    "config.json": partial(as_workload, "cent"),
    "dispatches.yaml": partial(as_workload, "xdna2"),
    "jobs.yaml": partial(as_workload, "rk3588"),
    "a.cfg": as_machine,
    "kea1.yaml": as_machine,
    "xdna2.yaml": as_machine,
    "rk3588.yaml": as_machine,
    "cent.yaml": lambda path: archsim.run(path, SEEDS / "config.json", params={"tensor": 2}),
}
FORMS = {
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CR, with no last line end": lambda text: text.strip().replace("\n", "\r").encode(),
    "blank lines and spaces": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "gzipped": lambda text: gzip.compress(text.encode()),
}


def seed(name):
    return (SEEDS / name if (SEEDS / name).exists() else ROOT / "configs" / name).read_text()


def cycles(name, data, folder):
    (folder / name).write_bytes(data)
    return READERS[name](folder / name).cycles


@pytest.mark.parametrize("name", READERS)
def test_ordinary_saves_give_the_same_result(name, tmp_path):
    forms = FORMS | (
        {} if name.endswith(("mlir", "json", "csv")) else {"upper case": lambda text: text.upper().encode()}
    )

    found = {label: cycles(name, save(seed(name)), tmp_path) for label, save in forms.items()}

    assert found == dict.fromkeys(forms, cycles(name, seed(name).encode(), tmp_path))


def test_a_spreadsheets_changes_are_read_or_refused(tmp_path):
    text, read = seed("topo.csv"), lambda changed: cycles("topo.csv", changed.encode(), tmp_path)

    assert read(text.replace("1200", "1.2E+03")) == read("My layers;;\n" + text.replace(",", ";")) == read(text)
    with pytest.raises(archsim.InputError, match=r"topo\.csv:5: this looks like a row of totals"):
        read(text + "Total,23,23,7,7,1211,34,4\n")
    with pytest.raises(archsim.InputError, match="Reorder"):
        read(text.replace("Channels,Num Filter", "Num Filter,Channels"))


NUMBERS = [b"0", b"-1", b"1", b"3", b"255", b"4096", b"4294967296", b"9" * 30, b"1e999", b"0x", b"nan", b"1.5", b""]
MARKS = [
    *(bytes([each]) for each in b"\n\t ,:;=#\"'[]{}<>%@-*&!\0\xff"),
    "\N{ARABIC-INDIC DIGIT TWO}".encode(),
    b"null",
]


def damaged(data, rng):
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, lines, numbers = rng.randrange(len(data) + 1), data.split(b"\n"), list(re.finditer(rb"\d+", data))
        (start, end), line = rng.choice(numbers).span() if numbers else (0, 0), rng.randrange(len(lines))
        data = rng.choice([
            data[:start] + rng.choice(NUMBERS) + data[end:],
            data[:start] + rng.choice(NUMBERS) + data[end:],
            data[:at] + rng.choice(MARKS) + data[at + rng.randrange(3) :],
            data[:at] + data[at + rng.randrange(1, 12) :],
            data[:at],
            b"\n".join([*lines[:line], rng.choice(lines), *lines[line + rng.randrange(2) :]]),
        ])  # fmt: skip
    return data


def outcome(read, path):
    """Anything but a result or an InputError fails. A program that is accepted must mean the same once rewritten."""
    try:
        result = read(path)
    except archsim.InputError as error:
        assert str(error).strip()  # noqa: PT017
        return "refused"
    result.summary()
    if is_program(path, result.machine.kind) and path.suffix != ".yaml":
        plan = archsim.compile(result.machine, path)
        (again, *_) = plan.save(path.parent / "again" / path.name)
        assert (read(again).status, read(again).cycles) == (result.status, result.cycles)
    return result.status


@pytest.mark.parametrize("name", READERS)
def test_damaged_text_gives_a_result_or_a_message(name, tmp_path):
    rng, outcomes = random.Random(name), Counter()

    text = re.sub(r" *# .*", "", seed(name)).encode()  # damage to a comment would test nothing

    for _ in range(ROUNDS):
        (tmp_path / name).write_bytes(damaged(text, rng))
        outcomes[outcome(READERS[name], tmp_path / name)] += 1

    print(name, dict(outcomes))
    assert outcomes["refused"] > 0


def test_a_damaged_keaf_without_checksums_gives_a_result_or_a_message(tmp_path):
    (whole,), rng, outcomes = files(EVERY_KIND, path := tmp_path / "a.keaf").values(), random.Random(0), Counter()
    whole, (count, table_at) = bytearray(whole), keaf._HEADER.unpack_from(whole)[5:7]
    for end in (keaf._CRC_AT + 4, *(table_at + (at + 1) * keaf._TABLE_ENTRY.size - 4 for at in range(count))):
        whole[end - 4 : end] = bytes(4)  # which turns the check off

    for _ in range(3 * ROUNDS):
        data = whole.copy()
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 127, 128, 255, rng.randrange(256)])
        path.write_bytes(data)
        outcomes[outcome(READERS["a.kasm"], path)] += 1

    print("a.keaf", dict(outcomes))
    assert min(outcomes["refused"], outcomes["ok"]) > ROUNDS / 5


LAUGHS = "a0: &a0 [x, x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("kea1.yaml", LAUGHS, "too many keys"),
        ("kea1.yaml", "a: " + "[" * 2000, "not a machine|nesting depth"),  # newer libyamls refuse it themselves
        ("kea1.yaml", "- " * 500_000, "not a machine"),
        ("kea1.yaml", "# \n" * 2**20, "more than 2 MiB"),
        ("kea1.yaml", "base: kea1.yaml", "in a circle"),
        ("kea1.yaml", "base: kea1\nname: !!python/name:os.getcwd ''", "not valid YAML"),
        ("config.json", "[" * 10**5, "nested too deeply"),
        ("topo.csv", "L,M,N,K\n" + "a,1,1,1\n" * 10_001, "the most is 10,000"),
        ("a.trace", "\n" * (10**7 + 1), "10,000,000 lines"),
        ("a.trace", "AiM MAC_ABK 900000000 0x1 0\n" * 2 + "AiM EOC", "requests, and the most is 1,000,000,000"),
        (
            "dispatches.yaml",
            "dispatches: [{image: a, repeat: 9999, ops: [{kind: add, n: 1, repeat: 9999}]}]",
            "too large",
        ),
        ("jobs.yaml", "jobs: [{engine: npu, task: call, m: 80000, n: 80000}]", "too large"),
        ("jobs.yaml", "jobs: [{engine: npu, task: call, m: 999999, n: 999999}]", "GiB of DRAM"),
        ("jobs.yaml", seed("dispatches.yaml"), "for an xdna2 machine"),
    ],
    ids=range(14),
)
def test_what_is_past_a_limit_is_refused(name, text, words, tmp_path):
    with pytest.raises(archsim.InputError, match=words):
        cycles(name, text.encode(), tmp_path)
