"""Writes expected_vit.npz: what transformers makes of each tiny ViT and preprocessor of huggingface_models.py.

Run it from tests/ with torch and transformers installed: python -m data.huggingface.make_expected_vit
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from huggingface_models import FOLDER, PREPROCESSORS, VITS, photo, save_model, vit_images

expected = {}
for name, config in VITS.items():
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        save_model(Path(folder), config)
        (architecture,) = config["architectures"]
        options = {"add_pooling_layer": False} if architecture == "ViTModel" else {}
        model, loading = getattr(transformers, architecture).from_pretrained(
            folder, output_loading_info=True, **options
        )
        assert not any(loading.values()), loading
        expected[name] = model(torch.from_numpy(vit_images(config)).permute(0, 3, 1, 2))[0].numpy()
for name, settings in PREPROCESSORS.items():
    pixels = transformers.ViTImageProcessorPil(**settings)(photo(), return_tensors="np")["pixel_values"]
    expected[name] = pixels.transpose(0, 2, 3, 1)
np.savez_compressed(FOLDER / "expected_vit.npz", **expected)
