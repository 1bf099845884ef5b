"""Models of one TFLite operator, and TFLite Micro to run them."""

import numpy as np
import pytest

flatbuffers = pytest.importorskip("flatbuffers")
runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
schema = pytest.importorskip("tflite_micro.tensorflow.lite.micro.python.schema_py_generated")


def tensor(shape_or_data, scale=None, zero_point=0, dtype="int8", axis=0):
    data = shape_or_data if isinstance(shape_or_data, np.ndarray) else None
    made = schema.TensorT()
    made.shape = list(shape_or_data if data is None else data.shape)
    made.type = getattr(schema.TensorType, (dtype if data is None else data.dtype.name).upper())
    if scale is not None:
        made.quantization = schema.QuantizationParametersT()
        made.quantization.scale = np.atleast_1d(scale).tolist()
        made.quantization.zeroPoint = [zero_point] * np.size(scale)
        made.quantization.quantizedDimension = axis
    return made, data


def integers(*values):
    return tensor(np.array(values, np.int32).squeeze(0) if np.ndim(values) > 1 else np.array(values, np.int32))


def model(kind, inputs, outputs, options=None, **fields):
    """The inputs without data are the model's."""
    made, graph, operator, code = schema.ModelT(), schema.SubGraphT(), schema.OperatorT(), schema.OperatorCodeT()
    made.version, made.subgraphs, made.operatorCodes, made.buffers = 3, [graph], [code], [schema.BufferT()]
    code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
    code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), kind
    graph.tensors, graph.operators = [], [operator]
    for index, (each, data) in enumerate([*inputs, *outputs]):
        each.name, each.buffer = f"t{index}", len(made.buffers)
        made.buffers.append(schema.BufferT())
        made.buffers[-1].data = None if data is None else np.frombuffer(data.tobytes(), np.uint8)
        graph.tensors.append(each)
    operator.inputs = list(range(len(inputs)))
    graph.outputs = operator.outputs = list(range(len(inputs), len(graph.tensors)))
    graph.inputs = [index for index, (_, data) in enumerate(inputs) if data is None]
    if options:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
        operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
        for key, value in fields.items():
            assert hasattr(operator.builtinOptions, key)
            setattr(operator.builtinOptions, key, value)
    builder = flatbuffers.Builder()
    builder.Finish(made.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def on_tflite_micro(data, inputs, output_count):
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 20)
    for index, value in enumerate(inputs):
        interpreter.set_input(value, index)
    interpreter.invoke()
    return [interpreter.get_output(index) for index in range(output_count)]
