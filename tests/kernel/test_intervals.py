import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from archsim.kernel.intervals import Intervals


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40))))
def test_a_union_is_as_long_as_the_set_of_its_ticks(pairs):
    start, end = np.array(pairs, np.int64).reshape(-1, 2).T

    assert Intervals.union(start, end).length == len({tick for pair in pairs for tick in range(*pair)})
