"""Tells the caller how far a search has come."""

from collections.abc import Callable
from itertools import count

from archsim.plan import Progress


def trial_counter(progress: Progress | None, trials: int) -> Callable[[], None]:
    """What a search calls for each of its `trials`."""
    done = count(1)

    def on_trial() -> None:
        if progress:
            progress(next(done), trials)

    return on_trial
