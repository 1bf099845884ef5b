"""Walks a function's statements, and says where and why when one cannot be read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from archsim._files import read_text
from archsim.errors import InputError, suggestion
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.dtypes import Quant
from archsim.workloads.graph import Graph
from archsim.workloads.importers import unknown
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.composing.values import Activation, Constant, Value, held_as, real
from archsim.workloads.importers.tosa import syntax, text
from archsim.workloads.importers.tosa.call import Call, Origins
from archsim.workloads.importers.tosa.converters import CONVERTERS
from archsim.workloads.importers.tosa.text import End, Function, Statement
from archsim.workloads.operators.products import Matmul, Weighted
from archsim.workloads.operators.unknown import Unknown

NAME_KEY = "tosa.tensor_name"
SCALE_KEY, ZERO_POINT_KEY, UNSIGNED_KEY = "archsim.scale", "archsim.zero_point", "archsim.unsigned"
"""Attributes of a function's arguments and results. TOSA's own types do not say what stored values mean."""
_CONSTANTS = ("tosa.const", "tosa.const_shape")
_KNOWN = {*_CONSTANTS, "call", "return", *(f"tosa.{kind}" for kind in CONVERTERS)}
_FAULTS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, StopIteration)


class Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            items = syntax.parsed(read_text(path))
        except syntax.UnbalancedError as error:
            raise InputError(
                f"{path}:{error.line}: the text is truncated or malformed: its brackets do not pair. Copy it again."
            ) from None
        try:
            self._functions = {function.name: function for function in text.functions(items)}
            self._resources = text.resources([item for item in items if item.text == "{-#"])
        except (*_FAULTS, RuntimeError):
            raise InputError(f"{path}: a function is malformed or truncated. Export it again.") from None
        self._origins = Origins()
        self._missing: list[Statement] = []

    def graph(self, name: str | None) -> Graph:
        function = self._chosen(name)
        compose = Composer(GraphBuilder(function.name, f"{self._path}:{function.line}"))
        try:
            with self._at(function.line):
                inputs = [self._input(compose, end) for end in function.arguments]
            results = self._results(compose, function, inputs, callers=())
            with self._at(function.line):
                graph = compose.finish(self._outputs(compose, function, results))
        except InputError:
            # All in one message, so that the user learns at once how far the model is from running.
            if self._missing:
                first = f"in line {self._missing[0].line}"
                raise unknown.refusal(str(self._path), map(str, self._missing), first) from None
            raise
        sums = [graph.tensors[node.output] for node in graph.nodes if isinstance(node.operator, Weighted | Matmul)]
        return replace(graph, quantised=not sums or not all(each.dtype.is_float for each in sums))

    def _chosen(self, name: str | None) -> Function:
        functions, path = self._functions, self._path
        if not functions:
            raise InputError(f"{path}: has no func.func. Give a TOSA function as text.")
        if name is not None:
            if (name := name.removeprefix("@")) not in functions:
                raise InputError(f"{path}: has no function @{name}. {suggestion(name, functions)}")
            return functions[name]
        public = [each for each in functions.values() if not each.is_private] or list(functions.values())
        if "main" not in functions and len(public) > 1:
            names = ", ".join(f"@{each.name}" for each in public)
            raise InputError(f"{path}: has {len(public)} functions: {names}. Choose one with --function NAME.")
        return functions.get("main", public[0])

    def _input(self, compose: Composer, end: End) -> Value:
        shape, dtype, _ = text.tensor_type(end.type)
        name = str(end.attributes.get(NAME_KEY, end.name))
        is_unsigned = dtype == "int8" and end.attributes.get(UNSIGNED_KEY)
        value = compose.input(name, shape, "uint8" if is_unsigned else dtype)
        compose.builder.describe(name, _quant_of(end))
        return self._origins.as_signed(compose, value) if is_unsigned else value

    def _outputs(self, compose: Composer, function: Function, results: Sequence[tuple[str, Value]]) -> dict[str, str]:
        outputs = {}
        for at, (name, value) in enumerate(results):
            end = function.results[at] if at < len(function.results) else None
            is_unsigned = end and value.dtype == "int8" and end.attributes.get(UNSIGNED_KEY)
            tensor = compose.output(self._origins.as_unsigned(compose, value) if is_unsigned else value)
            if end and (quant := _quant_of(end)):
                compose.builder.describe(tensor, quant)
            outputs[str(end.attributes.get(NAME_KEY, name)) if end else name] = tensor
        return outputs

    def _results(
        self, compose: Composer, function: Function, inputs: Sequence[Value], callers: tuple[str, ...]
    ) -> list[tuple[str, Value]]:
        """What the function returns, with the names that it has for those. A call is replaced by the callee's body."""
        scope, statements = dict(zip((end.name for end in function.arguments), inputs, strict=True)), []
        for items in text.statements(function.body):
            with self._at(items[0].line if items else function.line):
                statements.append(text.statement(items))
        self._missing += [each for each in statements if each.op not in _KNOWN]
        for statement in statements:
            compose.builder.origin = f"{self._path}:{statement.line}"
            with self._at(statement.line):
                label = "".join(f"{caller}." for caller in callers) + "".join(statement.names[:1])
                operands = [self._look_up(scope, name, statement.line, label) for name in statement.operands]
                if statement.op == "return":
                    return list(zip(statement.operands, operands, strict=True))
                compose.name = label
                made = self._made(compose, statement, operands, callers)
                if not scope.keys().isdisjoint(statement.names):
                    raise UnsupportedError(f"the tensor {statement.names[0]} is written twice")
                scope.update(zip(statement.names, made, strict=True))
        raise InputError(f"{self._path}:{function.line}: the function is truncated: it has no return. Copy it again.")

    def _look_up(self, scope: dict[str, Value], name: str, line: int, reader: str) -> Value:
        if name not in scope:
            raise InputError(
                f"{self._path}:{line}: node {reader or 'return'} reads {name}, which no earlier node writes. "
                "Check the node order."
            )
        return scope[name]

    def _made(
        self, compose: Composer, statement: Statement, operands: list[Value], callers: tuple[str, ...]
    ) -> list[Value]:
        if statement.op == "call":
            words = syntax.joined(statement.head).partition("@")[2]
            callee = self._functions.get(words.split("(")[0].split("}")[0].strip('"'))
            if callee is None or len(callers) > len(self._functions):
                raise UnsupportedError("this calls a function that has no body here, or that calls itself")
            inside = (*callers, statement.names[0].partition("#")[0])
            return [value for _, value in self._results(compose, callee, operands, inside)]
        if statement.op not in _KNOWN:
            return _stand_ins(compose, statement, operands)
        (declared,), attributes = map(text.tensor_type, statement.types), text.attributes(statement.head)
        if statement.op in _CONSTANTS:
            written = str(attributes["values" if "values" in attributes else "value"])
            values = text.dense(written, declared.shape, declared.dtype, self._resources)
            return [Constant.lazy(declared.shape, declared.dtype, lambda: values, compose.name)]
        call = Call(statement.op.removeprefix("tosa."), operands, attributes, declared, compose, self._origins)
        made = CONVERTERS[call.kind](call)
        call.refuse_unread()
        held = compose.builder.tensors[made.tensor].dtype if isinstance(made, Activation) else held_as(made.dtype)
        if (made.shape or (1,), held) != (declared.shape or (1,), held_as(declared.dtype)):
            raise UnsupportedError(
                f"{compose.name} comes to {held} {list(made.shape)}, "
                f"not the {declared.dtype} {list(declared.shape)} declared"
            )
        return [
            compose.reshape(
                made if made.dtype == declared.dtype else compose.retyped(made, declared.dtype), declared.shape
            )
        ]

    @contextmanager
    def _at(self, line: int) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except UnsupportedError as error:
            raise InputError(f"{self._path}:{line}: {error}. docs/workloads.md lists what archsim reads.") from None
        except _FAULTS:
            raise InputError(
                f"{self._path}:{line}: this statement is malformed or truncated. Export it again."
            ) from None


def _quant_of(end: End) -> Quant | None:
    if SCALE_KEY in end.attributes:
        return Quant(float(str(end.attributes[SCALE_KEY])), int(str(end.attributes.get(ZERO_POINT_KEY, 0))))
    return text.tensor_type(end.type).quant


def _stand_ins(compose: Composer, statement: Statement, operands: Sequence[Value]) -> list[Value]:
    """An operator without results, or with regions, has effects that no stand-in can show."""
    has_regions = any(inner.text == "{" for item in statement.head if item.text == "(" for inner in item.inside)
    if not statement.names or has_regions or statement.op in ("tosa.cond_if", "tosa.while_loop"):
        raise UnsupportedError(f"{statement.op} is not supported")
    inputs, made = [compose.plain(each) for each in operands or [real(0)]], list[Value]()
    for shape, dtype, _ in map(text.tensor_type, statement.types):
        operator = Unknown(statement.op, shape or (1,), held_as(dtype), is_further_result=bool(made))
        made.append(Activation(compose.builder.derive(operator, compose.name, inputs), shape, dtype))
    return made
