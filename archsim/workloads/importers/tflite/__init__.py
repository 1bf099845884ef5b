"""TFLite models: int8, the old uint8, and float. Integer operators round as TFLite Micro's do."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from archsim.errors import InputError
from archsim.workloads import resize
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.tflite import elementwise, layout, pools, products
from archsim.workloads.importers.tflite.call import Call, Conversion
from archsim.workloads.importers.tflite.file import DAMAGE, FileOperator, TfliteFile, read_file
from archsim.workloads.operators.conversions import FlipSign

_PRODUCTS = {
    "CONV_2D": products.conv,
    "DEPTHWISE_CONV_2D": products.depthwise_conv,
    "FULLY_CONNECTED": products.fully_connected,
    "BATCH_MATMUL": products.batch_matmul,
}
_CONVERTERS: dict[str, Callable[[Call], str | list[str]]] = {
    **_PRODUCTS,
    **dict.fromkeys(elementwise.ARITHMETIC, elementwise.arithmetic),
    **dict.fromkeys(elementwise.RELUS, elementwise.relu),
    **dict.fromkeys(elementwise.FUNCTIONS, elementwise.function),
    "SOFTMAX": elementwise.softmax,
    "QUANTIZE": elementwise.quantize,
    "DEQUANTIZE": elementwise.dequantize,
    "MAX_POOL_2D": pools.max_pool,
    "AVERAGE_POOL_2D": pools.average_pool,
    "MEAN": pools.mean,
    "RESIZE_BILINEAR": pools.resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": pools.resize_nearest,
    "RESHAPE": layout.reshape,
    "SQUEEZE": layout.squeeze,
    "EXPAND_DIMS": layout.expand_dims,
    "TRANSPOSE": layout.transpose,
    "PAD": layout.pad,
    "PADV2": layout.pad,
    "CONCATENATION": layout.concatenation,
    "PACK": layout.pack,
    "UNPACK": layout.unpack,
    "SPLIT": layout.split,
    "SPLIT_V": layout.split_v,
    "SLICE": layout.slice_,
    "STRIDED_SLICE": layout.strided_slice,
}
_ACTIVATION_TYPES = (DType.INT8, DType.UINT8, DType.FLOAT32)


def read_tflite(path: Path, batch: int | None = None, resolution: int | None = None) -> Graph:
    """At another size the file's constants hold, as in LiteRT. Only if that fails do they follow the input."""
    file = read_file(path)
    try:
        shapes = _input_shapes(file, path, batch, resolution)
    except InputError:
        raise
    except DAMAGE:
        raise InputError(f"{path}: the model is corrupted at its inputs. Export it again.") from None
    is_resized = any(shape != (file.tensors[index].shape or (1,)) for index, shape in shapes.items())
    origin = f"{path} at another batch or resolution" if is_resized else str(path)

    def converted(sizes_follow: bool) -> Graph:
        return _converted(Conversion(file, GraphBuilder(path.stem, origin), sizes_follow), shapes)

    # Where an input has no size, the shapes in the file are placeholders, and no rule can be told from them.
    if not is_resized or any(file.tensors[index].unsized_axes for index in shapes):
        return converted(sizes_follow=False)
    with suppress(InputError):
        return converted(sizes_follow=False)
    return converted(sizes_follow=True)


def _input_shapes(file: TfliteFile, path: Path, batch: int | None, resolution: int | None) -> dict[int, Shape]:
    inputs = {index: file.tensors[index] for index in file.inputs}
    shapes = {tensor.name: tensor.shape or (1,) for tensor in inputs.values()}
    channels_first = [tensor.name for index, tensor in inputs.items() if _is_channels_first(file, index)]
    for tensor in inputs.values():
        image_axes = (2, 3) if tensor.name in channels_first else (1, 2)
        for axis in tensor.unsized_axes:
            is_image_axis = len(tensor.shape) == 4 and axis in image_axes
            if not (is_image_axis and resolution):
                remedy = "Give --param resolution" if is_image_axis else "Export it with one"
                raise InputError(f"{path}: axis {axis} of the input {tensor.name} has no size. {remedy}.")
    new = resize.input_shapes(shapes, channels_first, batch, resolution)
    return {index: new[tensor.name] for index, tensor in inputs.items()}


