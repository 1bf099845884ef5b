"""Holds a workload's files to what they were at the start of a series of runs, so that all rows are of one model."""

import hashlib
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from archsim._files import stamp
from archsim._ledger import note_input, recording
from archsim.api import plan_files
from archsim.api.loading import Request, check_names, load_plan, lower_keys
from archsim.config.loader import builtin_folder, load_machine
from archsim.config.machine import Machine
from archsim.errors import InputError, UnavailableError

FILE_KEYS = ("calibration", "weights", "energy")
"""The parameters and machine keys whose values may name files."""

Digests = dict[Path, str]


class EditedError(InputError):
    def __str__(self) -> str:
        return (
            f"{self.args[0]}: is not as it was at the start, so further rows would be of another workload. "
            "Put it back to go on, or start afresh."
        )


class Watch(NamedTuple):
    digests: Digests
    since: float
    """When they were taken."""

    @classmethod
    def of(cls, machine: Machine, request: Request, overrides: Mapping[str, object] | None = None) -> "Watch":
        since = time.time()
        return cls(files_of(machine, overrides or {}, request), since)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raises EditedError if a file differs, and UnavailableError if one is lost, or was touched in the block."""
        stamps = self._checked_stamps()
        with recording() as ledger:
            yield
        for path, now in self._checked_stamps().items():
            if now != stamps[path]:
                raise UnavailableError(f"{path}: was written while it was in use. Run this again.")
        for path in ledger.inputs.keys() - self.digests.keys():  # such as an image added to a calibration folder
            if not _is_builtin(path) and path.stat().st_mtime > self.since:
                raise EditedError(path)

    def _checked_stamps(self) -> dict[Path, tuple[int, ...] | None]:
        stamps = {path: stamp(path) for path in self.digests}
        for path, now in stamps.items():
            if _digest(path, now) != self.digests[path]:
                raise EditedError(path)
        return stamps


def files_of(machine: Machine, overrides: Mapping[str, object], request: Request) -> Digests:
    """The user's files that such a run reads, side files included. Nothing is compiled."""
    with recording() as ledger:
        try:
            machine = load_machine(machine, overrides)
            check_names(machine, request)
            if plan_files.is_manifest(plan_files.resolve(Path(request.workload))):
                load_plan(machine, request, needs_values=False)
        except UnavailableError:
            raise
        except InputError:
            pass  # the run itself will say what is wrong
        if calibration := lower_keys(request.params).get("calibration"):
            for path in _samples(Path(str(calibration))):
                note_input(path)
    return {path: _digest(path, stamp(path)) for path in ledger.inputs if not _is_builtin(path)}


def _samples(source: Path) -> list[Path]:
    if not source.exists():
        raise UnavailableError(f"{source}: there is no such file or folder to calibrate on. Check the path.")
    if not source.is_dir():
        return [source]
    from PIL import Image

    suffixes = {".npy", *Image.registered_extensions()}
    return [path for path in sorted(source.rglob("[!.]*")) if path.suffix.lower() in suffixes]


def _is_builtin(path: Path) -> bool:
    """These are at another path on each worker of a cluster."""
    return path.is_relative_to(builtin_folder())


@lru_cache(maxsize=2**16)
def _digest(path: Path, stamp: tuple[int, ...] | None) -> str:
    """`stamp` only keys the cache."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UnavailableError(f"{path}: cannot be read ({error.strerror}). Put it back, and run this again.") from None
