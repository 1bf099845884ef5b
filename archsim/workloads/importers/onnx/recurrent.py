"""RNN, GRU and LSTM."""

from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.recurrent import unrolled
from archsim.workloads.importers.composing.values import FLOATS, Value
from archsim.workloads.importers.onnx.call import Call

_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def recurrent(call: Call) -> list[Value]:
    compose = call.compose
    input_weights, hidden_weights = call.constant(1, FLOATS).held(), call.constant(2, FLOATS).held()
    biases, peepholes = (call.constant(slot, FLOATS).held() if call.optional(slot) else None for slot in (3, 7))
    direction = call.choice("direction", "forward", ["reverse", "bidirectional"])
    batch_first = call.attribute("layout", 0)
    call.choice("activations", _ACTIVATIONS[call.op] * len(hidden_weights))
    call.choice("input_forget", 0)
    call.ignore("hidden_size", "output_sequence")  # the weights and the outputs show them

    def batch_second(value: Value) -> Value:
        return compose.transpose(value, [1, 0, 2]) if batch_first else value

    x = batch_second(call.real())
    if any(length != x.shape[0] for length in call.integers(4)):
        raise UnsupportedError("has sequence_lens shorter than its input, which is not supported")
    initial = [each and batch_second(each) for each in (call.optional(5, FLOATS), call.optional(6, FLOATS))]
    every_hidden, *finals = unrolled(
        compose,
        call.op,
        x,
        input_weights,
        hidden_weights,
        biases,
        initial,
        is_reversed=direction == "reverse",
        resets_after_product=bool(call.attribute("linear_before_reset", 0)),
        peepholes=peepholes,
    )
    return [compose.transpose(every_hidden, [2, 0, 1, 3]) if batch_first else every_hidden, *map(batch_second, finals)]
