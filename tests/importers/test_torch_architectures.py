"""Whole models against PyTorch's own answers."""

import numpy as np
import pytest
import torch
import transformers as hf

import archsim
from archsim.api.models import load_model
from archsim.workloads.expanding import expanded
from archsim.workloads.interpreter import evaluate
from reference import slow
from torch_models import ARCHITECTURES, TOLERANCE, answers, errors, randomised, tiny, tokens

BF16 = {"precision": "bf16"}
QUICK = ("resnet", "unet", "mixtral")
TEXT = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
EXPERTS = {"num_experts_per_tok": 2, "num_key_value_heads": 4, "head_dim": 8}
OTHERS = {
    "bloom": {},
    "cohere": {},
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8},
    "deepseek_v3": EXPERTS
    | {"n_routed_experts": 4, "moe_intermediate_size": 16, "first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
    | {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8},
    "fnet": {},
    "gpt_neox": {},
    "gpt_oss": EXPERTS | {"num_local_experts": 4, "sliding_window": 4},
    "mamba": {"state_size": 4},
    "modernbert": {},
}


def check(result, expected):
    figures = result.to_dict()
    print(f"{figures['workload']}: largest error {max(errors(result, expected)):.2%}, host {figures['host_ops']}")
    assert result.status == "ok"
    assert max(errors(result, expected)) < TOLERANCE
    assert figures["device_seconds"] >= 0.95 * figures["seconds"]


@pytest.mark.parametrize("name", [pytest.param(each, marks=() if each in QUICK else slow) for each in ARCHITECTURES])
def test_an_architecture_agrees_with_pytorch_as_a_module_and_as_a_file(name, tmp_path):
    module, inputs = tiny(name)
    torch.export.save(torch.export.export(module, (), inputs), tmp_path / "model.pt2")

    from_module = archsim.run("edge", module, inputs=inputs, params=BF16)
    from_file = archsim.run("edge", tmp_path / "model.pt2", inputs=inputs, params=BF16)

    check(from_module, answers(module, inputs))
    check(from_file, answers(module, inputs))
    assert from_module.to_dict()["parameters"] == sum(each.numel() for each in module.parameters())
    assert from_file.to_dict()["parameters"] == from_module.to_dict()["parameters"]


@slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_file_of_core_aten_agrees_with_pytorch(name, tmp_path):
    module, inputs = tiny(name)
    torch.export.save(torch.export.export(module, (), inputs).run_decompositions(), tmp_path / "model.pt2")

    graph = load_model(tmp_path / "model.pt2", {}).graph
    arrays = {key: each.numpy().astype(graph.tensors[key].dtype.numpy) for key, each in inputs.items()}

    # In float32, since a router that runs in BF16 may pick another expert where two are close.
    for ours, exact in zip(evaluate(expanded(graph), arrays).values(), answers(module, inputs), strict=True):
        np.testing.assert_allclose(ours, exact, atol=1e-4)
    assert archsim.run("edge", tmp_path / "model.pt2", params=BF16).to_dict()["host_ops"] == []
    assert name != "llama" or [node.op for node in graph.nodes].count("attention") == 2


@slow
@pytest.mark.parametrize("kind", OTHERS)
def test_other_architectures_of_transformers_agree_too(kind):
    torch.manual_seed(0)
    module = randomised(hf.AutoModel.from_config(hf.AutoConfig.for_model(kind, **TEXT, **OTHERS[kind])))
    inputs = tokens()

    result = archsim.run("edge", module, inputs=inputs, params=BF16)

    with torch.no_grad():
        exact = module(**inputs).last_hidden_state.numpy()
    assert np.linalg.norm(result.outputs["last_hidden_state"] - exact) < TOLERANCE * np.linalg.norm(exact)
    assert result.to_dict()["host_ops"] == []
