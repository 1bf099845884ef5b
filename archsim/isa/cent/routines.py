"""What the routines of a device's RISC-V cores compute. Each takes and gives [slots, lanes]."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Constants(NamedTuple):
    """What the RISC-V routines know: rms_scale's width and epsilon, and subtract_max's length."""

    width: int = 1
    eps: float = 0.0
    context: int | None = None


def _rms_scale(slots: np.ndarray, constants: Constants) -> np.ndarray:
    """From a sum of squares in the first lane to the factor that normalises, in every lane."""
    return _reciprocal(np.sqrt(slots / constants.width + constants.eps), constants)


def _reciprocal(slots: np.ndarray, constants: Constants) -> np.ndarray:
    """Of the first lane, in every lane."""
    return np.broadcast_to(1 / slots[:, :1], slots.shape)


def _rotate_pairs(slots: np.ndarray, constants: Constants) -> np.ndarray:
    """Each pair (a, b) of lanes becomes (-b, a)."""
    return np.stack([-slots[:, 1::2], slots[:, ::2]], axis=-1).reshape(slots.shape)


def _subtract_max(slots: np.ndarray, constants: Constants) -> np.ndarray:
    """Lanes past the context become minus infinity, so that their exponentials are zero."""
    scores, result = slots.ravel()[: constants.context], np.full(slots.size, -np.inf, np.float32)
    result[: scores.size] = scores - scores.max()
    return result.reshape(slots.shape)


ROUTINES: dict[str, Callable[[np.ndarray, Constants], np.ndarray]] = {
    "rms_scale": _rms_scale,
    "reciprocal": _reciprocal,
    "rotate_pairs": _rotate_pairs,
    "subtract_max": _subtract_max,
}
"""In the order of `CentHardwareSpec.entry_points`."""
