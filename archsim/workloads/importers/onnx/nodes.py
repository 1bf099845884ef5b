"""A node of the file, read at the model's opset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value
from archsim.workloads.importers.onnx.call import Call
from archsim.workloads.importers.onnx.converters import CONVERTERS, Converter
from archsim.workloads.importers.onnx.file import to_array

_MOST_SHAPING_VALUES = 64
"""A longer constant is data, which ONNX's checks of a node do not read."""


@dataclass(frozen=True)
class FileNode:
    proto: onnx.NodeProto
    number: int
    opsets: Mapping[str, int]

    def __str__(self) -> str:
        return f"node {self.proto.name or self.number} ({self.op})"

    @property
    def op(self) -> str:
        return self.proto.op_type

    @property
    def domain(self) -> str:
        return "" if self.proto.domain == "ai.onnx" else self.proto.domain

    @property
    def opset(self) -> int:
        """That of the standard operators, which onnxruntime's own follow too."""
        return self.opsets.get("", defs.onnx_opset_version())

    @property
    def schema(self) -> defs.OpSchema | None:
        try:
            return defs.get_schema(self.op, self.opsets.get(self.domain, 0), self.domain)
        except defs.SchemaError:
            return None

    @property
    def converter(self) -> Converter | None:
        return CONVERTERS.get(self.domain, {}).get(self.op)

    def convert(self, inputs: Sequence[Value | None], compose: Composer) -> list[Value]:
        """Its results, of which optional ones at the end may be missing."""
        assert self.converter
        schema, outputs = self.schema, list(self.proto.output)
        names = [each.name for each in schema.inputs] if schema else []
        attributes = {each.name: _plain(helper.get_attribute_value(each)) for each in self.proto.attribute}
        call = Call(self.op, self.opset, inputs, names, outputs, attributes, compose)
        call.ignore("consumed_inputs")  # opset 1's hint about memory
        compose.name = next(filter(None, outputs))
        made = self.converter(call)
        call.refuse_unread()
        return made if isinstance(made, list) else [made]

    def output_role(self, slot: int) -> str:
        schema = self.schema
        return schema.outputs[slot].name if schema and slot < len(schema.outputs) else str(slot)

    def breaks_the_standard(self, inputs: Sequence[Value | None]) -> bool:
        """Whether ONNX's own checks reject it."""
        schema, types, data = self.schema, {}, {}
        for name, value in zip(self.proto.input, inputs, strict=True):
            if value:
                dtype = np.dtype(object if value.dtype == "string" else value.dtype)
                types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), value.shape)
            if isinstance(value, Constant) and value.array.size <= _MOST_SHAPING_VALUES:
                data[name] = numpy_helper.from_array(value.array)
        imports = [helper.make_opsetid(*each) for each in self.opsets.items()]
        try:
            if schema:
                shape_inference.infer_node_outputs(schema, self.proto, types, data, opset_imports=imports)
        except (onnx.checker.ValidationError, shape_inference.InferenceError, ValueError):
            return True
        return False


def _plain(attribute: object) -> object:
    if isinstance(attribute, bytes):
        return attribute.decode(errors="replace")
    if isinstance(attribute, list):
        return [_plain(each) for each in attribute]
    return to_array(attribute) if isinstance(attribute, onnx.TensorProto | onnx.SparseTensorProto) else attribute
