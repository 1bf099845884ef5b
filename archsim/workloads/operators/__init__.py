"""The operators, a file for each family.

A subclass of `Operator` in any file of this folder can be named in a kgraph file, with no list to add it to.
"""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from archsim.workloads.graph import Operator


@cache
def operator_classes() -> dict[str, type[Operator]]:
    """By `kind`."""
    found = {}
    for module in iter_modules(__path__):
        for member in vars(import_module(f"{__name__}.{module.name}")).values():
            if isinstance(member, type) and issubclass(member, Operator) and hasattr(member, "kind"):
                found[member.kind] = member
    return found
