import numpy as np
import pytest

from archsim import CompileError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType, Quant
from archsim.workloads.footprint import Footprint, footprint
from archsim.workloads.graph import Tensor
from archsim.workloads.operators.elementwise import Add
from archsim.workloads.operators.layout import Concat
from archsim.workloads.operators.products import FullyConnected


@pytest.mark.parametrize("dtype", DType)
def test_bits_and_limits_agree_with_numpy(dtype):
    import ml_dtypes

    facts = ml_dtypes.finfo(dtype.numpy) if dtype.is_float else ml_dtypes.iinfo(dtype.numpy)

    assert (DType.of(dtype.numpy), dtype.bits) == (dtype, facts.bits)
    assert dtype.is_float or dtype.limits == (facts.min, facts.max)


def test_bytes_are_packed_elements_and_their_scales():
    by_group = Quant(np.ones((8, 2), np.float16), 0)

    assert Tensor("w", (8, 256), DType.INT4, by_group).nbytes == 1024 + 32
    assert Tensor("w", (8, 256), DType.FLOAT32, by_group).nbytes == 8192  # only a hint to the quantiser
    assert Tensor("x", (3,), DType.INT4, Quant(0.5, 0)).nbytes == 2
    assert Tensor("x", (3,), DType.BFLOAT16).nbytes == 6


def test_each_group_has_its_own_scale():
    quant = Quant(np.array([[1.0, 10.0], [0.5, 2.0]]), 1)
    stored = np.array([[2, 3, 2, 3], [-7, 7, 0, 1]])
    real = [[1, 2, 10, 20], [-4, 3, -2, 0]]

    assert quant.real(stored).tolist() == real
    assert quant.stored(np.array(real), DType.INT4).tolist() == stored.tolist()
    assert quant.stored(np.full((2, 4), 1000.0), DType.INT4).tolist() == [[7] * 4] * 2


def test_a_footprint_is_weights_cache_and_the_activations_that_live_together():
    builder = GraphBuilder("model")
    x, cache = builder.input("x", (1, 10), DType.FLOAT32), builder.input("cache", (99, 10), DType.FLOAT32)
    weights = builder.literal("w", np.ones((10, 10), np.float32)), builder.zeros("b", 10)
    first = builder.node(FullyConnected(), "first", [x, *weights])
    second = builder.node(FullyConnected(), "second", [first, *weights])
    total = builder.node(Add(), "total", [second, x])
    longer = builder.node(Concat(0), "longer", [cache, total])

    needed = footprint(builder.finish([total, longer], state={cache: longer}))

    # The zero bias stands for none, so it takes no room.
    assert needed == Footprint(weights_bytes=400, kv_bytes=4000, activation_bytes=120)
    needed.require_fit("model", "chip", 4520, "dram.size")
    with pytest.raises(CompileError, match=r"needs 4.4141 KiB of DRAM .* chip has 4 KiB. .* dram.size=8KiB"):
        needed.require_fit("model", "chip", 4096, "dram.size")
