"""Sixteen common architectures as PyTorch modules, tiny and seeded, each with example inputs."""

from pathlib import Path

import numpy as np
import torch
import transformers as hf
from torch import nn

from archsim.api.models import load_model
from archsim.api.modules import given
from archsim.workloads.expanding import expanded
from archsim.workloads.interpreter import evaluate

TOLERANCE = 0.02
"""The relative L2 error that an output in BF16 may have against PyTorch's float32."""
_TEXT = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
_DECODER = _TEXT | {"num_key_value_heads": 2, "use_cache": False}
_PAIR = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
_PAIR |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.SiLU())
        self.bottom = nn.Sequential(
            nn.Conv2d(16, 16, 3, stride=2, padding=1), nn.ReLU(), nn.Upsample(scale_factor=2, mode="bilinear")
        )
        self.up = nn.ConvTranspose2d(32, 8, 2, stride=2)
        self.head = nn.Sequential(nn.Conv2d(16, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 2, 1))

    def forward(self, image):
        fine = self.down(image)
        coarse = self.middle(fine)
        raised = self.up(torch.cat([coarse, self.bottom(coarse)], 1))
        return self.head(torch.cat([fine, raised], 1))


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(96, 16)
        self.lstm = nn.LSTM(16, 16, num_layers=2, batch_first=True)
        self.head = nn.Linear(16, 10)

    def forward(self, input_ids):
        states, _ = self.lstm(self.embedding(input_ids))
        return self.head(states[:, -1])


def pixels(size=32):
    return {"pixel_values": torch.randn(1, 3, size, size)}


def tokens(name="input_ids", count=8):
    return {name: torch.randint(3, 96, (1, count))}


def _resnet_config(**more):
    return hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=10, **more)


def _efficientnet():
    stages = {"kernel_sizes": [3, 5], "in_channels": [32, 16], "out_channels": [16, 24], "strides": [1, 2]}
    stages |= {"num_block_repeats": [1, 2], "expand_ratios": [1, 6], "depthwise_padding": []}
    config = hf.EfficientNetConfig(
        **stages, width_coefficient=0.25, depth_coefficient=1.0, hidden_dim=320, num_labels=10
    )
    return hf.EfficientNetForImageClassification(config), pixels()


def _swin():
    config = hf.SwinConfig(image_size=32, embed_dim=16, depths=[2, 1], num_heads=[2, 4], window_size=4, num_labels=10)
    return hf.SwinForImageClassification(config), pixels()


def _detr():
    config = hf.DetrConfig(
        **_PAIR, backbone_config=_resnet_config(out_features=["stage2"]), num_queries=6, num_labels=5
    )
    return hf.DetrForObjectDetection(config), pixels()


def _t5():
    config = hf.T5Config(vocab_size=96, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, use_cache=False)
    return hf.T5ForConditionalGeneration(config), tokens() | tokens("decoder_input_ids", 4)


def _whisper():
    sizes = {"vocab_size": 96, "num_mel_bins": 8, "max_source_positions": 12, "max_target_positions": 8}
    special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    model = hf.WhisperForConditionalGeneration(hf.WhisperConfig(**_PAIR, **sizes, **special, use_cache=False))
    return model, {"input_features": torch.randn(1, 8, 24)} | tokens("decoder_input_ids", 4)


def _gpt2():
    sizes = {"vocab_size": 96, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 4}
    return hf.GPT2LMHeadModel(hf.GPT2Config(**sizes, bos_token_id=1, eos_token_id=2, use_cache=False)), tokens()


def _bert():
    padding = {"attention_mask": torch.tensor([[1, 1, 1, 1, 1, 1, 0, 0]])}
    return hf.BertModel(hf.BertConfig(**_TEXT, max_position_embeddings=16)), tokens() | padding


ARCHITECTURES = {
    "resnet": lambda: (hf.ResNetForImageClassification(_resnet_config()), pixels()),
    "mobilenetv2": lambda: (
        hf.MobileNetV2ForImageClassification(hf.MobileNetV2Config(depth_multiplier=0.1, num_labels=10)),
        pixels(),
    ),
    "efficientnet": _efficientnet,
    "convnext": lambda: (
        hf.ConvNextForImageClassification(
            hf.ConvNextConfig(num_stages=2, hidden_sizes=[16, 32], depths=[1, 1], num_labels=10)
        ),
        pixels(),
    ),
    "vit": lambda: (
        hf.ViTForImageClassification(hf.ViTConfig(**_TEXT, image_size=32, patch_size=8, num_labels=10)),
        pixels(),
    ),
    "swin": _swin,
    "detr": _detr,
    "unet": lambda: (UNet(), {"image": torch.randn(1, 3, 16, 16)}),
    "bert": _bert,
    "t5": _t5,
    "whisper": _whisper,
    "gpt2": _gpt2,
    "llama": lambda: (hf.LlamaForCausalLM(hf.LlamaConfig(**_DECODER)), tokens()),
    "qwen3": lambda: (hf.Qwen3ForCausalLM(hf.Qwen3Config(**_DECODER, head_dim=16)), tokens()),
    "mixtral": lambda: (hf.MixtralForCausalLM(hf.MixtralConfig(**_DECODER, num_local_experts=4)), tokens()),
    "lstm": lambda: (Lstm(), tokens(count=5)),
}


def randomised(module):
    """Every weight matters. The libraries start with gains of 1, biases of 0, and weights that let signals die out."""
    with torch.no_grad():
        for name, tensor in module.named_parameters():
            if tensor.ndim > 1:
                terms = tensor.shape[-1] if "experts" in name else tensor[0].numel()
                tensor.normal_(0, terms**-0.5)
            else:
                tensor.normal_(0 if "bias" in name else 1, 0.1)
        for name, tensor in module.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                tensor.add_(0.2 * torch.rand_like(tensor))
    return module.eval()


def tiny(name):
    """The module, and its inputs by name."""
    torch.manual_seed(0)
    module, inputs = ARCHITECTURES[name]()
    return randomised(module), inputs


def answers(module, inputs):
    """PyTorch's own outputs, in order, as arrays."""
    with torch.no_grad():
        return [each.numpy() for each in torch.utils._pytree.tree_leaves(module(**inputs))]


def errors(result, expected):
    """The relative L2 error of each of a run's outputs."""
    pairs = zip(result.outputs.values(), expected, strict=True)
    return [np.linalg.norm(ours - exact) / np.linalg.norm(exact) for ours, exact in pairs]


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *operands):
        return self.function(*operands)


def imported(module, *operands):
    """The Graph of a module or a function, and its outputs by the float32 reference."""
    name, arrays, program = given(module if isinstance(module, nn.Module) else Formula(module), operands)
    graph = load_model(Path(name), {}, module=program).graph
    held = {key: arrays[key].astype(graph.tensors[key].dtype.numpy) for key in graph.inputs}
    return graph, evaluate(expanded(graph), held)
