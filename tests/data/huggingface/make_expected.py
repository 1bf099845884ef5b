"""Writes expected.npz: what transformers makes of each tiny model of huggingface_models.py.

Run it from tests/ with torch and transformers installed: python -m data.huggingface.make_expected
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from huggingface_models import CONFIGS, FOLDER, TOKENS, save_model

expected = {}
for name, config in CONFIGS.items():
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        save_model(Path(folder), config)
        tokens = torch.tensor([TOKENS])
        if config["model_type"] == "bert":
            model = transformers.AutoModel.from_pretrained(folder, add_pooling_layer=False)
            expected[f"{name}/hidden_states"] = model(tokens).last_hidden_state.numpy()
            continue
        model, loading = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not any(loading.values()), loading
        output = model(tokens, cache=transformers.DynamicCache())  # which, given no config, keeps every token
        expected[f"{name}/logits"] = output.logits[:, -1].numpy()
        for part in ("keys", "values"):
            expected[f"{name}/{part}"] = np.stack([getattr(layer, part)[0] for layer in output.past_key_values.layers])
np.savez_compressed(FOLDER / "expected.npz", **expected)
