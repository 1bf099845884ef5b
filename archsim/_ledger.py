"""Records the files that a command or call reads, so that none of its outputs can replace one of them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from archsim.errors import InputError

_Identity = tuple[int, int] | str


@dataclass
class Ledger:
    inputs: dict[Path, None] = field(default_factory=dict)
    """Absolute, in the order of reading."""
    outputs: dict[_Identity, Path] = field(default_factory=dict)


_OPEN: ContextVar[tuple[Ledger, ...]] = ContextVar("ledgers", default=())
"""One for each call in progress, the outermost first."""


@contextmanager
def _opened(ledgers: tuple[Ledger, ...]) -> Iterator[None]:
    token = _OPEN.set(ledgers)
    try:
        yield
    finally:
        _OPEN.reset(token)


@contextmanager
def recording(earlier_inputs: Iterable[Path] = ()) -> Iterator[Ledger]:
    """The ledger of one call. What the call reads counts for its callers too."""
    ledger = Ledger(dict.fromkeys(earlier_inputs))
    with _opened((*_OPEN.get(), ledger)):
        yield ledger


def unrecorded() -> AbstractContextManager[None]:
    """For a file that is read in order to be written again."""
    return _opened(())


def inputs_so_far() -> tuple[Path, ...]:
    return tuple(path for ledger in _OPEN.get() for path in ledger.inputs)


def note_input(path: Path) -> None:
    """Whatever opens a user's file calls this, as `read_bytes` does."""
    if not os.path.isfile(path):
        return
    for ledger in _OPEN.get():
        ledger.inputs[path.absolute()] = None
        if output := ledger.outputs.get(_identity(path)):
            raise _overwrites(output, path)


def is_input(path: Path) -> bool:
    return _identity(path) in _inputs_by_identity()


def reserve_outputs(paths: Iterable[Path | None]) -> None:
    """Check the outputs before the work starts. From here on, reading one of them is refused too."""
    outputs = check_outputs(path for path in paths if path)
    for ledger in _OPEN.get():
        ledger.outputs |= outputs


def check_outputs(paths: Iterable[Path]) -> dict[_Identity, Path]:
    inputs, outputs = _inputs_by_identity(), dict[_Identity, Path]()
    for path in paths:
        if os.path.isdir(path):
            raise InputError(f"{path}: this is a folder. Name a file.")
        if is_stream(path):
            continue
        identity = _identity(path)
        if identity in inputs:
            raise _overwrites(path, inputs[identity])
        if identity in outputs:
            raise InputError(f"{path}: two outputs would be written to this file. Give each a name of its own.")
        outputs[identity] = path
    for path in outputs.values():
        for folder in path.parents:
            if os.path.isfile(folder) or _identity(folder) in outputs:
                raise InputError(f"{path}: cannot be written, since {folder} is a file. Choose another place.")
        try:
            os.stat(path)
        except FileNotFoundError:
            pass
        except OSError as error:  # such as too long a name, or links that go round in a circle
            raise InputError(f"{path!s:.200}: cannot be written ({error.strerror}). Choose another place.") from None
    return outputs


def is_stream(path: Path) -> bool:
    """A device or a pipe, which holds nothing to lose."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _inputs_by_identity() -> dict[_Identity, Path]:
    return {_identity(path): path for path in inputs_so_far() if os.path.exists(path)}


def _identity(path: Path) -> _Identity:
    """The same for all names of a file, symbolic and hard links included."""
    real = os.path.realpath(path)
    if not os.path.exists(real):
        return real
    status = os.stat(real)
    return status.st_dev, status.st_ino


def _overwrites(output: Path, source: Path) -> InputError:
    which = "an input" if os.path.abspath(output) == os.path.abspath(source) else f"the input {source}"
    return InputError(f"{output}: writing this would overwrite {which}. Give the output another name.")
