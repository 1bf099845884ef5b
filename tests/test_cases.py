"""Small inputs that archsim once got wrong. cases.csv gives each one's command, and where its right value is from."""

import csv
import json
import re

import numpy as np
import pytest

from reference import ROOT

FOLDER = ROOT / "tests" / "data" / "cases"
with (FOLDER / "cases.csv").open(newline="") as file:
    CASES = {row["case"]: row for row in csv.DictReader(file)}

SETTINGS = {"larger_than_dram_a": ["--set", "dram.size=64MiB"]}
"""The row takes kea1 to have 64 MiB of DRAM, where the preset has 4 GiB."""


def located(word):
    return next((folder / word for folder in (FOLDER, ROOT) if (folder / word).exists()), word)


def refusal_words(case):
    """A pattern that the message must hold, or None if the case may not be refused."""
    return case["value"].split()[-1] if case["expect"].endswith("refusal") else None


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case, cli):
    arguments, values = [located(word) for word in case["arguments"].split()], case["value"].split()
    saving = ["--output", "out.npy"] if case["expect"].startswith("output") else []

    status, out, err = cli("run", *arguments, *SETTINGS.get(case["case"], []), *saving, "--json")

    if status or case["expect"] == "refusal":
        assert status == 2, err
        assert refusal_words(case), err
        without_paths = err.replace(str(FOLDER), "").replace(case["case"], "")
        assert re.search(refusal_words(case), without_paths, re.IGNORECASE), err
    elif saving:
        expected, ours = np.load(FOLDER / values[0]), np.load("out.npy")
        assert ours.shape == expected.shape
        np.testing.assert_allclose(ours, expected, rtol=0, atol=float(values[1]) * np.abs(expected).max())
    else:
        assert sum(layer["macs"] for layer in json.loads(out)["layers"]) == pytest.approx(int(values[0]), rel=0.005)
