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


def fit_workloads(folder, *lines, keys=()):
    (folder / "m.csv").write_text("\n".join(lines))
    return archsim.fit("edge", folder / "m.csv", keys, overrides={"dispatch.launch_us": 1})


def test_the_keys_of_an_npu_are_found_again_from_its_times(tmp_path):
    true = {"dispatch.launch_us": 3}
    times = {n: archsim.run("edge", "gemm", params={"m": 1, "k": 8, "n": n}, overrides=true).seconds for n in (8, 64)}
    rows = [f"gemm,1,n={n} k=8,{seconds * 1e9:.0f},ns," for n, seconds in times.items()]

    found = fit_workloads(
        tmp_path, "workload,m,params,measured,unit,role", *rows, "gemm,1,,5,s,prediction", keys=["dispatch.launch_us"]
    )

    assert found["fitted"] == pytest.approx(true, rel=0.01)
    assert [row["simulated"] for row in found["rows"][:2]] == pytest.approx(
        [1e9 * each for each in times.values()], 0.02
    )


def test_a_whole_key_is_fitted_to_a_whole_value(tmp_path):
    true = {"dispatch.launch_us": 1, "dma.setup_cycles": 90}
    seconds = archsim.run("edge", "gemm", params={"m": 1, "k": 8, "n": 8}, overrides=true).seconds

    found = fit_workloads(
        tmp_path, "workload,m,k,n,measured_us", f"gemm,1,8,8,{seconds * 1e6:.3f}", keys=["dma.setup_cycles"]
    )

    assert found["fitted"]["dma.setup_cycles"] in range(87, 94)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (("workload,rows,measured", "gemm,4,1"), "m.csv:2: --param rows"),
        (("workload,m,params,measured", "gemm,4,m=5,1"), "m.csv:2: params has 'm=5'"),
        (("workload,measured_us,unit", "gemm,1,ms"), "m.csv:2: measured_us gives the time and its unit"),
        (("case,quantity,measured", "stream1,cpu_bw,12"), "need a machine of kind rk3588"),
    ],
)
def test_a_workload_that_cannot_be_heeded_is_refused(lines, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fit_workloads(tmp_path, *lines)


def test_the_command_prints_each_rows_error_and_those_of_each_role(cli, tmp_path):
    took = 1e9 * archsim.run("kea1", "gemm", params={"m": 2, "k": 16, "n": 16}).seconds
    rows = [(took / 1.25, "calibration"), (took * 2, "prediction"), (took, "Prediction"), (0, "prediction")]
    lines = [f"gemm,2,16,16,{measured:.6f},{role}\n" for measured, role in rows]
    (tmp_path / "m.csv").write_text("workload,m,k,n,measured_ns,role\n" + "".join(lines))

    status, printed, _ = cli("fit", "kea1", str(tmp_path / "m.csv"))

    _, *table, calibration, prediction = printed.splitlines()
    assert (status, [line.split()[-2] for line in table]) == (0, ["+25.0%", "-50.0%", "+0.0%", "ns"])
    assert calibration == "calibration: mean error 25.0%, worst 25.0%"
    assert prediction == "prediction: mean error 25.0%, worst 50.0%"
