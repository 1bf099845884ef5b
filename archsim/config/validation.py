"""Checks plain data against a pydantic model, and words every fault for the person who wrote it."""

from collections.abc import Callable, Sequence
from typing import TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from archsim.errors import InputError, suggestion

Model = TypeVar("Model", bound=BaseModel)
_MOST_FAULTS = 8


def validated(model: type[Model], data: object, place: str | Callable[[str], str]) -> Model:
    """`place` is the file's name, or gives the place of a dotted key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = _without_echoes(error.errors())
    lines = []
    for fault in faults[:_MOST_FAULTS]:
        key = ".".join(map(str, fault["loc"]))
        where = place if isinstance(place, str) else place(key)
        lines.append(f"{where}: {_cause(model, key, fault)}")
    raise InputError("\n".join(lines))


def _without_echoes(faults: list[ErrorDetails]) -> list[ErrorDetails]:
    """A mistyped key is also missing, and a list is also too short once its faulty items are dropped."""
    mistyped_blocks = {fault["loc"][:-1] for fault in faults if fault["type"] == "extra_forbidden"}

    def is_echo(fault: ErrorDetails) -> bool:
        return fault["type"] == "too_short" or (fault["type"] == "missing" and fault["loc"][:-1] in mistyped_blocks)

    return [fault for fault in faults if not is_echo(fault)] or faults


def _cause(model: type[BaseModel], key: str, fault: ErrorDetails) -> str:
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


def _keys_under(model: object, path: Sequence[str | int]) -> list[str]:
    for step in path:
        fields = getattr(model, "model_fields", {})
        if step in fields:  # or else it is an index, or a name in a table
            model = fields[step].annotation
        wrapped = [each for each in get_args(model) if hasattr(each, "model_fields")]  # as in `Host | None`
        if wrapped:
            model = wrapped[0]
    return list(getattr(model, "model_fields", ()))
