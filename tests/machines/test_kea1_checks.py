from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

import archsim
from archsim.isa.kea1.op import Unit
from archsim.machines.kea1.system import simulate
from archsim.machines.kea1.values import inspect
from archsim.units import instruction_set as isa
from programs import fill, instruction, load, nop, program, signal, store, wait
from reference import CONFORMANCE, SIDES, needs_full_data

MXU, DWU, VPU, DMA0, DMA1, CTRL = Unit


def findings(machine, *instructions):
    made = program(*instructions)
    return inspect(made, machine, simulate(made, machine))


def test_a_race_is_found_even_where_timing_hides_it(kea1):
    (race,), _ = findings(kea1, fill(0, 8), nop(DMA0, 1000), store(4, 8))

    assert "DMA0 DMA_ST at pc 2 reads SPM_A address 4, which VPU VCOPY at pc 0 writes" in race


def test_interleaved_accesses_do_not_race(kea1):
    assert findings(kea1, load(0, 4, n1=8, spm_s1=8), load(4, 4, DMA1, n1=8, spm_s1=8)) == ([], [])


def test_a_pool_does_not_read_between_its_windows(kea1):
    pool = instruction(isa.VPOOL, out_addr=512, out_h=2, out_w=2, channels=1, stride_h=2, stride_w=2, in_row_stride=4)

    assert [len(findings(kea1, pool, load(address, 1))[0]) for address in (1, 4, 10)] == [0, 0, 1]


def test_an_unwritten_read_is_a_warning(kea1):
    races, (warning,) = findings(kea1, fill(0, 8), signal(VPU), wait(DMA0), store(0, 9))

    assert not races
    assert "reads SPM_A address 8, which is unwritten" in warning


def test_unloaded_banks_and_accumulators_are_unwritten(kea1):
    _, warnings = findings(kea1, fill(0, 16), signal(VPU), wait(MXU), instruction(isa.MATMUL, bank=1, acc_mode=1))

    assert [text.split("reads ")[1].split(",")[0] for text in warnings] == ["weight bank 1", "ACC address 0"]


def test_a_shared_event_qualifies_the_verdict(kea1):
    _, (warning,) = findings(kea1, signal(VPU, 7), signal(MXU, 7))

    assert "event 7" in warning


@needs_full_data
def test_29_of_the_38_sync_programs_that_finish_race(kea1):
    statuses = [archsim.compile(kea1, path, **SIDES).check().status for path in CONFORMANCE.glob("sync_*.kasm")]

    assert (statuses.count("race"), statuses.count("deadlock")) == (29, 2)


movers = st.sampled_from([DMA0, DMA1])
accesses = st.tuples(
    st.booleans(), movers, st.integers(8, 30), st.integers(1, 3), st.integers(1, 3), st.sampled_from([-4, 3, 5])
)
hand_overs = st.permutations([DMA0, DMA1, VPU, CTRL]).map(lambda units: tuple(units[:2]))


@settings(max_examples=300)
@given(st.lists(st.one_of(accesses, hand_overs, hand_overs, hand_overs), min_size=4, max_size=14))
def test_races_equal_those_of_sets_of_bytes_and_of_predecessors(kea1, steps):
    stream, touched, known, own = [], [], {unit: set() for unit in Unit}, {unit: set() for unit in Unit}
    for step in steps:
        if len(step) == 2:
            sender, receiver = step
            stream += [signal(sender, sender * 5 + receiver), wait(receiver, sender * 5 + receiver)]
            known[receiver] = known[receiver] | known[sender] | known[CTRL] | own[sender]
        else:
            writes, unit, base, run, count, stride = step
            pattern = {"n1": count, "spm_s1": stride, "dram_s1": run, "dram_addr": 16 * len(stream)}
            stream.append((load if writes else store)(base, run, unit, **pattern))
            covered = {base + row * stride + byte for row in range(count) for byte in range(run)}
            touched.append((len(stream), writes, covered, known[unit] | known[CTRL] | own[unit]))
            own[unit].add(len(stream))
    expected = any(
        (first[1] or second[1]) and first[2] & second[2] and first[0] not in second[3]
        for first, second in combinations(touched, 2)
    )

    assert bool(findings(kea1, *stream)[0]) == expected
