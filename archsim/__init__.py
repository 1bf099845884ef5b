"""archsim: a cycle-level simulator of ML accelerators that times real programs.

The names in `__all__` are the public interface. So are those of `archsim.cent` and `archsim.extend`; every other
submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from archsim.api import compare, compile, estimate, fit, load, quantize, run, what_if
    from archsim.api.runnable import Plan
    from archsim.errors import CompileError, InputError
    from archsim.reports.result import Result
    from archsim.serving import serve
    from archsim.serving.result import Serving
    from archsim.sweeping import sweep

__all__ = [
    "CompileError",
    "InputError",
    "Plan",
    "Result",
    "Serving",
    "compare",
    "compile",
    "estimate",
    "fit",
    "load",
    "quantize",
    "run",
    "serve",
    "sweep",
    "what_if",
]

_HOMES = {
    "CompileError": "errors",
    "InputError": "errors",
    "Plan": "api.runnable",
    "Result": "reports.result",
    "compile": "api",
    "estimate": "api",
    "fit": "api",
    "quantize": "api",
    "run": "api",
    "compare": "api",
    "load": "api",
    "serve": "serving",
    "Serving": "serving.result",
    "sweep": "sweeping",
    "what_if": "api",
}


def __getattr__(name: str) -> object:
    # Lazily, so that the compiler can import the lower layers without the API importing it back.
    if name == "__version__":
        return import_module(f"{__name__}._registry").version()
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
