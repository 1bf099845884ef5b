"""Operators that archsim lacks. One message lists them all, or else the user has the host charged for them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from archsim.errors import InputError
from archsim.workloads.graph import Graph
from archsim.workloads.operators.unknown import Unknown

_WHAT_IS_READ = "docs/workloads.md lists what archsim reads."
_CAN_BE_CHARGED = "To time the model without its values, add --param unknown=host. "
_CHARGED = "archsim cannot compute these operators, and charges the host for their bytes alone: "


def refusal(origin: str, names: Iterable[str], first: str, can_be_charged: bool = False) -> InputError:
    """`names` has an entry for each node whose operator is missing. `first` says where the first of them is."""
    remedy = _CAN_BE_CHARGED if can_be_charged else ""
    return InputError(
        f"{origin}: these operators are not supported: {counted(names)}. The first is {first}. {remedy}{_WHAT_IS_READ}"
    )


def settled(graph: Graph, origin: str, charges_host: bool) -> Graph:
    """Refuses a graph that has Unknown nodes, or else names them in a note."""
    found: list[tuple[str, Unknown]] = []
    calls = set()
    for node in graph.nodes:
        if isinstance(operator := node.operator, Unknown):
            call = operator.name, node.inputs  # its first result may have been left out as unused
            if not (operator.is_further_result and call in calls):
                found.append((node.name, operator))
            calls.add(call)
    if not found:
        return graph
    names = [f"{operator.name} that {operator.cause}" if operator.cause else operator.name for _, operator in found]
    if not charges_host:
        place, operator = found[0]
        if len(found) == 1 and operator.cause:
            raise InputError(
                f"{origin}: node {place} ({operator.name}) {operator.cause}. {_CAN_BE_CHARGED}{_WHAT_IS_READ}"
            )
        raise refusal(origin, names, f"node {place} ({operator.name})", can_be_charged=True)
    return replace(graph, notes=(*graph.notes, _CHARGED + counted(names)))


def require_values(name: str, notes: Sequence[str]) -> None:
    """By the notes, since a saved plan has them too."""
    for note in notes:
        if note.startswith(_CHARGED):
            raise InputError(
                f"{name}: has no values, since archsim cannot compute {note.removeprefix(_CHARGED)}. "
                "unknown=host is for timing only. Leave out inputs, outputs and --verify."
            )


def counted(names: Iterable[str]) -> str:
    return ", ".join(f"{name} ({count} node{'s' * (count > 1)})" for name, count in Counter(names).most_common())
