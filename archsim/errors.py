"""The errors that archsim raises on purpose."""

import difflib
from collections.abc import Iterable, Sequence
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """A file, option or value that cannot be used. The message gives place, cause and remedy."""


class CompileError(InputError):
    """A well-formed model that this machine cannot run."""


class TooLargeError(CompileError):
    """A model that needs more DRAM than the machine has."""


class CallError(InputError, TypeError):
    """An argument of a Python call that is unknown, missing or of the wrong type."""


class UnknownNameError(InputError):
    """A workload or parameter that does not exist, which no other setting could mend."""


class UnavailableError(InputError):
    """A file or package that this computer lacks at present. It says nothing of whether the model fits the machine."""


def optional_module(name: str, extra: str) -> ModuleType:
    try:
        return import_module(name)
    except ImportError:
        raise UnavailableError(
            f"This needs the package {name}. Install the extra {extra}, as in: pip install '.[{extra}]'"
        ) from None


def listed(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(name[:40] for name in names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the closest known one, or else all of them."""
    by_folded = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]}?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "None is accepted here."