def _is_channels_first(file: TfliteFile, index: int) -> bool:
    """Whether the input's channels are moved to the end before any window passes over it, as in models from PyTorch."""
    shape = file.tensors[index].shape
    for operator in file.operators:
        if len(shape) == 4 and index in operator.inputs:
            if operator.kind == "TRANSPOSE":
                perms = file.tensors[operator.inputs[1]].data
                return perms is not None and tuple(perms.tolist()) == resize.TO_CHANNELS_LAST
            index = operator.outputs[0]
            if operator.kind == "RESHAPE":
                return shape[1] == 1 and file.tensors[index].shape == (shape[0], shape[2], shape[3], 1)
            if "stride_h" in operator.options:
                break
    return False


def _converted(conversion: Conversion, shapes: dict[int, Shape]) -> Graph:
    file, builder, place = conversion.file, conversion.builder, "its inputs"
    try:
        old_batch = new_batch = 1
        if file.inputs:
            old_batch, new_batch = (file.tensors[file.inputs[0]].shape or (1,))[0], shapes[file.inputs[0]][0]
        conversion.batch_growth = Fraction(new_batch, old_batch)
        for index, shape in shapes.items():
            _add_input(conversion, index, shape)
        for number, operator in enumerate(file.operators):
            place = f"node {number} ({operator.kind})"
            _add_operator(conversion, operator)
        place = "its operators"
        outputs = {file.tensors[index].name: _output(conversion, index) for index in file.outputs}
        declared = {file.tensors[index].name: file.tensors[index].shape for index in file.outputs}
        if any(builder.shape(conversion.made[index]) != file.tensors[index].shape for index in shapes):
            resize.check_batch(declared, {name: builder.shape(outputs[name]) for name in outputs}, old_batch, new_batch)
    except InputError:
        raise
    except UnsupportedError as error:
        raise InputError(f"{builder.origin}: {place} {error}. docs/workloads.md lists what archsim reads.") from None
    except DAMAGE:
        raise InputError(f"{builder.origin}: the model is corrupted at {place}. Export it again.") from None
    notes = resize.rule_notes(conversion.rules)
    if file.subgraphs > 1:
        notes.append(f"only the first of the file's {file.subgraphs} subgraphs runs")
    graph = builder.finish(builder.publish(outputs), notes, keeps_types=True)
    results = [file.tensors[each.outputs[0]] for each in file.operators if each.kind in _PRODUCTS]
    return replace(graph, quantised=all(result.dtype != DType.FLOAT32 for result in results))


def _add_input(conversion: Conversion, index: int, shape: Shape) -> None:
    tensor, builder = conversion.file.tensors[index], conversion.builder
    if tensor.dtype not in (*_ACTIVATION_TYPES, DType.INT32):
        raise UnsupportedError(f"include {tensor.name}, of the unsupported type {tensor.dtype}")
    if len(tensor.scales) > 1:
        raise UnsupportedError(f"include {tensor.name}, which has a scale for each channel")
    name = builder.input(builder.fresh(tensor.name), shape, DType.of(tensor.dtype), tensor.quant)
    conversion.made[index] = builder.derive(FlipSign(), f"{name}.int8", [name]) if tensor.is_unsigned else name


def _add_operator(conversion: Conversion, operator: FileOperator) -> None:
    if operator.kind not in _CONVERTERS:
        raise UnsupportedError("is not supported")
    for index in operator.outputs:
        tensor = conversion.file.tensors[index]
        if tensor.dtype not in _ACTIVATION_TYPES:
            raise UnsupportedError(f"gives {tensor.name} in the unsupported type {tensor.dtype}")
        if len(tensor.scales) > 1:
            raise UnsupportedError(f"gives {tensor.name} a scale for each channel")
    call = Call(conversion, operator)
    made = _CONVERTERS[operator.kind](call)
    call.refuse_unread_options()
    conversion.made.update(zip(operator.outputs, [made] if isinstance(made, str) else made, strict=True))


def _output(conversion: Conversion, index: int) -> str:
    tensor, name = conversion.file.tensors[index], conversion.value(index)
    if tensor.is_unsigned:
        name = conversion.builder.derive(FlipSign(), tensor.name, [name])
    conversion.builder.describe(name, tensor.quant)
    return name
