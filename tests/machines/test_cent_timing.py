import csv

import pytest

import archsim
from archsim.config.cent import COMMANDS
from reference import FULL, ROOT

TRACES = FULL / "cent" / "traces" if FULL.is_dir() else ROOT / "tests" / "data" / "aim"


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("row", rows(TRACES / "expected.csv"), ids=lambda row: row["trace"])
def test_traces_equal_the_reference_simulator(row):
    result = archsim.run("cent", TRACES / row["trace"]).to_dict()

    found = result["details"]["commands"] | {"cycles": result["cycles"], "lines": result["instructions"]}
    keys = ("lines", "cycles", *COMMANDS, "active_cycles")
    assert {key: found[key] for key in keys} == {key: int(row[key]) for key in keys}


@pytest.mark.parametrize("row", rows(ROOT / "experiments/data/cent.csv"), ids=lambda row: " ".join([*row.values()][:7]))
def test_the_papers_accounting_gives_the_published_rows(row):
    tensor = row["tensor_devices"] if row["mapping"] == "tensor" else None
    params = {"program": "paper", "context": row["sequence_length"], "tensor": tensor}
    model = row["model"].lower().replace("-", "_")

    result = archsim.run("cent", model, overrides={"devices": row["devices"]}, params=params).to_dict()

    found = (
        1e3 * result["seconds"],
        result["tokens_per_second"],
        1e3 * result["energy_joules"],
        result["details"]["watts"],
    )
    published = [float(row[key]) for key in ("token_ms", "tokens_per_s", "token_energy_mj", "power_w")]
    assert found == pytest.approx(published, rel=1e-5)


def test_full_standby_adds_the_known_share():
    def energy(**overrides):
        return archsim.run(
            "cent", "llama2_7b", overrides={"devices": 8, **overrides}, params={"program": "paper"}
        ).to_dict()["energy_joules"]

    assert energy(**{"corrections.standby_all_channels": True}) / energy() == pytest.approx(1.22, abs=0.005)
    assert energy(**{"corrections.link_per_bit": True}) - energy() == pytest.approx(8 * 15 * 4096 * 4.4e-12)


@pytest.mark.parametrize("params", [{}, {"tensor": 2}])
def test_a_saved_program_times_every_stage_like_its_samples(tmp_path, params):
    setting = {"overrides": {"devices": 4}}
    plan = archsim.compile("cent", "smollm2_135m", params={"context": 20, **params}, **setting)
    plan.save(tmp_path / "a.cent")

    saved, direct = archsim.run("cent", tmp_path / "a.cent", **setting).to_dict(), plan.run().to_dict()

    for key in ("cycles", "instructions", "macs", "tokens_per_second", "units", "breakdown"):
        assert saved[key] == direct[key]
    assert saved["energy_joules"] == pytest.approx(direct["energy_joules"])
