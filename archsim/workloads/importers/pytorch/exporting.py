"""From a live module, or from what torch.export made of one, to a Program."""

import inspect
import logging
import operator
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from io import StringIO

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.node import Argument
from torch.utils import _pytree as pytree

from archsim.errors import InputError
from archsim.workloads.importers.pytorch.program import (
    Input,
    Program,
    Ref,
    Routine,
    Spec,
    Step,
    Stored,
    leaf_names,
    named_outputs,
)
from archsim.workloads.importers.pytorch.tensors import as_array, mapped

_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def from_module(module: torch.nn.Module, example: Argument) -> tuple[Program, dict[str, np.ndarray] | None]:
    """Also gives the example by the program's names, unless it or the weights are on the meta device.

    `example` is one argument, a tuple of them, or a dict of them by name.
    """
    name = type(module).__name__
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError(f"{name}: torch.export cannot read TorchScript. Give the module that it was made from.")
    args, kwargs = _arguments(example, name)
    kwargs = _for_transformers(module, args, kwargs)
    given = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    weight = next((each for each in module.parameters() if each.is_floating_point()), None)

    def fitted(tensor: torch.Tensor) -> torch.Tensor:
        """A copy, since export takes one tensor that is given twice for one input."""
        if weight is None:
            return tensor.detach().clone()
        dtype = weight.dtype if tensor.is_floating_point() else tensor.dtype
        if tensor.is_meta or weight.is_meta:
            return torch.empty(tensor.shape, dtype=dtype, device=weight.device)
        return tensor.detach().to(weight.device, dtype, copy=True)

    args, kwargs = pytree.tree_map_only(torch.Tensor, fitted, (args, kwargs))
    program = from_exported(export(module, args, kwargs, name), name)
    if any(each.is_meta for each in given) or (weight is not None and weight.is_meta):
        return program, None
    names = [each.name for each in program.arguments if isinstance(each, Input)]
    return program, dict(zip(names, map(as_array, given), strict=True))


def _arguments(example: Argument, name: str) -> tuple[tuple[object, ...], dict[str, Argument]]:
    if example is None:
        raise InputError(f"{name}: a module needs an example of its inputs. Add one, as in inputs=torch.randn(1, 8).")
    if isinstance(example, Mapping):
        args, kwargs = (), dict(example)
    else:
        args, kwargs = tuple(example) if isinstance(example, tuple | list) else (example,), {}
    args, kwargs = pytree.tree_map_only(np.ndarray, torch.tensor, (args, kwargs))
    if not any(isinstance(each, torch.Tensor) for each in pytree.tree_leaves((args, kwargs))):
        raise InputError(
            f"{name}: the example holds no tensor. Give a tensor, a tuple of them or a dict by name. "
            "To run a file through the module, compile it with such an example, and give the file to the plan."
        )
    return args, kwargs


def _for_transformers(
    module: torch.nn.Module, args: tuple[object, ...], kwargs: dict[str, Argument]
) -> dict[str, Argument]:
    """Their models make a cache by default. Here they do so only if the example asks for it, or brings one."""
    transformers = sys.modules.get("transformers")
    if not transformers or not any(isinstance(each, transformers.PreTrainedModel) for each in module.modules()):
        return kwargs
    is_own = isinstance(module, transformers.PreTrainedModel)
    has_cache = any(isinstance(each, transformers.Cache) for each in (*args, *kwargs.values()))
    if has_cache or kwargs.get("use_cache") or not is_own:
        from transformers.exporters.exporter_dynamo import register_cache_pytrees_for_model

        register_cache_pytrees_for_model(module)
        return kwargs
    return {**kwargs, "use_cache": False} if takes_cache(module) else kwargs


def takes_cache(model: torch.nn.Module) -> bool:
    parameters = inspect.signature(model.forward).parameters
    return "use_cache" in parameters or ("cache" in parameters and "kwargs" in parameters)


def export(
    module: torch.nn.Module, args: tuple[object, ...], kwargs: Mapping[str, Argument], origin: str
) -> torch.export.ExportedProgram:
    """For inference, whichever mode the module is in."""
    modes = {each: each.training for each in module.modules()}
    try:
        with quiet(), torch.no_grad():
            return torch.export.export(module.eval(), args, dict(kwargs), strict=False)
    except Exception as error:  # the module's own code runs here, and may raise anything
        raise InputError(
            f"{origin}: torch.export cannot export this model ({first_line(error)}). "
            "Check the inputs, and that the model's path does not depend on their values."
        ) from error
    finally:
        for each, was_training in modes.items():
            each.training = was_training


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')[:240]}"


