"""The onnx package's own node tests, through archsim.run. With -s it prints the counts in docs/validation.md."""

import re
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper

import archsim
from archsim import InputError
from archsim.workloads.importers.onnx.converters import CONVERTERS

LISTED = CONVERTERS[""].keys()
QUANTISED_SHARE, FLOAT_SHARE = 0.1, 0.002
"""Of the largest right value. The second is for results that are never int8, and leaves room for float16."""
MISSING_FORMS = re.compile(
    r"\b(bool|string|b?float\d+\w*|u?int\d+)\b.*not supported|sequence|optional|an empty tensor|to be a constant"
    r"|gives the output \w+|has input \d+ \(\w+\)|different exponents|training_mode|align_corners|not finite"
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
    on_npu = any(not layer["family"].startswith("host") for layer in result.to_dict()["layers"])
    for entry, expected in zip(case.model.graph.output, case.data_sets[0][1], strict=True):
        ours, expected = result.outputs[entry.name], np.atleast_1d(as_array(expected))
        if ours.dtype.kind == "f":
            expected = expected.astype(np.float64)
            largest = np.abs(expected).max(where=np.isfinite(expected), initial=0)
            allowed = largest * (QUANTISED_SHARE if on_npu else FLOAT_SHARE)
        else:
            allowed = int(case.model.graph.node[0].op_type.startswith("QLinear"))  # one step
        if ours.shape != expected.shape or not np.allclose(ours, expected, rtol=0, atol=allowed, equal_nan=True):
            return False
    return result.status == "ok"


def outcome(case, inputs_to_feed, machine, path):
    model, feeds = prepared(case, inputs_to_feed)
    onnx.save(model, path)
    try:
        result = archsim.run(machine, path, inputs=feeds or None, values=True)
    except InputError as error:
        message = str(error).replace(str(path), "")
        return "refused" if names_what_is_missing(message, model) else message
    return "right" if is_right(result, case) else "wrong"


def test_every_node_test_is_right_or_refused_by_name(kea1, tmp_path):
    with warnings.catch_warnings(action="ignore"):  # the cases overflow on purpose as they are made
        from onnx.backend.test.case.node import collect_testcases

        cases = {case.name: case for case in collect_testcases(None)}
    operators = {name: {node.op_type for node in case.model.graph.node} for name, case in cases.items()}
    within_reach = [name for name in cases if operators[name] <= LISTED]

    stored = {name: outcome(case, 1, kea1, tmp_path / "m.onnx") for name, case in cases.items()}
    fed = {
        name: outcome(case, count, kea1, tmp_path / "m.onnx")
        if (count := len(case.model.graph.input)) > 1
        else stored[name]
        for name, case in cases.items()
    }

    for label, outcomes, least_share in (("initializers", stored, 0.55), ("graph inputs", fed, 0.4)):
        right = [name for name in within_reach if outcomes[name] == "right"]
        print(f"weights as {label}: {dict(Counter(outcomes.values()))}; {len(right)} of {len(within_reach)} in reach")
        assert {name: each for name, each in outcomes.items() if each not in ("right", "refused")} == {}
        assert len(right) > least_share * len(within_reach)
    tested = set().union(*(operators[name] for name in within_reach))
    assert tested == set().union(*(operators[name] for name in within_reach if stored[name] == "right"))
