"""TFLite models: int8, int16 with int8 weights, the old uint8, and float. Integers round as in TFLite Micro."""

from contextlib import suppress
from pathlib import Path

from archsim.errors import InputError
from archsim.workloads import resize
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.graph import Graph, Shape
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.tflite import reader
from archsim.workloads.importers.tflite.conversion import Conversion
from archsim.workloads.importers.tflite.file import DAMAGE, TfliteFile, read_file


def read_tflite(
    path: Path, batch: int | None = None, resolution: int | None = None, carries_state: bool = False
) -> Graph:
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
        compose = Composer(GraphBuilder(path.stem, origin))
        return reader.converted(Conversion(file, compose, sizes_follow, carries_state), shapes)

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
