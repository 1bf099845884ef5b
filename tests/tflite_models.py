"""Small TFLite models, and TFLite Micro and LiteRT to run them."""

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


def step(kind, inputs, outputs, options=None, **fields):
    return kind, inputs, outputs, options, fields


def model(*operator, **fields):
    return network(step(*operator, **fields))


def variable(made):
    made[0].isVariable = True
    return made


def network(*steps, start=None):
    """The model's inputs are the operands that have no data and that no step gives; its outputs are the last step's.

    An operand that is left out is None. `start` has the steps of a second subgraph.
    """
    made = schema.ModelT()
    made.version, made.operatorCodes, made.buffers = 3, [], [schema.BufferT()]
    made.subgraphs = [_subgraph(made, each) for each in (steps, start) if each]
    builder = flatbuffers.Builder()
    builder.Finish(made.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _subgraph(made, steps):
    graph, indices = schema.SubGraphT(), {}
    graph.tensors, graph.operators, graph.inputs = [], [], []

    def index_of(each, data, is_operand):
        if id(each) not in indices:
            indices[id(each)] = len(graph.tensors)
            each.name, each.buffer = f"t{len(graph.tensors)}", len(made.buffers)
            made.buffers.append(schema.BufferT())
            made.buffers[-1].data = None if data is None else np.frombuffer(data.tobytes(), np.uint8)
            if is_operand and data is None and not each.isVariable:
                graph.inputs.append(len(graph.tensors))
            graph.tensors.append(each)
        return indices[id(each)]

    for kind, inputs, outputs, options, fields in steps:
        operator, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), kind
        operator.opcodeIndex = len(made.operatorCodes)
        operator.inputs = [index_of(*each, is_operand=True) if each else -1 for each in inputs]
        graph.outputs = operator.outputs = [index_of(*each, is_operand=False) for each in outputs]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            for key, value in fields.items():
                assert hasattr(operator.builtinOptions, key)
                setattr(operator.builtinOptions, key, value)
        made.operatorCodes.append(code)
        graph.operators.append(operator)
    return graph


def on_tflite_micro(data, inputs, output_count, earlier=()):
    """`earlier` has the inputs of runs before this one, by name."""
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 20)
    for values in (*(each.values() for each in earlier), inputs):
        for index, value in enumerate(values):
            interpreter.set_input(value, index)
        interpreter.invoke()
    return [interpreter.get_output(index) for index in range(output_count)]


def on_litert(data, inputs):
    """With its reference kernels."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(
        model_content=data, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )
    interpreter.allocate_tensors()
    for entry, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(entry["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(entry["index"]) for entry in interpreter.get_output_details()]
