"""The queueing and batching, on steps whose costs are a formula. Expected values are worked out by hand."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from archsim.serving import figures
from archsim.serving.grid import Grid, ladder, spread
from archsim.serving.programs import Cost
from archsim.serving.server import Limits, Server
from archsim.serving.traffic import Lengths, poisson, replayed


class Formula(NamedTuple):
    """A prompt token takes 1 s, a decode step 10 s and 1 s more for each request, and a token's cache is a byte."""

    limits: Limits

    def prefill(self, batch, tokens, done=0):
        return Cost(batch * tokens, 2 * batch * tokens)

    def decode(self, batch, context):
        return Cost(10 + batch, batch * context)

    def kv_bytes(self, context):
        return context


def steps(**limits):
    return Formula(Limits(**{"batch": 8, "prefill_batch": 8, "chunk": 100, "kv_bytes": 10**6} | limits))


def served(requests, **limits):
    times, lengths = zip(*((time, Lengths(prompt, generate)) for time, prompt, generate in requests), strict=True)
    return Server(replayed(lengths, times), steps(**limits))


def moments(server):
    return [(job.started, job.first_token, job.finished) for job in server.jobs]


def test_a_request_joins_a_running_batch_and_leaves_it_when_it_is_done():
    server = served([(0, 5, 5), (6, 3, 2)])

    # The first decodes alone from 5 to 16. The second prefills until 19, they share a step, and two are left.
    assert moments(server) == [(0, 5, 53), (16, 19, 31)]
    assert server.token_gaps == {11: 3, 12: 1, 15: 1}
    assert server.joules == 2 * (5 + 3) + 6 + 2 * round((7 + 4) / 2) + 8 + 9


@pytest.mark.parametrize(
    ("chunk", "first_token", "longest_gap"), [(100, 16 + 90, 90 + 11), (40, 16 + 90 + 22, 40 + 11)]
)
def test_chunks_trade_a_prompts_first_token_for_the_gaps_in_other_answers(chunk, first_token, longest_gap):
    server = served([(0, 5, 9), (6, 90, 1)], chunk=chunk)

    assert (server.jobs[1].first_token, max(server.token_gaps)) == (first_token, longest_gap)


def test_a_prompt_is_not_cut_while_nobody_decodes_and_short_ones_share_a_step():
    server = served([(0, 250, 1), (0, 60, 1), (0, 40, 1), (0, 1, 1)])

    assert [job.first_token for job in server.jobs] == [250, 350, 350, 351]


def test_a_request_waits_for_memory_and_none_overtakes_it():
    server = served([(0, 5, 2), (0, 5, 2), (0, 1, 1)], kv_bytes=10)

    assert [job.admitted for job in server.jobs] == [0, 16, 16]


@pytest.mark.parametrize(("prefill_lanes", "finished"), [(1, [16, 16]), (2, [21, 21])])
def test_the_lanes_of_a_pipeline_overlap_unless_a_prefill_fills_it(prefill_lanes, finished):
    server = served([(0, 5, 2), (0, 5, 2)], lanes=2, prefill_lanes=prefill_lanes)

    assert [job.finished for job in server.jobs] == finished


@pytest.mark.parametrize("load", [0.3, 0.7])
def test_one_request_at_a_time_waits_as_in_an_m_d_1_queue(load):
    service = 4 + 11
    server = Server(poisson([Lengths(4, 2)] * 20_000, load / service, seed=0), steps(batch=1))

    waits = [job.started - job.arrived for job in server.jobs]
    assert np.mean(waits) == pytest.approx(load * service / (2 * (1 - load)), rel=0.05)


