"""The errors that archsim raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, option or value that cannot be used. The message gives place, cause and remedy."""


class CompileError(InputError):
    """A well-formed model that this machine cannot run."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the closest known one, or else all of them."""
    by_folded = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]}?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "None is accepted here."
