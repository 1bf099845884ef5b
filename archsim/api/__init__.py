"""The public functions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from archsim._calls import public
from archsim._files import write_files
from archsim._ledger import reserve_outputs
from archsim.api import exploring, models, quantising
from archsim.api.loading import Request, load_plan, lower_keys
from archsim.api.modules import Example, Workload, given
from archsim.api.runnable import Plan
from archsim.api.watching import Watch
from archsim.config.loader import load_machine, machine_yaml, restored
from archsim.config.machine import Machine
from archsim.errors import InputError
from archsim.plan import Progress
from archsim.reports.records import Row
from archsim.reports.result import Outcome, Result
from archsim.reports.saved import FILE_NAME, read_saved
from archsim.workloads.expanding import expanded
from archsim.workloads.pruning import pruned, sparse_for
from archsim.workloads.routing import has_experts

if TYPE_CHECKING:
    import pandas as pd


@public
def compile(
    machine: str | Path | Machine,
    workload: Workload,
    *,
    overrides: Mapping[str, object] | None = None,
    params: Mapping[str, object] | None = None,
    effort: int = 1,
    fusion: bool = True,
    prefetch: bool = True,
    overlap: bool = True,
    progress: Progress | None = None,
    map_file: str | Path | None = None,
    const_file: str | Path | None = None,
    inputs: Example | None = None,
) -> Plan:
    """Compile a model, or load a ready program, to run many times.

    `machine` and `workload` are paths or names of built-ins. `overrides` sets machine keys, as in
    `{"mxu.rows": 32}`, and `params` the workload's. `effort` above 1 searches for a faster program, and calls
    `progress(done, total)` as it goes. `map_file` and `const_file` belong to a .kasm.
    The workload may also be a Hugging Face id, or a PyTorch module with an example of its arguments as `inputs`.
    Raises InputError, or its subclass CompileError.
    """
    options = {"effort": effort, "fusion": fusion, "prefetch": prefetch, "overlap": overlap}
    name, arrays, module = given(workload, inputs)
    request = Request(name, params or {}, options, progress, map_file, const_file, arrays, module=module)
    return load_plan(load_machine(machine, overrides), request, needs_values=True)


@public
def run(
    machine: str | Path | Machine,
    workload: Workload,
    *,
    overrides: Mapping[str, object] | None = None,
    params: Mapping[str, object] | None = None,
    inputs: Example | None = None,
    verify: bool = False,
    values: bool = False,
    effort: int = 1,
    fusion: bool = True,
    prefetch: bool = True,
    overlap: bool = True,
    progress: Progress | None = None,
    map_file: str | Path | None = None,
    const_file: str | Path | None = None,
    unroll: bool = False,
    max_cycles: int | None = None,
) -> Result:
    """`compile` and then `Plan.run`, except that a run for timing alone never builds the weights.

    Such a run also simulates only a few of a long model's identical blocks, unless `unroll` is set.
    A module is only timed if it, or its example, is on the meta device.
    """
    options = {"effort": effort, "fusion": fusion, "prefetch": prefetch, "overlap": overlap}
    name, arrays, module = given(workload, inputs, takes_values=True)
    request = Request(name, params or {}, options, progress, map_file, const_file, arrays, unroll, module)
    plan = load_plan(load_machine(machine, overrides), request, values or verify or arrays is not None)
    return plan.run(arrays, verify=verify, values=values, max_cycles=max_cycles)


@public
def load(path: str | Path) -> Result:
    """Open a saved result: a file of `Result.save` or `--json`, or a folder of `--report`."""
    file = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    saved = read_saved(file)
    outcome = Outcome._make(saved.figures.get(key) for key in Outcome._fields)
    return Result(restored(saved.figures["machine_settings"], str(file)), saved, outcome)


@public
def what_if(
    machine: str | Path | Machine,
    workload: Workload,
    *,
    overrides: Mapping[str, object] | None = None,
    params: Mapping[str, object] | None = None,
    inputs: Example | None = None,
) -> "pd.DataFrame":
    """Compile and run again with each main resource doubled. A row for each, the largest speed-up first."""
    import pandas as pd

    name, _, module = given(workload, inputs)
    loaded, request = load_machine(machine, overrides), Request(name, params or {}, module=module)
    watch = Watch.of(loaded, request)
    base = load_plan(loaded, request, needs_values=False).run().to_dict()
    return pd.DataFrame(exploring.doubled(loaded, request, base, watch))


@public
def compare(
    workload: Workload,
    machines: Sequence[str | Path | Machine],
    *,
    overrides: Mapping[str, object] | None = None,
    params: Mapping[str, object] | None = None,
    inputs: Example | None = None,
) -> "pd.DataFrame":
    """One workload on several machines, a row for each. A key such as `cent:devices` is for that machine alone."""
    import pandas as pd

    name, _, module = given(workload, inputs)
    return pd.DataFrame(exploring.compared(name, machines, overrides or {}, params or {}, module))


@public
def estimate(
    machine: str | Path | Machine,
    workload: Workload,
    *,
    overrides: Mapping[str, object] | None = None,
    params: Mapping[str, object] | None = None,
    inputs: Example | None = None,
) -> Row:
    """Lower bounds on cycles for a model of any size, without compiling it: what `archsim estimate --json` prints."""
    from archsim.reports import estimate as bounds
    from archsim.workloads.builtin.checkpoint import notes_on_work
    from archsim.workloads.importers.scalesim_rows import read_rows

    name, _, module = given(workload, inputs)
    loaded, path = load_machine(machine, overrides), Path(name)
    if path.suffix.lower() == ".csv":
        asked = models.only_params(lower_keys(params), models.Pruning).sparsity
        rows, notes = bounds.as_run_on(loaded, read_rows(path), asked)
        return bounds.estimate(path.stem, list(bounds.topology_products(rows)), loaded, notes)
    model = models.load_model(path, lower_keys(params), needs_values=False, module=module)
    graph = sparse_for(loaded, expanded(model.graph), model.sparsity)
    return bounds.estimate(graph.name, list(bounds.graph_products(graph)), loaded, notes_on_work(graph))


@public
def quantize(
    model: Workload,
    path: str | Path,
    *,
    params: Mapping[str, object] | None = None,
    inputs: Example | None = None,
    function: str = "main",
) -> Row:
    """Quantise a float model, calibrated on `params["calibration"]`, and save it as a .kgraph.json or a .mlir.

    A .mlir is TOSA 1.0, in a function of the name `function`. A model that is quantised already can be saved so too.
    Returns the `files`, any `notes`, and the `layers`, each with its cosine and error against the float model.
    """
    from archsim.workloads import kgraph
    from archsim_compiler.calibration import errors
    from archsim_compiler.tosa import tosa_text

    is_tosa = Path(path).suffix.lower() == ".mlir"
    if not (is_tosa or str(path).endswith(kgraph.SUFFIX)):
        raise InputError(
            f"{path}: the quantised model is a kgraph or TOSA. End the name with {kgraph.SUFFIX} or .mlir."
        )
    if function != "main" and not (is_tosa and function.isascii() and function.isidentifier()):
        raise InputError(f"--function {function}: only a .mlir has one, named with letters, digits and _. Correct it.")
    reserve_outputs([Path(path), None if is_tosa else Path(str(path).removesuffix(kgraph.SUFFIX) + ".npz")])
    name, arrays, module = given(model, inputs)
    loaded = models.load_model(Path(name), lower_keys(params), module=module)
    if not (loaded.graph.is_float or is_tosa):
        raise InputError(f"{name}: this is quantised already. Run it as it is, or save it as TOSA with -o FILE.mlir.")
    if has_experts(loaded.graph):
        raise InputError(f"{name}: a saved graph cannot route each token to its experts. Run the model itself.")
    loaded = loaded._replace(graph=pruned(expanded(loaded.graph), loaded.sparsity))
    graph, layers = loaded.graph, []
    if graph.is_float:
        graph = quantising.quantised(loaded, needs_values=True, inputs=arrays)
        layers = list(errors(quantising.folded(loaded.graph), graph, quantising.samples(loaded, arrays)))
    files = {Path(path): tosa_text(graph, function).encode()} if is_tosa else kgraph.kgraph_files(graph, Path(path))
    write_files(files)
    return {"files": list(map(str, files)), "layers": layers, "notes": list(graph.notes)}


@public
def fit(
    machine: str | Path | Machine,
    measurements: str | Path,
    keys: Sequence[str] = (),
    *,
    overrides: Mapping[str, object] | None = None,
    save_as: str | Path | None = None,
) -> Row:
    """Fit `keys` of a machine to a CSV of measurements; with no keys, only compare.

    Returns the `fitted` values, and the `rows` of the CSV with `simulated` added. `save_as` names a YAML to write.
    """
    from archsim.api import fitting
    from archsim.api.measurements import read_measurements

    reserve_outputs([Path(save_as)] if save_as else [])
    loaded, rows = load_machine(machine, overrides), read_measurements(Path(measurements))
    fitted = dict(fitting.fitted(rows, loaded, list(dict.fromkeys(keys)))) if keys else {}
    loaded = load_machine(loaded, fitted)
    values = fitting.simulated(rows, loaded)
    compared_rows = [row.cells | {"simulated": value} for row, value in zip(rows, values, strict=True)]
    if save_as:
        changed = ", ".join(fitted) or "nothing"
        heading = f"Fitted to {Path(measurements).name!r}: {changed}. The rest is as on {loaded.name!r}."
        write_files({Path(save_as): machine_yaml(loaded, Path(save_as).stem, [heading])})
    return {"fitted": fitted, "rows": compared_rows}
