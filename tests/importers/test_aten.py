"""ATen's operators, views and writes in place, against PyTorch itself."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as f
from torch.utils import _pytree as pytree

from archsim.errors import InputError
from archsim.workloads.builder import GraphBuilder
from archsim.workloads.expanding import expanded
from archsim.workloads.importers.common import UnsupportedError
from archsim.workloads.importers.composing.composer import Composer
from archsim.workloads.importers.pytorch.tensors import Traced, as_array, dtype_name, held_shape
from archsim.workloads.importers.pytorch.tracer import LostError, Tracer
from archsim.workloads.interpreter import evaluate
from archsim.workloads.recognition import recognised
from reference import slow
from torch_models import imported, randomised


def traced(function, *args, **kwargs):
    """The function's results as the Graph computes them. It skips the export, which is slow."""
    compose, arrays = Composer(GraphBuilder("traced")), {}
    tracer = Tracer(compose)
    tracer.name_next("node")

    def as_input(tensor):
        name, meta = f"input{len(arrays)}", tensor.to("meta")
        arrays[name] = as_array(tensor)
        return Traced.of(meta, compose.input(name, held_shape(meta), dtype_name(meta.dtype)))

    with torch.inference_mode(), np.errstate(all="ignore"):
        args, kwargs = pytree.tree_map_only(torch.Tensor, as_input, (args, kwargs))
        results = pytree.tree_leaves(tracer.run(lambda: pytree.tree_map(torch.clone, function(*args, **kwargs))))
        graph = compose.finish({f"output{at}": compose.output(tracer.value(each)) for at, each in enumerate(results)})
        if any(node.op == "unknown" for node in graph.nodes):
            raise UnsupportedError
        graph = expanded(recognised(graph))
        ends = {name: graph.tensors[name] for name in graph.inputs}
        held = {name: arrays[name].astype(end.dtype.numpy).reshape(end.shape) for name, end in ends.items()}
        return list(evaluate(graph, held).values())


def agree(ours, theirs, tolerance=1e-4):
    pairs = list(zip(ours, map(as_array, pytree.tree_leaves(theirs)), strict=True))
    return all(
        a.shape == (b.shape or (1,)) and np.allclose(a, b.astype(float), tolerance, tolerance, equal_nan=True)
        for a, b in pairs
    )


def whole(x):
    return (x * 50).long()


WEIGHTS = torch.linspace(-1, 1, 4 * 2 * 3 * 3).reshape(4, 2, 3, 3).cos()
NARROW = WEIGHTS[..., :2]
FORMULAS = {
    "promotion": lambda x: (whole(x) / 7, whole(x) * 0.5, whole(x) // 7, whole(x) % -7, (x > 0) + (x < 1), 2 - x),
    "bits": lambda x: (whole(x) & 7, whole(x) ^ whole(x.flip(3)), whole(x) | 12, ~whole(x), whole(x) >> 2),
    "activations": lambda x: (
        f.elu(x, 0.5),
        f.selu(x),
        f.softplus(x, 2),
        f.hardsigmoid(x),
        f.glu(x, 1),
        f.logsigmoid(x),
    ),
    "statistics": lambda x: (x.var(1), x.std((0, 2), correction=0), x.norm(dim=3), x.logsumexp(1), x.prod(3), x.max()),
    "searches": lambda x: (x.max(2), x.argmin(), x.topk(2, 1, largest=False), x.sort(3, True), x.cummax(3)),
    "scans": lambda x: (x.cumsum(2), x.cumprod(3), torch.histc(x, 4, -1, 1), torch.bucketize(x, torch.arange(-1.0, 2))),
    "moves": lambda x: (
        x.roll((1, -2), (2, 3)),
        x.unfold(3, 3, 2),
        x.diagonal(1, 2, 3),
        x.repeat(2, 1, 1, 2),
        x.tril(),
    ),
    "indices": lambda x: (x[:, [3, 0], :, [1, 1]], x.gather(3, x.argsort(3)), x.masked_scatter(x > 0, x.flip(0))),
    "scatters": lambda x: (
        x.scatter_reduce(3, whole(x) % 7, x, "mean", include_self=False),
        x.index_add(1, torch.tensor([1, 1, 0, 3]), x),
        (x > 0).scatter_add(3, whole(x) % 7, x > 1),
    ),
    "pads": lambda x: [f.pad(x, (2, -1, 1, 0), mode) for mode in ("constant", "reflect", "replicate")],
    "convolutions": lambda x: (
        f.conv2d(x, NARROW, padding="same", dilation=(2, 1), groups=2),
        f.conv_transpose2d(x[0], WEIGHTS, stride=(2, 3), padding=1, output_padding=(1, 0)),
        f.conv1d(x[0], x[1, :, :, :3], stride=2),
    ),
    "pools": lambda x: (
        f.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        f.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        f.avg_pool2d(x, 300, ceil_mode=True),
        f.adaptive_avg_pool2d(x, (4, 3)),
        torch.ops.aten.adaptive_max_pool2d(x, (4, 3))[0],
    ),
    "resizes": lambda x: (
        f.interpolate(x, scale_factor=1.7),
        f.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
        f.interpolate(x, scale_factor=1.3, mode="bicubic"),
        f.interpolate(x, (3, 3), mode="bilinear", antialias=True),
        f.grid_sample(x, x[..., :2] / 2, align_corners=False),
    ),
    "norms": lambda x: (f.instance_norm(x), f.batch_norm(x, None, None, training=True), f.rms_norm(x, [6, 7])),
    "products": lambda x: (
        torch.einsum("bhij,bhkj->bik", x, x),
        torch.cdist(x[0], x[1]),
        torch.addmv(x[0, 0, :, 0], x[0, 0], x[1, 1, 1]),
    ),
    "attention": lambda x: (
        f.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], x[0, 0, :, :6] > 0.5, enable_gqa=True),
        f.scaled_dot_product_attention(x[0, :, :3], x[1], x[0], is_causal=True, scale=0.3),
    ),
    "complex": lambda x: (torch.fft.fftn(x, dim=(2, 3)).real, torch.fft.rfft(x).abs()),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_operators_give_what_pytorch_gives(name):
    x = torch.randn(2, 4, 6, 7, generator=torch.Generator().manual_seed(0))

    assert agree(traced(FORMULAS[name], x), FORMULAS[name](x))


VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[..., 1:] if x.shape[-1] > 1 else x,
    lambda x: x[::2],
    lambda x: x[-1] if x.ndim > 1 else x,
    lambda x: x.unsqueeze(1),
    lambda x: x.reshape(-1),
    lambda x: x.contiguous(),
    lambda x: x.movedim(0, -1),
    lambda x: x.chunk(2)[0],
    lambda x: x.diagonal() if x.ndim > 1 else x,
]
WRITES = [lambda x: x.mul_(2), lambda x: x.zero_(), lambda x: x.copy_(x.flip(0)), lambda x: x.masked_fill_(x > 9, -1)]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 9), st.sampled_from(VIEWS + WRITES)), min_size=2, max_size=8), st.booleans())
def test_a_write_shows_in_every_view_of_its_memory(steps, starts_as_constant):
    def function(x):
        tensors = [torch.ones(x.shape) if starts_as_constant else x.clone()]
        for place, step in steps:
            tensors.append(step(tensors[place % len(tensors)]))
        tensors[-1].add_(x.sum())
        return tensors

    x = torch.arange(24.0).reshape(2, 3, 4)

    assert agree(traced(function, x), function(x))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        lambda: nn.GRU(8, 4, bidirectional=True),
        lambda: nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 4, 2)), nn.PReLU(4), nn.Dropout()),
    ],
)
def test_layers_of_torch_nn_survive_the_export(make):
    module, x = randomised(make()), torch.randn(2, 3, 8)

    assert agree(imported(module, x)[1].values(), module(x))


def test_bags_of_embeddings_take_their_offsets_as_data():
    module, indices, offsets = nn.EmbeddingBag(9, 4), torch.tensor([1, 5, 2, 2, 8]), torch.tensor([0, 2, 2])

    assert agree(imported(module, indices, offsets)[1].values(), module(indices, offsets))


# Ties may be in any order. The Graph computes all floats in float32. This view reaches beyond the sample's own tensor.
MAY_DIFFER = ("bfloat16", "half", "as_strided.partial_views")


@slow
def test_no_sample_of_pytorchs_own_tests_is_wrong():
    from torch.testing._internal.common_methods_invocations import op_db

    counts, wrong = Counter(), set()
    for op in op_db:
        if (
            op.full_name in MAY_DIFFER
            or "empty" in op.name
            or "jiterator" in op.name
            or torch.float32 not in op.supported_dtypes("cpu")
        ):
            continue
        torch.manual_seed(0)
        samples = list(itertools.islice(op.sample_inputs("cpu", torch.float32), 100))
        for sample in samples[:: len(samples) // 8 + 1]:
            args, kwargs = (sample.input, *sample.args), sample.kwargs
            tensors = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
            if not tensors or not all(each.ndim and 0 < each.numel() < 5000 for each in tensors):
                continue
            try:
                ours = traced(op.op, *args, **kwargs)
            except (UnsupportedError, LostError, InputError, RuntimeError, TypeError, ValueError):
                counts["refused"] += 1
                continue
            counts["traced"] += 1
            if not agree(ours, op.op(*args, **kwargs), tolerance=2e-3):
                wrong.add(op.full_name)

    print(dict(counts))
    assert wrong == set()
    assert counts["traced"] > 2 * counts["refused"]
