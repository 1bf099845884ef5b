"""Pickles what a Plan or Result holds. Lazy constants are closures, which pickle alone refuses."""

import io
from collections.abc import Callable
from functools import cache, lru_cache
from types import GeneratorType, MethodType, NoneType

import cloudpickle  # type: ignore[import-untyped]
import simpy

_Cached = type(cache(len))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        if isinstance(value, simpy.Environment | simpy.Event | GeneratorType):  # the simulation is over
            return NoneType, ()
        if isinstance(value, _Cached) and _has_no_global_name(value.__wrapped__):
            return _cached, (value.__wrapped__, value.cache_parameters()["maxsize"])
        return super().reducer_override(value)


def _has_no_global_name(function: Callable[..., object]) -> bool:
    return isinstance(function, MethodType) or "<locals>" in function.__qualname__


def _cached(function: Callable[..., object], size: int | None) -> object:
    return lru_cache(size)(function)


def dumps(value: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()
