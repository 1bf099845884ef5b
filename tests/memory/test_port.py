from hypothesis import given
from hypothesis import strategies as st
from simpy import Environment

from archsim.memory.port import SharedPort


@given(
    st.integers(1, 40),
    st.lists(st.tuples(st.integers(0, 50), st.integers(1, 300), st.integers(1, 20)), min_size=1, max_size=6),
)
def test_every_byte_moves_once_and_never_faster_than_port_or_client(width, transfers):
    env = Environment()
    port, taken = SharedPort(env, width), {}

    def client(rank, start, size, limit):
        yield env.timeout(start)
        yield port.transfer(size, rank=rank, limit=limit, writes=bool(rank % 2))
        taken[rank] = env.now - start

    for rank, transfer in enumerate(transfers):
        env.process(client(rank, *transfer))
    env.run()

    spans = port.spans()
    assert spans["written_bytes"].sum() == sum(size for _, size, _ in transfers[1::2])
    assert spans["read_bytes"].sum() == sum(size for _, size, _ in transfers[::2])
    assert (spans["read_bytes"] + spans["written_bytes"] <= width * (spans["end"] - spans["start"])).all()
    assert all(taken[rank] * limit >= size for rank, (_, size, limit) in enumerate(transfers))
