"""Modules as workloads of the public functions, and .pt2 files."""

import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import archsim
from torch_models import TOLERANCE, Formula, errors, randomised

BF16, HOST = {"precision": "bf16"}, {"unknown": "host"}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())
        self.head = nn.Linear(8, 4)

    def forward(self, image, shift=None, gain=1.0):
        scores = self.head(self.stem(image).mean((2, 3))) * gain
        return scores if shift is None else {"shifted": scores + shift, "best": scores.argmax(1)}


@pytest.fixture
def net():
    torch.manual_seed(0)
    return randomised(Net())


@pytest.fixture
def image():
    return torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(1))


def exact(module, *args):
    return [module(*args).detach().numpy()]


def test_a_module_runs_for_inference_and_is_left_as_it_was(net, image):
    expected = exact(net, image)

    result = archsim.run("edge", net.train(), inputs=image.requires_grad_(), params=BF16, verify=True)

    assert result.verified
    assert max(errors(result, expected)) < TOLERANCE
    assert all(each.training for each in net.modules())


@pytest.mark.parametrize("machine", ["edge", "kea1"])
def test_layers_are_named_after_their_modules(net, image, machine):
    layers = archsim.run(machine, net, inputs=image.to("meta")).layers

    assert list(layers[layers.family.isin(["conv", "fully connected"])].name) == ["stem.0", "head"]


def test_arguments_go_by_place_or_by_name_and_outputs_keep_their_keys(net, image):
    shift = torch.arange(4.0)
    plan = archsim.compile("edge", net, inputs={"image": image.numpy(), "shift": shift, "gain": 3.0}, params=BF16)

    outputs, expected = pickle.loads(pickle.dumps(plan)).run((-image, shift)).outputs, net(-image, shift, 3.0)

    assert list(plan.inputs) == ["image", "shift"]
    assert np.allclose(outputs["shifted"], expected["shifted"].detach(), atol=0.05)
    assert outputs["best"].tolist() == expected["best"].tolist()


def test_timing_needs_neither_weights_nor_values(net, image):
    with_values = archsim.run("edge", net, inputs=image)
    only_shapes = archsim.run("edge", net, inputs=image.to("meta"))
    no_weights = archsim.run("edge", net.to("meta"), inputs=image)

    assert with_values.cycles == only_shapes.cycles == no_weights.cycles
    assert (bool(with_values.outputs), only_shapes.outputs, no_weights.outputs) == (True, {}, {})
    assert "the weights are seeded, not trained" in no_weights.to_dict()["notes"]


def test_the_other_functions_take_a_module(net, image, tmp_path):
    macs, exported = 2 * (6 * 6 * 8 * 27 + 8 * 4), torch.export.export(net, (image,))

    assert list(archsim.compare(net, ["edge", "tpu_v4"], inputs=image).macs) == [macs, macs]
    assert archsim.estimate("edge", exported)["macs"] == macs
    archsim.quantize(net, tmp_path / "net.kgraph.json", inputs=image)
    assert archsim.run("kea1", tmp_path / "net.kgraph.json", verify=True).verified


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda net: archsim.run("edge", net), "needs an example"),
        (lambda net: archsim.run("edge", net, inputs="cat.jpg"), "holds no tensor"),
        (lambda net: archsim.run("edge", net, inputs=torch.ones(2, 5)), "torch.export cannot export"),
        (lambda net: archsim.run("edge", net, inputs=torch.ones(1, 3, 4, 4), params={"batch": 2}), "--param batch"),
        (lambda net: archsim.sweep("edge", net, {"mxu.rows": [16]}), r"\.pt2 file"),
        (lambda net: archsim.compile("edge", "gemm", inputs=np.ones(3)), "example of a PyTorch module"),
    ],
)
def test_a_mistake_is_named(net, call, words, capsys):
    with pytest.raises(archsim.InputError, match=words):
        call(net)
    assert capsys.readouterr() == ("", "")


def test_missing_operators_are_counted_or_else_charged_to_the_host():
    odd = Formula(lambda x: (x.lgamma() + x.digamma().lgamma(), x.erfinv()[:0]))
    x = torch.ones(16, 64, device="meta")

    with pytest.raises(archsim.InputError, match=r"supported: aten.lgamma \(2 nodes\), aten.digamma \(1 node\)\. "):
        archsim.run("edge", odd, inputs=x)
    layers = archsim.run("edge", odd, inputs=x, params=HOST).layers

    assert list(layers[layers.family == "host unknown"].dram_write_bytes) == [16 * 64 * 4] * 3


def test_a_missing_operator_that_writes_in_place_is_not_overlooked():
    def function(x):
        y = x + 1
        y[0].lgamma_()
        return y

    with pytest.raises(archsim.InputError, match="lgamma"):
        archsim.run("edge", Formula(function), inputs=torch.ones(2, 4))