@contextmanager
def quiet() -> Iterator[None]:
    """PyTorch and transformers warn of much that is of no concern here, and print whole graphs when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


def from_exported(exported: torch.export.ExportedProgram, name: str, has_weights: bool = True) -> Program:
    """Without `has_weights`, the parameters are only stand-ins."""
    routine, signature = _routine(exported.graph_module), exported.graph_signature
    examples = [node.meta.get("val") for node in exported.graph.nodes if node.op == "placeholder"]
    tensors = {**exported.state_dict, **exported.constants}
    first_names: dict[object, str] = {}
    arguments: list[object] = []
    for spec, own_name, example in zip(signature.input_specs, routine.inputs, examples, strict=True):
        if spec.kind in _STORED:
            tensor = tensors[spec.target]
            if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout is not torch.strided:
                raise InputError(f"{name}: {spec.target} is not a plain dense tensor. Give the float model.")
            memory = tensor.untyped_storage()._cdata, tensor.storage_offset(), tensor.shape, tensor.stride()
            is_absent = tensor.is_meta or (spec.kind is InputKind.PARAMETER and not has_weights)
            load = None if is_absent else tensor.detach().cpu
            tied_name = first_names.setdefault(memory, spec.target)
            arguments.append(
                Stored(tied_name, Spec(tuple(tensor.shape), tensor.dtype), load, spec.kind is InputKind.PARAMETER)
            )
        elif spec.kind is InputKind.USER_INPUT and (given := _spec(example)):
            arguments.append(Input(own_name, given))
        else:
            arguments.append(_hint(example))
    kinds = [spec.kind for spec in signature.output_specs]
    outputs = [each for each, kind in zip(routine.outputs, kinds, strict=True) if kind is OutputKind.USER_OUTPUT]
    return Program(name, name, routine, arguments, named_outputs(_paths(exported.call_spec.out_spec), outputs))


def _hint(size: Argument) -> Argument:
    """A dynamic size is that of the example. One that depends on the data has none."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _spec(example: Argument) -> Spec | None:
    if not isinstance(example, torch.Tensor):
        return None
    shape = tuple(map(_hint, example.shape))
    return None if None in shape else Spec(tuple(map(int, shape)), example.dtype)


def _routine(module: torch.fx.GraphModule) -> Routine:
    known: dict[torch.fx.Node, Argument] = {}
    inputs, steps, outputs = [], [], list[Argument]()

    def plain(given: object) -> Argument:
        return mapped(mapped(given, torch.device, lambda _: torch.device("cpu")), torch.fx.Node, known.__getitem__)

    for node in module.graph.nodes:
        known[node] = Ref(node.name)
        if node.op == "placeholder":
            inputs.append(node.name)
        elif node.op == "get_attr":
            called = getattr(module, node.target)
            known[node] = _routine(called) if isinstance(called, torch.fx.GraphModule) else None
        elif node.op == "output":
            outputs = plain(node.args[0] if isinstance(node.args[0], list | tuple) else node.args)
        elif node.target is operator.getitem:
            known[node] = Ref(f"{known[node.args[0]].name}.{node.args[1]}")
        else:
            example = node.meta.get("val")
            has_several = isinstance(example, list | tuple)
            results = [f"{node.name}.{at}" for at in range(len(example))] if has_several else [node.name]
            results = [] if example is None else results
            specs = list(map(_spec, example if has_several else [example]))
            paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if "_empty_" not in path]
            module_path = paths[-1] if paths else ""
            steps.append(Step(_name(node.target), plain(node.args), plain(node.kwargs), results, specs, module_path))
    return Routine(inputs, steps, outputs)


def _name(target: Argument) -> str:
    """As a .pt2 file has it."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{target.__module__}.{target.__name__}".removeprefix("_")


def _paths(layout: pytree.TreeSpec) -> list[str]:
    if layout.is_leaf():
        return [""]
    keys = layout.context if isinstance(layout.context, list) else None
    return leaf_names(keys, list(map(_paths, layout.children())))
