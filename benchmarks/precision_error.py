"""The error of each `precision` for each kind of op, on two simulated Wormholes.

Weights are those of SmolLM2, GPT-2 and ResNet-18. The language models' inputs are what their layers get from a text,
and the conv's is noise. It needs the simulator (see docs/kernels.md), and downloads the three checkpoints.

python benchmarks/precision_error.py [--only attention]
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

from shardwright.testing import simulated_mesh

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import AttentionInterface, AutoModel, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from support import import_plan, plan_of, relative_error

PRECISIONS = ("accurate", "balanced", "fast")
MESH = {"system": "n300", "shape": [1, 2], "parallel": {"tensor": 1}}
SMOLLM2, GPT2, RESNET18 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "timm/resnet18.a1_in1k"
TOKENS, FEW_TOKENS, HEADS, LAYER = 512, 64, 2, 4
LONG_KEYS, HEAD_DIM = 4608, 128  # as in FLUX.1


class Trial(NamedTuple):
    """`expected` is torch's in float32, from the same bfloat16 inputs, so that their own rounding does not count."""

    name: str
    module: dict[str, Any]
    state: dict[str, torch.Tensor]
    inputs: dict[str, torch.Tensor]
    expected: torch.Tensor


def rounded(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.bfloat16().float()


def run_on_text(name: str) -> tuple[torch.nn.Module, dict[torch.nn.Module, torch.Tensor], list[torch.Tensor]]:
    """The model, the input of each of its layers, and the queries, keys and values of one attention."""
    inputs, heads = {}, []

    def attention(module, q, k, v, *rest, **options):
        if module.layer_idx == LAYER:
            heads.extend(rounded(its.repeat_interleave(q.shape[1] // its.shape[1], 1)) for its in (q, k, v))
        return sdpa_attention_forward(module, q, k, v, *rest, **options)

    def remember(layer, given):
        if given:
            inputs[layer] = rounded(given[0][:, :FEW_TOKENS])

    AttentionInterface.register("recorded", attention)
    model = AutoModel.from_pretrained(name, dtype=torch.float32, attn_implementation="recorded")
    for layer in model.modules():
        layer.register_forward_pre_hook(remember)
    model(AutoTokenizer.from_pretrained(name)(topics["specialnames"], return_tensors="pt").input_ids[:, :TOKENS])
    return model, inputs, heads


def of_layer(name: str, layer: torch.nn.Module, x: torch.Tensor, **fields: Any) -> Trial:
    return Trial(name, {"input": list(x.shape), **fields}, layer.state_dict(), {"x": x}, layer(x))


def of_heads(name: str, heads: list[torch.Tensor], *, causal: bool = False, gain: float | None = None) -> Trial:
    """With `gain`, queries and keys are normed first, and their scores have its square as their deviation."""
    q, k, v = (rounded(its[:, :HEADS]) for its in heads)
    inputs = {name: its.transpose(1, 2).flatten(2) for name, its in zip("xkv", (q, k, v), strict=True)}
    attention = {"kind": "attention", "heads": HEADS, "projections": False, "causal": causal, "qk_norm": bool(gain)}
    module = {
        "kind": "graph",
        "inputs": {name: list(its.shape) for name, its in inputs.items()},
        "layers": {"attention": attention},
        "forward": "y = attention(x, k, v)\nreturn y",
    }
    state = {}
    if gain:
        state = {f"attention.{its}_norm.weight": torch.full(q.shape[-1:], float(gain)) for its in "qk"}
        q, k = (gain * F.rms_norm(its, its.shape[-1:], eps=1e-6) for its in (q, k))
    expected = F.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return Trial(name, module, state, inputs, expected.transpose(1, 2).flatten(2))


def trials() -> Iterator[Trial]:
    model, inputs, heads = run_on_text(SMOLLM2)
    block = model.layers[LAYER]
    up, norm = block.mlp.up_proj, block.post_attention_layernorm
    linear = {"kind": "linear", "out_features": up.out_features, "bias": False, "split": "out"}
    yield of_layer("matmul: SmolLM2's `up_proj`", up, inputs[up], **linear)
    as_balanced = {"weight_dtype": "bfloat16", "compute": {"fidelity": "hifi2"}, "input_placement": "sharded"}
    yield of_layer("gather: the same at HiFi2 with bfloat16 weights", up, inputs[up], **linear, **as_balanced)
    mlp = {"kind": "mlp", "hidden_features": up.out_features, "gated": True, "bias": False}
    yield of_layer("MLP: SmolLM2's", block.mlp, inputs[block.mlp], **mlp, input_placement="sharded")
    yield of_layer("norm: SmolLM2's RMS norm", norm, inputs[norm], kind="rms_norm", eps=norm.variance_epsilon)

    weight = load_file(hf_hub_download(RESNET18, "model.safetensors"))["layer2.0.conv2.weight"]
    x = rounded(torch.randn(1, 8, 32, weight.shape[1]).relu())
    conv = {"kind": "conv2d", "out_channels": len(weight), "kernel_size": 3, "padding": 1, "bias": False}
    expected = F.conv2d(x.permute(0, 3, 1, 2), weight, padding=1).permute(0, 2, 3, 1)
    yield Trial("conv: a 3x3 of ResNet-18", {"input": list(x.shape), **conv}, {"weight": weight}, {"x": x}, expected)

    yield of_heads(f"attention: SmolLM2's, {TOKENS} tokens", heads, causal=True)
    yield of_heads(f"attention: GPT-2's, {TOKENS} tokens", run_on_text(GPT2)[2], causal=True)
    q, k, v = (torch.randn(1, HEADS, tokens, HEAD_DIM) for tokens in (FEW_TOKENS, LONG_KEYS, LONG_KEYS))
    on_noise = f"{LONG_KEYS:,} keys of noise, scores of deviation"
    for deviation in (1, 4, 16):
        yield of_heads(f"attention: {on_noise} {deviation}", [q * deviation, k, v])
    for gain in (1, 2, 4):
        yield of_heads(f"attention with `qk_norm`: {on_noise} {gain**2}", [q, k, v], gain=gain)


def error(trial: Trial, precision: str, device: Any) -> float:
    layer = import_plan(plan_of(trial.module, MESH, precision=precision)).Layer.from_state_dict(trial.state, device)
    y = layer.gather_output(layer(*(layer.shard_input(its, name) for name, its in trial.inputs.items())))
    layer.deallocate_weights()
    return relative_error(y, trial.expected)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="the rows whose names begin so")
    only = parser.parse_args().only
    torch.manual_seed(0)
    chosen = [trial for trial in trials() if trial.name.startswith(only)]
    print(f"| op | {' | '.join(f'`{its}`' for its in PRECISIONS)} |", flush=True)
    with simulated_mesh(MESH["system"], MESH["shape"]) as device:
        for trial in chosen:
            cells = " | ".join(f"{error(trial, precision, device):.2%}" for precision in PRECISIONS)
            print(f"| {trial.name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
