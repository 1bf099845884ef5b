"""ViTs and their image preprocessors, against transformers 5.27."""

import json

import numpy as np
import pytest
from PIL import Image

import archsim
from archsim.api.models import load_model
from archsim.api.quantising import samples
from archsim.workloads.interpreter import evaluate
from huggingface_models import FOLDER, PREPROCESSORS, VIT, VITS, photo, save_model, vit_images

EXPECTED = dict(np.load(FOLDER / "expected_vit.npz"))


def written(folder, config, preprocessor=None):
    (folder / "config.json").write_text(json.dumps(config))
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return folder


def prepared(folder, params):
    Image.fromarray(photo()).save(folder / "photo.png")
    return next(samples(load_model(folder, params), folder / "photo.png"))["input"]


@pytest.mark.parametrize("name", VITS)
def test_values_equal_those_of_transformers(name, tmp_path):
    save_model(tmp_path, VITS[name])
    graph = load_model(tmp_path, {"batch": 2}).graph

    (result,) = evaluate(graph, {"input": vit_images(VITS[name])}).values()

    np.testing.assert_allclose(result, EXPECTED[name], atol=5e-5)
    assert not [note for note in graph.notes if "unused" in note]


@pytest.mark.parametrize("name", PREPROCESSORS)
def test_a_photo_is_prepared_as_transformers_does(name, tmp_path):
    values = prepared(written(tmp_path, VIT, PREPROCESSORS[name]), {})

    np.testing.assert_allclose(values, EXPECTED[name], rtol=1e-5, atol=1e-5)


def test_a_preset_outranks_the_preprocessors_mean_and_std(tmp_path):
    folder = written(tmp_path, VIT, PREPROCESSORS["bicubic"])

    np.testing.assert_allclose(prepared(folder, {"preprocess": "raw"}), 255 * EXPECTED["bicubic"], atol=1e-3)


def test_a_lone_config_takes_weights_from_elsewhere_and_runs(tmp_path):
    (trained := tmp_path / "trained").mkdir()
    save_model(trained, VITS["vit"])
    config, images = written(tmp_path, VITS["vit"]) / "config.json", vit_images(VITS["vit"])

    graph = load_model(config, {"weights": str(trained), "batch": 2}).graph

    np.testing.assert_allclose(evaluate(graph, {"input": images})["logits"], EXPECTED["vit"], atol=5e-5)
    assert archsim.run("kea1", trained, inputs=images[:1], verify=True).verified


@pytest.mark.parametrize(
    ("config", "preprocessor", "params", "word"),
    [
        ({"use_mean_pooling": True}, None, {}, "use_mean_pooling"),
        ({"patch_size": [4, 4, 4]}, None, {}, "patch_size"),
        ({"patch_size": 9}, None, {}, "image_size"),
        ({}, {"do_flip_channel_order": True}, {}, "do_flip_channel_order"),
        ({}, {"resample": 1}, {}, "resample"),
        ({}, {"do_center_crop": True}, {}, "crop_size"),
        ({}, None, {"context": 4}, "context"),
    ],
)
def test_what_is_not_built_is_refused_by_name(config, preprocessor, params, word, tmp_path):
    with pytest.raises(archsim.InputError, match=word):
        load_model(written(tmp_path, VIT | config, preprocessor), params)
