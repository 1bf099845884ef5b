"""For a model that is too large for a machine's DRAM, finds the parameters or the devices with which it would fit."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress

from archsim.config.loader import load_machine
from archsim.config.machine import Machine
from archsim.errors import InputError

Changes = dict[str, object]

_NARROWER: dict[str, tuple[object, ...]] = {
    "precision": ("w8a16", "int8", "w4a16", "w4a8"),
    "weight_bits": (8, 4),
    "kv": ("fp8", "int8"),
}
"""The values to try for each key of a back end, the most accurate first."""
_SIZES = ("context", "prompt", "batch")
_MOST_DOUBLINGS = 8


def what_would_fit(
    given: Mapping[str, object], keys: Collection[str], require_fit: Callable[[Changes], None], may_shrink: bool
) -> str:
    """A sentence. `keys` are the back end's, and `require_fit` refuses the `given` parameters with some changes.

    The model's sizes are tried only if it `may_shrink`.
    """

    keys = set(keys) - {"precision" if "weight_bits" in given else "weight_bits"}  # two ways to say one thing
    sizes = [key for key in _SIZES if may_shrink and key in given]

    def fits(changes: Changes) -> bool:
        try:
            require_fit(changes)
        except InputError:  # too large still, or a format that the machine lacks
            return False
        return True

    def formats(key: str) -> Iterator[Changes]:
        return ({key: value} for value in _NARROWER[key] if key in keys and str(given.get(key)) != str(value))

    def smaller_sizes(beside: Changes) -> list[Changes]:
        found = (_largest(key, int(str(given[key])), beside, fits) for key in sizes if key not in beside)
        return [changes for changes in found if changes]

    def candidates() -> Iterator[list[Changes]]:
        """One change alone if that is enough, and else several together."""
        yield [changes for key in _NARROWER if (changes := next(filter(fits, formats(key)), None))] + smaller_sizes({})
        narrower = [*formats("precision"), *formats("weight_bits")]
        yield from map(smaller_sizes, narrower)
        if "batch" in sizes:
            yield from (smaller_sizes(changes | {"batch": 1}) for changes in ({}, *narrower))

    remedies = next(filter(None, candidates()), None)
    if not remedies:
        return "No narrower precision, shorter context or smaller batch was found to be enough." if may_shrink else ""
    flags = (" ".join(f"--param {key}={value}" for key, value in changes.items()) for changes in remedies)
    return f"It would fit with {', or with '.join(flags)}."


def enough_devices(machine: Machine, require_fit: Callable[[Machine], None]) -> str:
    """A sentence, for a machine that has the key `devices` and fits the model once that is doubled often enough."""
    if devices := machine.model_dump().get("devices"):
        for doublings in range(1, _MOST_DOUBLINGS + 1):
            with suppress(InputError):
                require_fit(load_machine(machine, {"devices": devices << doublings}))
                return f"--set devices={devices << doublings} is enough."
    return ""


def _largest(key: str, size: int, beside: Changes, fits: Callable[[Changes], bool]) -> Changes | None:
    """With the largest power of two below `size` that fits."""
    powers = [2**exponent for exponent in range((size - 1).bit_length())]
    if not (powers and fits(beside | {key: 1})):
        return None
    first_too_large = bisect_left(powers, True, lo=1, key=lambda power: not fits(beside | {key: power}))
    return beside | {key: powers[first_too_large - 1]}
