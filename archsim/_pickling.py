"""Pickles what a Plan or Result holds. Lazy constants are closures, which pickle alone refuses."""

import io
from functools import cache
from types import GeneratorType, NoneType

import cloudpickle
import simpy

_Cached = type(cache(len))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> object:
        if isinstance(value, simpy.Environment | simpy.Event | GeneratorType):  # the simulation is over
            return NoneType, ()
        if isinstance(value, _Cached) and "<locals>" in value.__wrapped__.__qualname__:
            return cache, (value.__wrapped__,)
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(value)
    return file.getvalue()
