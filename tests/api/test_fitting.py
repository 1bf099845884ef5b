import pytest

import archsim
from archsim import InputError

KEY = "cpu.stream.window_bytes"
SHORT = {"sample.warm_up_ns": 30_000, "sample.measure_ns": 100_000}


def fit(folder, *rows, keys=()):
    (folder / "m.csv").write_text("\n".join(["case,quantity,unit,measured,role", *rows]))
    return archsim.fit("rk3588", folder / "m.csv", keys, overrides=SHORT)


@pytest.mark.parametrize(
    ("row", "per_usual_unit"),
    [
        (
            "stream1,cpu_bw",
            {"GB/s": 1, "gb/s": 1, "GBps": 1, "MB/s": 1e3, "GiB/s": 1e9 / 2**30, "Gb/s": 8, "Mbps": 8e3},
        ),
        ("stream1,dmc", {"%": 1, "fraction": 0.01}),
        ("ksplit1,time", {"ms": 1, "s": 1e-3, "us": 1e3, "µs": 1e3, "\N{GREEK SMALL LETTER MU}s": 1e3}),
        ("ksplit1,mac_rate", {"GMAC/s": 1, "TMAC/s": 1e-3, "TOPS": 2e-3, "GFLOP/s": 2}),
    ],
)
def test_each_row_is_simulated_in_its_own_unit(row, per_usual_unit, tmp_path):
    usual, *others = fit(tmp_path, *(f"{row},{unit},1" for unit in ("", *per_usual_unit)))["rows"]

    assert {each["unit"]: each["simulated"] / usual["simulated"] for each in others} == pytest.approx(per_usual_unit)


def test_the_fit_heeds_units_and_roles(tmp_path):
    plain = fit(tmp_path, "stream1,cpu_bw,GB/s,12,calibration", keys=[KEY])
    held_out = [f"stream1,cpu_bw,GB/s,3,{role}" for role in ("Prediction", "validation", "held-out")]

    other = fit(tmp_path, "stream1,cpu_bw,MB/s,12000,", *held_out, keys=[KEY])

    assert other["fitted"] == pytest.approx(plain["fitted"])
    assert other["rows"][0]["simulated"] == pytest.approx(12_000, rel=0.01)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("stream1,cpu_bw,ms,12,", "m.csv:2: 'ms' is no unit of cpu_bw"),
        ("stream1,cpu_bw,GB/s,12,predicton", "m.csv:2: unknown role 'predicton'"),
        ("stream1,cpu_bw,GB/s,0,", "m.csv:2: a measured 0"),
        ("stream1,mac_rate,,5,", "m.csv:2: stream1 has no npu job"),
    ],
)
def test_a_row_that_cannot_be_heeded_is_refused(row, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fit(tmp_path, row, keys=[KEY])
