from pathlib import Path

import numpy as np

from archsim.api import quantising
from archsim.api.models import load_model


def test_stored_values_are_calibrated_on_as_what_they_mean():
    model = load_model(Path("gemm"), {"m": 1, "k": 3, "n": 1})
    scale, zero_point = model.graph.tensors["input"].quantisation

    (sample,) = quantising.samples(model, np.array([[zero_point, zero_point + 100, -128]], np.int8))

    np.testing.assert_allclose(sample["input"], [[0, 100 * scale, (-128 - zero_point) * scale]], rtol=1e-6)
