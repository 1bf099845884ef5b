"""Spreads a model over several cores. `batch` gives each core whole items, and the other files split single items.

    phases.plan_phases  a segment's Graph -> Phases, each with the Split of its results among the cores
    pieces.piece_of     a Phase -> the Graph that one core computes in it
    one_core.compiled   that Graph -> programs, by the stages that serve a machine of one core
    linking.link        those programs -> one with a stream for each core, over one DRAM map

`parts` says what an operator reads for a part of its result, `axes` which axes run through a graph, and `costs` about
how long a phase takes. `splitting` runs the stages.
"""