def test_the_gaps_between_arrivals_are_exponential_and_independent():
    gaps = np.diff(poisson([Lengths(1, 1)] * 10_000, rate=4, seed=1).times)

    assert (gaps.mean(), gaps.std(), np.median(gaps)) == pytest.approx((0.25, 0.25, np.log(2) / 4), rel=0.01)
    assert abs(np.corrcoef(gaps[1:], gaps[:-1])[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("limits", "at_once"), [({"batch": 1}, 1), ({"batch": 4}, 4), ({"batch": 4, "kv_bytes": 27}, 3)]
)
def test_capacity_is_that_of_full_batches(limits, at_once):
    seconds_for_a_batch = at_once * 4 + 5 * (10 + at_once)

    assert figures.capacity([Lengths(4, 6)] * 7, steps(**limits)) == pytest.approx(at_once / seconds_for_a_batch, 0.01)


def test_capacity_is_what_an_overloaded_server_finishes_though_prefills_could_be_shared():
    class SharedPrefill(Formula):
        def prefill(self, batch, tokens, done=0):
            return Cost(200, 0)

    shared, requests = SharedPrefill(steps(batch=4).limits), [Lengths(4, 60)] * 200
    capacity = figures.capacity(requests, shared)

    overloaded = Server(poisson(requests, 1.2 * capacity, seed=0), shared)
    assert 200 / overloaded.jobs[-1].finished == pytest.approx(capacity, rel=0.03)


@pytest.mark.parametrize(("load", "status"), [(0.97, "ok"), (1.03, "overloaded")])
def test_a_rate_above_capacity_is_overload_however_short_the_run(load, status):
    server = Server(poisson([Lengths(4, 2)] * 5, load / 15, seed=0), steps(batch=1))

    assert figures.run_figures(server, 1 / 15, [], None)["status"] == status


@pytest.mark.parametrize(("burst", "status"), [(5, "ok"), (50, "overloaded")])
def test_a_trace_is_overload_only_if_it_leaves_a_long_queue(burst, status):
    assert figures.run_figures(served([(0, 4, 2)] * burst, batch=1), 1 / 15, [], None)["status"] == status


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(1, 30), st.integers(1, 10)), min_size=1, max_size=25),
    st.builds(
        dict, batch=st.integers(1, 6), chunk=st.integers(1, 40), kv_bytes=st.integers(40, 150), lanes=st.integers(1, 3)
    ),
    st.booleans(),
)
def test_the_laws_of_a_queue_hold_for_any_traffic(requests, limits, prefill_fills_pipeline):
    gaps, prompts, answers = zip(*requests, strict=True)
    limits["prefill_lanes"] = limits["lanes"] if prefill_fills_pipeline else 1
    server = served(zip(accumulate([0, *gaps[1:]]), prompts, answers, strict=True), **limits)
    run, jobs = figures.run_figures(server, 1.0, [], 0.0), server.jobs

    littles_law = run["requests_per_second"] * run["latency_seconds"]["mean"]
    assert run["mean_queued"] + run["mean_admitted"] == pytest.approx(littles_law)
    held = [[other for other in jobs if other.admitted <= job.admitted < other.finished] for job in jobs]
    assert max(sum(job.lengths.context for job in each) for each in held) <= run["peak_kv_bytes"] <= limits["kv_bytes"]
    assert max(map(len, held)) <= limits["batch"]
    assert all(job.arrived <= job.admitted <= job.started < job.first_token <= job.finished for job in jobs)
    assert [job.admitted for job in jobs] == sorted(job.admitted for job in jobs)
    assert server.token_gaps.total() == sum(answers) - len(jobs)
    time_between_tokens = sum(gap * count for gap, count in server.token_gaps.items())
    assert time_between_tokens == pytest.approx(sum(job.finished - job.first_token for job in jobs))
    assert 0 < run["busy_share"] <= 1 + 1e-9


@given(st.integers(1, 48), st.integers(10, 900), st.sampled_from([1, 1.5, 2, 4]))
def test_the_grid_is_exact_for_a_bilinear_cost_even_beside_corners_that_do_not_fit(batch, length, ratio):
    def formula(batch, length):
        return Cost(100 + 3 * batch + 0.5 * batch * length, batch)

    def fits(shape):
        return shape.batch * shape.length <= 2000

    def simulated(shape):
        assert fits(shape)
        return formula(shape.batch, shape.length)

    if batch * length <= 2000:
        grid = Grid("decode", ladder(1, 48, ratio), spread(10, 900, ratio), simulated, fits)
        assert grid.cost(batch, length) == pytest.approx(formula(batch, length))
