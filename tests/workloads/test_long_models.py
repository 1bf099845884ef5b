from pathlib import Path

import pytest

from archsim.api.models import load_model
from archsim.workloads.repeats import long_repeat


@pytest.mark.parametrize(
    ("name", "params", "blocks"),
    [
        ("resnet50", {"batch": 16}, None),
        ("vit_tiny", {}, None),
        ("bert_base", {}, None),
        ("smollm2_135m", {}, None),
        ("smollm2_135m", {"prompt": 512}, 30),
        ("llama2_7b", {}, 32),
    ],
)
def test_only_models_that_are_slow_to_compile_are_sampled(name, params, blocks):
    repeat = long_repeat(load_model(Path(name), params).graph)

    assert (repeat.count if repeat else None) == blocks
