"""Where the reference data is: a sample in tests/data, and the full set in a folder beside the checkout."""

import csv
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "tests" / "data" / "conformance"
FULL = Path(os.environ.get("ARCHSIM_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
MOBILENETV2 = FULL / "kea1" / "mobilenetv2"
REAL_GRAPH = MOBILENETV2 / "mobilenetv2_int8_percentile.kgraph.json"
CONFORMANCE = FULL / "kea1" / "conformance" if FULL.is_dir() else SAMPLE
SIDES = {"map_file": CONFORMANCE / "common.map.json", "const_file": CONFORMANCE / "common.weights.bin"}

# Naming the folder makes it a requirement, so that CI fails rather than skips.
needs_full_data = pytest.mark.skipif(
    not FULL.is_dir() and "ARCHSIM_REFERENCE_DATA" not in os.environ,
    reason="needs the full reference data, which is not distributed; see docs/validation.md",
)
slow = pytest.mark.skipif("ARCHSIM_SLOW" not in os.environ, reason="takes long; set ARCHSIM_SLOW=1")


def expected_rows(folder):
    with (folder / "expected.csv").open() as file:
        return {row["program"]: row for row in csv.DictReader(file)}
