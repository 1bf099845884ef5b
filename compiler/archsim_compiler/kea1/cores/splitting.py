"""Compiles a model so that the cores work on each item together."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import chain, zip_longest

from archsim.config.kea1 import INSTRUCTION_BYTES, Kea1
from archsim.errors import CompileError
from archsim.isa.kea1.program import Kea1Program
from archsim.isa.program import LayerMapping
from archsim.plan import Compiled, CompileOptions, HostStep, Layer, Progress
from archsim.workloads.graph import Graph, Node
from archsim_compiler.kea1 import one_core
from archsim_compiler.kea1.cores.axes import cores_of
from archsim_compiler.kea1.cores.linking import Turn, link
from archsim_compiler.kea1.cores.phases import Phase, Planner
from archsim_compiler.kea1.cores.pieces import Piece, piece_of
from archsim_compiler.kea1.general.views import whole_box
from archsim_compiler.kea1.progress import trial_counter
from archsim_compiler.kea1.steps import LoneSearches

_FURTHER_BOX = re.compile(r"#\d+$")
"""How a piece names its second box of a tensor, and any after that."""
_LEAST_GB_S = 0.001
_IMEM_FOR_A_PIECE = 0.8
"""The rest is for the signals, and for the transfers that linking cuts up."""


def for_whole_programs(options: CompileOptions) -> CompileOptions:
    """With which no tile loop is shortened."""
    return CompileOptions(**{key: getattr(options, key) for key in CompileOptions.model_fields})


def unsplit_cycles(graph: Graph, copies: int, machine: Kea1) -> float:
    """By the cost model, and without the host, for so many cores that each run all of the graph."""
    segments = (part for part in one_core.outline(graph, machine).parts if isinstance(part, Graph))
    return sum(Planner(segment, machine).unsplit_cycles(copies) for segment in segments)


class Splitting:
    """Building it plans the phases, which is quick beside compiling them."""

    def __init__(self, graph: Graph, machine: Kea1) -> None:
        self._graph, self._machine, self._outline = graph, machine, one_core.outline(graph, machine)
        planners = (Planner(part, machine) for part in self._outline.parts if isinstance(part, Graph))
        self._phases = {planner: planner.plan_phases() for planner in planners}
        every = [phase for phases in self._phases.values() for phase in phases]
        self.cores = max((cores_of(phase.split) for phase in every), default=1)
        self.cycles = sum(phase.cycles for phase in every)
        self.cycles_on_one_core = sum(planner.unsplit_cycles(1) for planner in self._phases)
        """Both by the cost model, and without the host."""
        self._searches: defaultdict[tuple[int, CompileOptions], LoneSearches] = defaultdict(LoneSearches)
        """By the number of cores that share the port. A model's blocks give the same pieces again and again."""

    def compiled(self, options: CompileOptions, progress: Progress | None = None) -> Compiled:
        """Raises a CompileError where the machine's limits leave no room for the pieces."""
        made = one_core.Steps([], [], list(self._outline.notes))
        on_phase = trial_counter(progress, sum(map(len, self._phases.values())) if options.effort > 1 else 0)
        planners = iter(self._phases)
        for part in self._outline.parts:
            if isinstance(part, HostStep):
                made.steps.append(part._replace(first_layer=len(made.layers)))
                made.layers.extend(self._outline.layers[part.first_layer :][: len(part.graph.nodes)])
                continue
            planner, rounds = next(planners), []
            for phase in self._phases[planner]:
                rounds += self._rounds(planner, phase, for_whole_programs(options), made.layers)
                if options.effort > 1:
                    on_phase()
            first, *others = link(part, rounds, self.cores, self._machine)
            made.steps.extend([first.annotated(mappings=_mappings(rounds)), *others])
        made.notes.append(self._note())
        return made.as_plan(self._graph, self._machine)

    def _rounds(self, planner: Planner, phase: Phase, options: CompileOptions, layers: list[Layer]) -> list[list[Turn]]:
        """The planner followed only the busiest core. If another's piece cannot be compiled, one core does it all."""
        rows_before, cores = len(layers), cores_of(phase.split)
        try:
            return _rounds(planner, phase, self._for_pieces(cores), options, layers, self._searches[cores, options])
        except CompileError:
            if not phase.split:
                raise
            del layers[rows_before:]
            return self._rounds(planner, phase._replace(split=()), options, layers)

    def _for_pieces(self, cores: int) -> Kea1:
        """One of so many cores, with its share of the port."""
        settings = self._machine.model_dump()
        settings["cores"] = 1
        if cores > 1:
            gb_s = self._machine.port_bytes_per_cycle * self._machine.clock / 1e9 / cores
            settings["dram"] |= {"bytes_per_cycle": None, "gb_s": max(gb_s, _LEAST_GB_S)}
        instructions = int(_IMEM_FOR_A_PIECE * self._machine.imem_instructions)
        settings["imem"] = {"size": max(instructions * INSTRUCTION_BYTES, 64)}
        settings["compiler"] |= {"preload_size": 0}  # a piece is no program of its own
        return self._machine.model_validate(settings)

    def _note(self) -> str:
        memory = "the shared memory" if self._machine.shared_memory else "DRAM"
        return f"{self.cores} cores split the layers and exchange results through {memory}; --mappings shows how"