def test_a_size_that_depends_on_the_data_cannot_be_charged():
    with pytest.raises(archsim.InputError, match=r"aten.lgamma \(1 node\), aten.nonzero that .* depends on the data"):
        archsim.run("edge", Formula(lambda x: x.lgamma().nonzero() + 1), inputs=torch.ones(4), params=HOST)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    torch.manual_seed(0)
    net, path = randomised(Net()), tmp_path_factory.mktemp("saved") / "net.pt2"
    batch, side = torch.export.Dim("batch", max=4), torch.export.Dim.AUTO
    exported = torch.export.export(net, (torch.randn(2, 3, 8, 8),), dynamic_shapes=[{0: batch, 2: side, 3: side}])
    torch.export.save(exported, path)
    return net, path


def edited(archive, folder, edit):
    """A copy in which `edit` has changed the members, which it gets by their names without the top folder."""
    with zipfile.ZipFile(archive[1]) as old, zipfile.ZipFile(folder / "edited.pt2", "w") as new:
        members = {name.partition("/")[2]: old.read(name) for name in old.namelist()}
        edit(members)
        for name, data in members.items():
            new.writestr(f"net/{name}", data)
    return folder / "edited.pt2"


def change_json(members, name, change):
    change(content := json.loads(members[name]))
    members[name] = json.dumps(content).encode()


def test_dynamic_sizes_are_those_of_the_example_unless_they_are_bound(archive):
    net, path = archive
    image = torch.randn(3, 3, 6, 10)

    result = archsim.run("edge", path, inputs=image, params=BF16 | {"batch": 3, "resolution": 6, "image.3": 10})

    assert max(errors(result, exact(net, image))) < TOLERANCE
    assert archsim.compile("edge", path).inputs["image"][0] == (2, 3, 8, 8)
    with pytest.raises(archsim.InputError, match="exported for 1 to 4"):
        archsim.run("edge", path, params={"batch": 5})
    with pytest.raises(archsim.InputError, match="no such dynamic dimension"):
        archsim.run("edge", path, params={"context": 5})


class Marker:
    """Unpickling it makes a file."""

    def __reduce__(self):
        return Path.touch, (Path("marker").resolve(),)


def test_the_pickles_and_the_code_in_a_file_are_never_run(archive, cli, tmp_path):
    touch = "__import__('pathlib').Path('marker').touch()"

    def edit(members):
        members["data/sample_inputs/model.pt"] = pickle.dumps(Marker())
        change_json(members, "models/model.json", lambda saved: saved.update(guards_code=[touch]))
        members["models/model.json"] = members["models/model.json"].replace(b"positive=True", touch.encode())

    status, *_ = cli("run", "edge", edited(archive, tmp_path, edit), "--verify")

    assert (status, Path("marker").exists()) == (0, False)


def as_pickle(members):
    members["data/weights/weight_0"] = pickle.dumps(Marker())
    name = "data/weights/model_weights_config.json"
    change_json(members, name, lambda listing: listing["config"]["stem.0.weight"].update(use_pickle=True))


def calling(target):
    def edit(members):
        members["models/model.json"] = members["models/model.json"].replace(b"torch.ops.aten.relu.default", target)

    return edit


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (as_pickle, "keeps stem.0.weight as a pickle"),
        (calling(b"torch.load"), "not supported: torch.load"),
        (calling(b"torch.ops.aten.from_file.default"), "not supported: aten.from_file"),
        (calling(b"torch.ops.aten.save.default"), "not supported: aten.save"),
        (calling(b"print"), "not supported: print"),
        (calling(b"torch.ops.aten.mm.default"), "cannot be read"),
        (lambda members: members.pop("models/model.json"), "no exported program"),
        (lambda members: members.update({"models/model.json": b"{}"}), "malformed"),
        (lambda members: members.update({"data/weights/weight_0": b"1234"}), "too few bytes for stem.0.weight"),
    ],
)
def test_a_file_that_asks_for_more_or_is_damaged_is_refused(archive, cli, tmp_path, edit, words):
    status, _, message = cli("run", "edge", edited(archive, tmp_path, edit), "--verify")

    assert (status, words in message, Path("marker").exists()) == (2, True, False), message


def test_a_checkpoint_is_refused_with_the_way_to_export_it(net, cli):
    torch.save(net.state_dict(), "net.pth")
    Path("cut.pt2").write_bytes(Path("net.pth").read_bytes()[:100])

    assert "torch.export.save" in cli("run", "edge", "net.pth")[2]
    assert "not a whole .pt2" in cli("run", "edge", "cut.pt2")[2]


def test_without_pytorch_everything_else_runs_and_a_file_asks_for_the_extra(archive):
    script = f"""
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
import archsim, archsim.cli
archsim.run("edge", "gemm", params=dict(m=8, k=8, n=8))
archsim.run("edge", {str(archive[1])!r})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert done.stderr.endswith("Install the extra torch, as in: pip install '.[torch]'\n")
