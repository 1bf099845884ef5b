"""A node of the file, read at the model's opset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Constant, Value, numpy_type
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
    owner: "FileNode | None" = None
    """The node in whose branch, body or definition it lies."""

    def __str__(self) -> str:
        return f"node {self.label} ({self.op})"

    @property
    def label(self) -> str:
        own = self.proto.name or str(self.number)
        return f"{own} in {self.owner}" if self.owner else own

    @property
    def title(self) -> str:
        """Its operator, with the domain of one that is not standard."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def layer(self) -> str:
        """The name of the tensors that are written for it."""
        own: str = next(filter(None, self.proto.output))
        return f"{self.owner.layer}.{own}" if self.owner else own

    @property
    def reads(self) -> set[str]:
        """Its inputs, and all names that its subgraphs use."""
        graphs = [each.g for each in self.proto.attribute if each.HasField("g")]
        inner = [FileNode(proto, 0, self.opsets).reads for graph in graphs for proto in graph.node]
        return {*self.proto.input, *(each.name for graph in graphs for each in graph.output)}.union(*inner) - {""}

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
        compose.name = self.layer
        made = self.converter(call)
        call.refuse_unread()
        return made if isinstance(made, list) else [made]

    def output_role(self, slot: int) -> str:
        schema = self.schema
        return schema.outputs[slot].name if schema and slot < len(schema.outputs) else str(slot)

    def breaks_the_standard(self, inputs: Sequence[Value | None]) -> bool:
        """Whether ONNX's own checks reject it."""
        return self.inferred_types(inputs) is None

    def inferred_types(self, inputs: Sequence[Value | None]) -> dict[str, onnx.TypeProto] | None:
        """Of its outputs, as far as ONNX can tell. None if ONNX's checks reject the node."""
        schema, types, data = self.schema, {}, {}
        for name, value in zip(self.proto.input, inputs, strict=True):
            if value:
                types[name] = _type_of(value)
            if isinstance(value, Constant) and prod(value.shape) <= _MOST_SHAPING_VALUES:
                data[name] = numpy_helper.from_array(value.array)
        imports = [helper.make_opsetid(*each) for each in self.opsets.items()]
        try:
            if schema:
                return shape_inference.infer_node_outputs(schema, self.proto, types, data, opset_imports=imports)
        except (onnx.checker.ValidationError, shape_inference.InferenceError, ValueError):
            return None
        return {}

    @property
    def has_definition(self) -> bool:
        schema = self.schema
        return bool(schema and (schema.has_function or schema.has_context_dependent_function))  # type: ignore[attr-defined]

    def definition(self, inputs: Sequence[Value | None]) -> tuple[onnx.GraphProto, "FileNode"] | None:
        """The simpler nodes by which the standard defines its operator, and this node with the opsets of those."""
        schema = self.schema
        if not (schema and self.has_definition):
            return None
        if schema.has_function:  # type: ignore[attr-defined]
            function = schema.function_body
        else:
            types = [(_type_of(each) if each else onnx.TypeProto()).SerializeToString() for each in inputs]
            body = schema.get_context_dependent_function(self.proto.SerializeToString(), types)  # type: ignore[attr-defined]
            function = onnx.FunctionProto.FromString(body)
        if not function.node:
            return None
        values = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.name}
        values |= {each.name: each for each in self.proto.attribute}
        given = {name for name, value in zip(function.input, inputs, strict=False) if value}
        nodes = [_bound(each, values, set(function.input) - given) for each in function.node]
        ends = [map(helper.make_empty_tensor_value_info, names) for names in (function.input, function.output)]
        graph = helper.make_graph(nodes, self.op, list(ends[0]), list(ends[1])[: len(self.proto.output)])
        return graph, replace(self, opsets={each.domain: each.version for each in function.opset_import})


def needed_nodes(graph: onnx.GraphProto, opsets: Mapping[str, int], owner: FileNode | None = None) -> list[FileNode]:
    """Those that some output depends on."""
    needed, kept = {each.name for each in graph.output}, []
    for number, proto in reversed(list(enumerate(graph.node))):
        if needed.intersection(proto.output):
            kept.append(FileNode(proto, number, opsets, owner))
            needed |= kept[-1].reads
    return kept[::-1]


def _type_of(value: Value) -> onnx.TypeProto:
    dtype = np.dtype(object) if value.dtype == "string" else numpy_type(value.dtype)
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), value.shape)


def _bound(node: onnx.NodeProto, values: Mapping[str, onnx.AttributeProto], absent: set[str]) -> onnx.NodeProto:
    """A node of a function, with its caller's attributes, and without the inputs that the caller leaves out."""
    inputs = ["" if name in absent else name for name in node.input]
    made = helper.make_node(node.op_type, inputs, node.output, domain=node.domain)
    for attribute in node.attribute:
        if source := values.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            made.attribute.append(source)
            made.attribute[-1].name = attribute.name
    return made


def _plain(attribute: object) -> object:
    if isinstance(attribute, bytes):
        return attribute.decode(errors="replace")
    if isinstance(attribute, list):
        return [_plain(each) for each in attribute]
    return to_array(attribute) if isinstance(attribute, onnx.TensorProto | onnx.SparseTensorProto) else attribute
