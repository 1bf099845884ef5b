"""Writes a quantised Graph as TOSA 1.0, in MLIR text. Integer operators keep every bit."""

from archsim.errors import InputError
from archsim.workloads.graph import Graph
from archsim.workloads.importers.unknown import counted
from archsim_compiler.tosa.rules import InexpressibleError, write_node
from archsim_compiler.tosa.writer import Writer


def tosa_text(graph: Graph, function: str = "main") -> str:
    graph = graph.without_unused()
    writer, lacking = Writer(graph), []
    for node in graph.nodes:
        writer.place = node.output
        try:
            writer.made[node.output] = write_node(writer, graph, node)
        except InexpressibleError as error:
            lacking.append(str(error))
            writer.made[node.output] = writer.stand_in(graph.tensors[node.output])
    if lacking:
        raise InputError(
            f"{graph.name}: TOSA 1.0 has no exact form of {counted(lacking)}. Save the model as a .kgraph.json."
        )
    return writer.module(function)
