"""The onnx package's own node tests, through archsim.run. With -s it prints the counts in docs/validation.md."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import archsim
from archsim import InputError
from archsim.config.loader import load_machine
from archsim.workloads.importers.onnx.converters import CONVERTERS
from reference import slow

LISTED = CONVERTERS[""].keys()
SHARES = {"int8": 0.1, "bf16": 0.04, "float": 0.002}
"""The last is for results that only the host computes, and leaves room for float16."""
FLOAT32_NOISE = 1e-6
PARAMS = {"edge": {"precision": "bf16"}, "kea1": {}}
BEYOND_INT8 = "test_attention_4d_softcap_neginf_mask_poison"
"""Its masked values are a thousand times the others, so one int8 scale leaves nothing of those."""
MISSING_FORMS = re.compile(
    r"\b(bool|string|b?float\d+\w*|u?int\d+)\b.*not supported|sequence|optional|an empty tensor|to be a constant"
    r"|gives the output \w+|has input \d+ \(\w+\)|training_mode|align_corners|not finite"
)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def prepared(case, inputs_to_feed):
    """The model, with its later inputs made initializers, and the arrays to feed."""
    model, feeds = onnx.ModelProto(), {}
    model.CopyFrom(case.model)
    for number, (entry, value) in enumerate(zip(model.graph.input, case.data_sets[0][0], strict=True)):
        if not entry.type.HasField("tensor_type"):
            continue
        if number < inputs_to_feed:
            feeds[entry.name] = as_array(value)
        else:
            model.graph.initializer.append(numpy_helper.from_array(as_array(value), entry.name))
    return model, feeds


def names_what_is_missing(message, model):
    """An operator that is not listed, an attribute that the model has, a type, or a form of input or output."""
    if "malformed" in message or "in a form that is not supported" in message:
        return False
    words = set(re.findall(r"\w+", message))
    unlisted = {node.op_type for node in model.graph.node} - LISTED
    attributes = {each.name for node in model.graph.node for each in node.attribute}
    return bool(words & (unlisted | attributes) or MISSING_FORMS.search(message))


def is_right(result, case):
    """Within the rounding of the formats that the values pass through, as a share of the largest right value."""
    summary = result.to_dict()
    is_rounded = any(not layer["family"].startswith("host") for layer in summary["layers"])
    for entry, expected in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
        ours, expected = result.outputs[entry.name], np.atleast_1d(as_array(expected))
        if ours.dtype.kind == "f":
            share = SHARES[summary["precision"] if is_rounded else "float"]
            share = max(share, SHARES["bf16"]) if expected.dtype.name == "bfloat16" else share
            expected = expected.astype(np.float64)
            allowed = share * np.abs(expected).max(where=np.isfinite(expected), initial=0) + FLOAT32_NOISE
        else:
            expected = expected.astype(np.int64)
            allowed = int(any(re.match("QLinear|.*Quantize", node.op_type) for node in case.model.graph.node))  # a step
        if ours.shape != expected.shape or not np.allclose(ours, expected, rtol=0, atol=allowed, equal_nan=True):
            return False
    return result.status == "ok"


def outcome(case, inputs_to_feed, machine, path):
    model, feeds = prepared(case, inputs_to_feed)
    onnx.save(model, path)
    try:
        try:
            result = archsim.run(machine, path, inputs=feeds or None, values=True, params=PARAMS[machine.name])
        except InputError as error:
            if "is quantised already" not in str(error):
                raise
            result = archsim.run(machine, path, inputs=feeds or None, values=True)
    except InputError as error:
        message = str(error).replace(str(path), "")
        return "refused" if names_what_is_missing(message, model) else message
    return "right" if is_right(result, case) else "wrong"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):  # the cases overflow on purpose as they are made
        from onnx.backend.test.case.node import collect_testcases

        return sorted(collect_testcases(None), key=lambda case: case.name)


@pytest.mark.parametrize(
    ("machine", "inputs_to_feed", "every", "least_share"),
    [
        ("edge", 1, 13, 0.88),
        ("kea1", 99, 17, 0.6),
        pytest.param("edge", 1, 1, 0.9, marks=slow),
        pytest.param("kea1", 1, 1, 0.9, marks=slow),
        pytest.param("edge", 99, 1, 0.6, marks=slow),
    ],
)
def test_node_tests_are_right_or_refused_by_name(machine, inputs_to_feed, every, least_share, cases, tmp_path):
    loaded, chosen = load_machine(machine), cases[::every]
    if machine == "kea1":
        chosen = [case for case in chosen if not case.name.startswith(BEYOND_INT8)]
    operators = {case.name: {node.op_type for node in case.model.graph.node} for case in chosen}
    within_reach = [name for name in operators if operators[name] <= LISTED]

    outcomes = {case.name: outcome(case, inputs_to_feed, loaded, tmp_path / "m.onnx") for case in chosen}

    right = [name for name in within_reach if outcomes[name] == "right"]
    print(f"{dict(Counter(outcomes.values()))}; of listed operators alone, {len(right)} of {len(within_reach)}")
    assert {name: each for name, each in outcomes.items() if each not in ("right", "refused")} == {}
    assert len(right) >= least_share * len(within_reach)
    if every == inputs_to_feed == 1:
        assert set().union(*map(operators.get, right)) == set().union(*map(operators.get, within_reach))
