"""Values that a model keeps from one run to the next: variable tensors, and variables behind handles."""

from archsim.workloads.importers.tflite.call import Call


def handle(call: Call) -> list[str]:
    call.conversion.handles[call.result.name] = call.text_option("container") + call.text_option("shared_name")
    return []


def read(call: Call) -> str:
    return call.conversion.variable(call.conversion.handles[call.operand().name], call.result)


def assign(call: Call) -> list[str]:
    call.conversion.assign(call.conversion.handles[call.operand().name], call.value(1), call.operand(1))
    return []


def start(call: Call) -> list[str]:
    """The reader has run the subgraph that it calls."""
    call.option("init_subgraph_index")
    return []
