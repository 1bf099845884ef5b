"""An operator as a name and a flat table of plain values: the form in kgraph files, and the one that plug-ins see."""

from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields
from typing import Any

from archsim.workloads.dtypes import DType
from archsim.workloads.graph import Operator
from archsim.workloads.operators import operator_classes
from archsim.workloads.operators.checks import require
from archsim.workloads.operators.conversions import Rescale
from archsim.workloads.operators.pools import AvgPool2d, GlobalAvgPool
from archsim.workloads.scaling import Scaling

Attributes = Mapping[str, object]


def to_attributes(operator: Operator) -> dict[str, object]:
    attributes = {key: _as_lists(value) for key, value in vars(operator).items() if value is not None}
    scaling = attributes.pop("scaling", None)
    if isinstance(scaling, Scaling):
        attributes |= {key: _as_lists(value) for key, value in vars(scaling).items()}
        if isinstance(operator, Rescale):
            attributes["per_channel"] = len(scaling.multiplier) > 1
        else:  # a pool's are single numbers
            attributes |= {"multiplier": scaling.multiplier[0], "shift": scaling.shift[0]}
    return attributes


def attribute_names(operator: Operator) -> set[str]:
    """All that `from_attributes` read to make it."""
    scaling = vars(operator).get("scaling")
    return {*vars(operator), *(vars(scaling) if scaling else ())} - {"scaling"}


def from_attributes(kind: str, attributes: Attributes, needed: Collection[str] = ()) -> Operator:
    """`needed` names fields that may not be left at their defaults. Values are checked when the node is added."""
    operator_class = operator_classes()[kind]
    given = {key: _as_tuples(value) for key, value in attributes.items()}
    given["scaling"] = None
    if operator_class is Rescale:
        has_several = isinstance(given.get("multiplier"), tuple) and len(given["multiplier"]) > 1
        require(given.get("per_channel") or not has_several, "needs per_channel for more than one multiplier")
        given["scaling"] = _scaling(given)
    elif operator_class in (AvgPool2d, GlobalAvgPool) and "multiplier" in given and "shift" in given:
        given["scaling"] = _scaling(given | {"multiplier": (given["multiplier"],), "shift": (given["shift"],)})
    return operator_class(**_arguments(operator_class, given, needed))


def _scaling(given: Attributes) -> Scaling:
    out_dtype = given.get("out_dtype", DType.INT8)
    require(out_dtype in (DType.INT8, DType.INT16, DType.INT32), "needs out_dtype to be int8 or int32, or else int16")
    return Scaling(**_arguments(Scaling, {**given, "out_dtype": DType.of(str(out_dtype))}))


def _arguments(dataclass: type, given: Attributes, needed: Collection[str] = ()) -> dict[str, Any]:
    arguments = {}
    for field in fields(dataclass):
        if field.name in given:
            arguments[field.name] = given[field.name]
        else:
            require(field.default is not MISSING and field.name not in needed, f"lacks the attribute {field.name}")
    return arguments


def _as_tuples(value: object) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def _as_lists(value: object) -> object:
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value
