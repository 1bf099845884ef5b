"""What does not fit XDNA2, the RK3588 or CENT, or is too long to simulate, is refused before the work starts."""

import pytest

import archsim
from archsim.config.loader import load_machine
from archsim.isa import rk3588
from archsim.isa.rk3588_limits import expected_requests
from archsim.machines.rk3588.board import Board

ONE_ROW = {"m": 1, "k": 2048, "n": 2048}  # 4 Mi weights


@pytest.fixture
def without_simulation(monkeypatch):
    monkeypatch.setattr("simpy.Environment.run", lambda *_: pytest.fail("the simulation started"))


def write(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


# Llama 2 70B has 68.98 billion parameters, of which 0.26 billion are the embedding table that CENT leaves on the host.
@pytest.mark.usefixtures("without_simulation")
@pytest.mark.parametrize(
    ("machine", "overrides", "params", "words"),
    [
        ("rk3588", {}, {}, r"needs 64\.\d+ GiB of DRAM .*64\.2\d+ GiB of weights.* has 32 GiB.* dram.size=128GiB"),
        ("xdna2", {}, {}, r"needs 128\.\d+ GiB of DRAM .*128\.4\d+ GiB of weights.* has 32 GiB.* dram.size=256GiB"),
        ("cent", {"devices": 1}, {}, r"needs 128\.\d+ GiB of DRAM .* has 16 GiB.* devices="),
        ("cent", {"devices": 4}, {"program": "paper"}, r"needs 128\.\d+ GiB of DRAM .* has 64 GiB"),
        ("cent", {}, {"channels": 3}, r"of DRAM in the channels .* have 1.5 GiB: .* rows in each bank, of 16,384"),
        ("cent", {}, {"channels": 3, "program": "paper"}, r"needs 1\.59\d+ GiB of DRAM .* have 1.5 GiB"),
    ],
)
def test_a_model_larger_than_the_dram_is_refused_with_both_sizes(machine, overrides, params, words):
    with pytest.raises(archsim.CompileError, match=words):
        archsim.run(machine, "llama2_70b", overrides=overrides, params=params)


@pytest.mark.parametrize(("machine", "bits"), [("rk3588", 8), ("rk3588", 4), ("xdna2", 16), ("xdna2", 4)])
def test_weights_count_at_the_precision_that_the_machine_stores(machine, bits):
    weight_bytes, params = 2048 * 2048 * bits // 8, ONE_ROW | {"weight_bits": bits}

    assert archsim.compile(machine, "gemm", overrides={"dram.size": weight_bytes + 2**15}, params=params)
    with pytest.raises(archsim.CompileError, match="of DRAM"):
        archsim.compile(machine, "gemm", overrides={"dram.size": weight_bytes}, params=params)


@pytest.mark.usefixtures("without_simulation")
@pytest.mark.parametrize(
    ("machine", "text", "needs"),
    [
        ("rk3588", "jobs: [{engine: npu, task: free, k: 262144, n: 262144}]", "64"),
        ("rk3588", "jobs:" + 2 * "\n- {engine: cpu, task: gemv, k: 131072, n: 131072, weight_bits: 12}", "48"),
        ("xdna2", "dispatches: [{image: a, ops: [{kind: gemv, k: 262144, n: 131072}]}]", "64"),
        ("xdna2", "dispatches: [{image: a, ops: [{kind: add, n: 8589934592}]}]", "48"),
    ],
)
def test_a_file_larger_than_the_dram_is_refused_too(machine, text, needs, tmp_path):
    with pytest.raises(archsim.InputError, match=rf"a.yaml needs {needs}(\.00\d+)? GiB of DRAM .* has 32 GiB"):
        archsim.run(machine, write(tmp_path, "a.yaml", text))


def test_an_op_that_repeats_reuses_its_memory(tmp_path):
    path = write(tmp_path, "a.yaml", "dispatches: [{image: a, ops: [{kind: gemv, k: 512, n: 512, repeat: 9}]}]")

    assert archsim.run("xdna2", path, overrides={"dram.size": "1MiB"}).to_dict()["dram_read_bytes"] > 4 * 2**20


def test_cent_keeps_no_more_requests_in_flight_than_have_room_for_their_caches():
    def run(rows):
        machine = {"devices": 30, "device.channels": 1, "device.rows": rows}
        config = {"context": 1024}
        return archsim.run("cent", "smollm2_135m", overrides=machine, params=config).to_dict()

    with pytest.raises(archsim.CompileError, match=r"(?s)rows in each bank") as refusal:
        run(rows=3000)
    needed = int(str(refusal.value).split(": ")[-1].split()[0].replace(",", ""))
    # A block's caches are 2 x 3 heads x 64 x 1,024 values, which fill 24 rows of 16 banks.
    tight, roomy = run(needed + 4 * 24), run(needed + 29 * 24)

    assert (tight["requests_in_flight"], roomy["requests_in_flight"]) == (5, 30)
    assert tight["tokens_per_second"] == pytest.approx(roomy["tokens_per_second"] * 5 / 30)
    assert any("caches of only 5" in note for note in tight["notes"])


@pytest.mark.parametrize("mix", ["stream3_npu", "gemv3_npu_mali", "gemv2_chain_m64_k256_n64", "mali_chain_m8_k512_n64"])
def test_the_rk3588_knows_its_requests_beforehand(mix):
    machine, jobs = load_machine("rk3588", {"sample.measure_ns": 1e5}), rk3588.named(mix).stages[0]
    board = Board(machine)

    board.run(jobs)

    assert expected_requests(jobs, machine) == pytest.approx(len(board.port.requests()), rel=0.15)


@pytest.mark.usefixtures("without_simulation")
@pytest.mark.parametrize(
    ("workload", "overrides", "params"),
    [
        ("stream3", {"sample.measure_ns": 1e9}, {}),
        ("stream3_chain", {"npu.task_gap_ns": 1e9}, {}),  # the streams go on while the chain waits
        ("ksplit8", {"staging.call_out.window_bytes": 16, "lanes": 16}, {}),
        ("gemm", {"cpu.gemv.window_bytes": 16, "lanes": 16}, {"m": 1, "k": 4096, "n": 4096, "engine": "cpu"}),
    ],
)
def test_too_many_requests_are_refused_before_any_is_made(workload, overrides, params):
    with pytest.raises(archsim.InputError, match="requests, and the most is 10,000,000"):
        archsim.run("rk3588", workload, overrides=overrides, params=params)


@pytest.mark.usefixtures("without_simulation")
def test_a_cent_program_has_the_same_limit_on_requests_as_a_trace(tmp_path):
    path = write(tmp_path, "a.cent", "EXP 65536 0 0\n" * 16_000)

    with pytest.raises(archsim.InputError, match="1,048,576,000 requests"):
        archsim.run("cent", path, overrides={"device.shared_buffer_slots": 65536})