def _rounds(
    planner: Planner, phase: Phase, machine: Kea1, options: CompileOptions, layers: list[Layer], searches: LoneSearches
) -> list[list[Turn]]:
    """One, unless a piece takes several programs. Adds the phase's rows to `layers`."""
    graph, nodes, results = planner.graph, _nodes_of(planner, phase), planner.results(phase)
    whole = piece_of(graph, nodes, {name: whole_box(graph.tensors[name].shape) for name in results})
    row_of = _row_finder(one_core.outline(whole.graph, machine).layers, layers)
    known: dict[object, one_core.Steps] = {}
    by_core, split = [], planner.axes.described(phase.split)
    for core in range(cores_of(phase.split)):
        owned = {name: box for name in results if (box := planner.axes.owned(name, phase.split, core))}
        piece = piece_of(graph, nodes, owned)
        if piece.likeness not in known:
            known[piece.likeness] = _compiled(piece, machine, options, searches)
        programs, own_layers, _ = known[piece.likeness]
        rows = row_of(own_layers)
        by_core.append(
            [Turn(core, each, piece.windows, rows, split) for each in programs if isinstance(each, Kea1Program)]
        )
    return [[turn for turn in turns if turn] for turns in zip_longest(*by_core)]


def _mappings(rounds: list[list[Turn]]) -> dict[int, LayerMapping]:
    """Of the first core that works on each layer. The split is the outermost of its loops."""
    found: dict[int, LayerMapping] = {}
    for turn in chain.from_iterable(rounds):
        for layer, fields in turn.program.metadata.get("mappings", {}).items():
            mapping = LayerMapping(*fields)
            found.setdefault(turn.rows[layer], mapping._replace(order=f"{turn.split} > {mapping.order}"))
    return found


def _nodes_of(planner: Planner, phase: Phase) -> list[Node]:
    """With those that widen its weights."""
    own, writer = planner.nodes[phase.start : phase.stop], planner.graph.writer
    while True:
        made = {node.output for node in own}
        lacking = {name: None for node in own for name in node.inputs if name not in made and planner.is_widened(name)}
        if not lacking:
            return own
        own = [*(writer[name] for name in lacking), *own]


def _compiled(piece: Piece, machine: Kea1, options: CompileOptions, searches: LoneSearches) -> one_core.Steps:
    made = one_core.compiled(piece.graph, machine, options, is_long=True, searches=searches)
    if any(isinstance(step, HostStep) for step in made.steps):
        raise CompileError(f"A piece of {piece.graph.name} would need the host.")
    return made


def _row_finder(unsplit: list[Layer], layers: list[Layer]) -> Callable[[list[Layer]], list[int]]:
    """The rows are those of the phase on one core, so their MACs are the model's, and then any that pieces add."""
    rows = {key: len(layers) + number for number, key in enumerate(_keys(unsplit))}
    layers += unsplit

    def rows_of(own: list[Layer]) -> list[int]:
        for key, layer in zip(_keys(own), own, strict=True):
            if key not in rows and (first := (_FURTHER_BOX.sub("", layer.name), 0)) in rows:
                rows[key] = rows[first]
            elif key not in rows:
                rows[key] = len(layers)
                layers.append(layer._replace(macs=0))
        return [rows[key] for key in _keys(own)]

    return rows_of


def _keys(layers: list[Layer]) -> list[tuple[str, int]]:
    """Each name, and how many before it are the same."""
    seen: Counter[str] = Counter()
    keys = []
    for layer in layers:
        keys.append((layer.name, seen[layer.name]))
        seen[layer.name] += 1
    return keys
