"""Checks plain data against a pydantic model, and words every fault for the person who wrote it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from archsim.errors import InputError, suggestion

Model = TypeVar("Model", bound=BaseModel)
_MOST_FAULTS = 8


def validated(model: type[Model], data: Any, place: str | Callable[[str], str]) -> Model:
    """`place` is the file's name, or gives the place of a dotted key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = error.errors()
    # A mistyped key is both unknown and missing: the first message says it all.
    mistyped = {fault["loc"][:-1] for fault in faults if fault["type"] == "extra_forbidden"}
    lines = []
    # A list is also "too short" once its faulty items are dropped.
    for fault in [each for each in faults if each["type"] != "too_short"] or faults:
        if fault["type"] != "missing" or fault["loc"][:-1] not in mistyped:
            key = ".".join(map(str, fault["loc"]))
            lines.append(f"{place if isinstance(place, str) else place(key)}: {_cause(model, key, fault)}")
    raise InputError("\n".join(lines[:_MOST_FAULTS]))


def _cause(model: type[BaseModel], key: str, fault: Any) -> str:
    if fault["type"] == "extra_forbidden":
        *parents, last = fault["loc"]
        return f"unknown key {key}. {suggestion(str(last), _keys_under(model, parents))}"
    if fault["type"] == "missing":
        return f"the key {key} is missing. Add it."
    rule = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if fault["type"] == "model_type":
        rule = "should be a block of keys"
    if not key:
        return f"the content {rule}." if rule.startswith("should") else f"{rule}."
    given = repr(fault["input"])
    given = given if len(given) <= 60 else f"{given[:57]}..."
    return f"{key} is {given}, but {rule}." if rule.startswith("should") else f"{key}: {rule}."


def _keys_under(model: Any, path: Sequence[str | int]) -> list[str]:
    for step in path:
        fields = getattr(model, "model_fields", {})
        model = fields[step].annotation if step in fields else model  # else an index, or a name in a table
        model = next((each for each in get_args(model) if hasattr(each, "model_fields")), model)
    return list(getattr(model, "model_fields", ()))
