from cent_programs import run


def test_pnm_instructions_take_their_cycles(tmp_path):
    cycles = {"EXP 32 0 0": 44, "ACC 32 0 32": 66, "RED 1 0 0": 3, "RISCV 2 256 0 0": 52, "RISCV 8 768 0 0": 48}

    assert {line: run(tmp_path, line)["units"]["PNM0"]["busy"] for line in cycles} == cycles


def test_a_second_batch_pays_the_latency_again_except_in_the_reduction_trees(tmp_path):
    cycles = {"EXP 33 0 0": 33 + 2 * (11 + 1), "ACC 33 0 40": 2 * 33 + 2 * (1 + 1), "RED 33 0 0": 33 + (1 + 1)}

    assert {line: run(tmp_path, line)["units"]["PNM0"]["busy"] for line in cycles} == cycles
