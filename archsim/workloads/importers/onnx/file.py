"""A model as it is stored: its file, the data files beside it, and its tensors."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from onnx import inliner, numpy_helper

from archsim._files import read_bytes
from archsim.errors import InputError


def load(path: Path) -> onnx.ModelProto:
    """The whole model: calls of its own functions are replaced by their bodies, and every tensor has its data."""
    data = read_bytes(path)
    try:
        model = onnx.load_model_from_string(data)
    except Exception as error:  # protobuf's own kinds
        raise InputError(
            f"{path}: the model is truncated or not ONNX ({error!s:.100}). Copy or export it again."
        ) from None
    if not (model.graph.output and model.opset_import):
        raise InputError(f"{path}: the model is truncated or not ONNX: it has no outputs or opset. Export it again.")
    if model.functions:
        try:
            model = inliner.inline_local_functions(model)
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise InputError(
                f"{path}: the model's own functions cannot be expanded ({error!s:.200}). Export it without functions."
            ) from None
    read_once = cache(read_bytes)
    for tensor in _tensors(model.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _external_data(tensor, path, read_once)
            tensor.data_location = onnx.TensorProto.DEFAULT
    return model


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def _external_data(tensor: onnx.TensorProto, model: Path, read: Callable[[Path], bytes]) -> bytes:
    """Read here because onnx's own loader refuses links, and a Hugging Face cache is made of them."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = entries.get("offset", "0"), entries.get("length", "0")
    if not (entries.get("location") and offset.isdecimal() and length.isdecimal()):
        raise InputError(f"{model}: the model is malformed at the data location of {tensor.name}. Export it again.")
    file = _data_file(entries["location"], model)
    data = read(file)
    end = int(offset) + int(length)
    if end > len(data):
        raise InputError(
            f"{file}: has {len(data):,} bytes, but {model.name} keeps {tensor.name} in it up to byte {end:,}. "
            "Copy or download this file again."
        )
    return data[int(offset) : end if int(length) else None]


def _data_file(location: str, model: Path) -> Path:
    """Beside the model's name, or else beside the file to which that name is a link."""
    relative = PurePosixPath(location.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise InputError(
            f"{model}: keeps its weights in {location}, and ONNX allows only files within the model's folder. "
            "Save it with its data beside it."
        )
    for folder in (model.parent, model.resolve().parent):
        if (folder / relative).is_file():
            return folder / relative
    expected = model.parent / relative
    cause = "is a link to a file that is missing" if expected.is_symlink() else "is missing"
    raise InputError(f"{model}: keeps its weights in {expected}, which {cause}. Copy or download that file too.")


def to_array(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
    if isinstance(tensor, onnx.TensorProto):
        return numpy_helper.to_array(tensor)
    values, indices = to_array(tensor.values), to_array(tensor.indices)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense


def type_name(number: int) -> str:
    """NumPy's name for one of ONNX's element types."""
    if number == onnx.TensorProto.STRING:
        return "string"
    return onnx.helper.tensor_dtype_to_np_dtype(number).name
