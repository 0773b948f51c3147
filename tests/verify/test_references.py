"""The references, against code that nobody here wrote, or against values worked out on paper."""

import pytest
import torch
from torch import nn

from shardwright.verify.reference import evaluate
from shardwright.verify.reference.scope import Scope
from support import manifest_of, relative_error


def reference(module, x, **chips):
    """Its result, and the weights that it made up."""
    spec = manifest_of({**module, "input": list(x.shape)}).modules["mesh"]["Layer"]
    scope = Scope({}, torch.Generator().manual_seed(0), chips=chips)
    return evaluate(spec, x, scope)["x"], scope.state


def assert_agrees(module, torch_module, shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(1))
    result, state = reference(module, x)
    torch_module.load_state_dict(state)
    with torch.no_grad():
        expected = torch_module(x.movedim(-1, 1)).movedim(1, -1) if x.ndim == 4 else torch_module(x)
    assert relative_error(result, expected) < 1e-5


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "fields",
    [
        {"kernel_size": (3, 5), "stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2, "bias": False},
        {"kernel_size": (2, 4), "padding": "same"},
        {"kernel_size": 3, "padding": 2, "padding_mode": "replicate"},
        {"kernel_size": 3, "padding": "valid"},
    ],
)
def test_conv2d(fields):
    assert_agrees({"kind": "conv2d", "out_channels": 6, **fields}, nn.Conv2d(4, 6, **fields), (2, 9, 11, 4))


@pytest.mark.parametrize(
    ("module", "torch_module", "shape"),
    [
        ({"kind": "rms_norm", "eps": 0.5}, nn.RMSNorm(8, 0.5), (2, 3, 8)),
        ({"kind": "layer_norm", "eps": 0.5}, nn.LayerNorm(8, 0.5), (2, 3, 8)),
        ({"kind": "layer_norm", "affine": False}, nn.LayerNorm(8, elementwise_affine=False), (2, 3, 8)),
        ({"kind": "group_norm", "groups": 2, "eps": 0.5}, nn.GroupNorm(2, 8, 0.5), (2, 3, 5, 8)),
        ({"kind": "upsample", "scale_factor": [2, 3]}, nn.Upsample(scale_factor=(2, 3)), (1, 3, 5, 8)),
        ({"kind": "activation", "function": "gelu_tanh"}, nn.GELU("tanh"), (1, 3, 8)),
    ],
)
def test_other_single_layers(module, torch_module, shape):
    assert_agrees(module, torch_module, shape)


def test_unit_offset_adds_one_to_gamma():
    result, state = reference({"kind": "rms_norm", "eps": 1e-12, "unit_offset": True}, torch.full((1, 1, 8), 3.0))
    torch.testing.assert_close(result.flatten(), 1 + state["weight"])


@pytest.mark.parametrize("has_attention", [True, False])
def test_vae_decoder_is_diffusers(has_attention):
    from diffusers import AutoencoderKL

    fields = {"block_out_channels": (8, 16, 16), "layers_per_block": 2, "norm_num_groups": 4}
    fields["mid_block_add_attention"] = has_attention
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    vae, x = AutoencoderKL(**fields, **blocks), torch.randn(2, 5, 6, 4)
    result, state = reference({"kind": "vae_decoder", "post_quant_conv": True, **fields}, x)
    vae.post_quant_conv.load_state_dict({key: state.pop(f"post_quant_conv.{key}") for key in ("weight", "bias")})
    vae.decoder.load_state_dict(state)
    assert relative_error(result, vae.decode(x.movedim(-1, 1)).sample.movedim(1, -1)) < 1e-4


@pytest.mark.parametrize(
    ("module", "chips", "expected"),
    [
        ({"kind": "halo", "left": 1, "right": 2}, 1, [0, 1, 2, 3, 4, 5, 0, 0]),
        ({"kind": "halo", "left": 1, "right": 1}, 2, [0, 1, 2, 3, 4, 3, 4, 5, 0, 0]),
        ({"kind": "halo", "left": 4, "mode": "replicate"}, 2, [1, 1, 1, 1, 1, 2, 3, 4, 1, 2, 3, 4, 5, 5, 5, 5]),
        ({"kind": "reshard", "offset": 2, "length": 4}, 2, [3, 4, 5, 0]),
    ],
)
def test_movement(module, chips, expected):
    result, _ = reference({**module, "dim": "height"}, torch.arange(1.0, 6).reshape(1, 5, 1, 1), height=chips)
    assert result.flatten().tolist() == expected


def test_sequential_has_skips_copies_and_the_checkpoints_names():
    conv = {"kind": "conv2d", "out_channels": 1, "kernel_size": 1, "bias": False}
    module = {
        "kind": "sequential",
        "layers": {"a": {**conv, "keys": {"weight": "kernel"}}, "b": conv, "c": conv},
        "residual": [["a", "b"], ["b", "b"]],
        "repeat": 2,
        "keys": {"b": "middle", "1.c": "last"},
    }
    result, state = reference(module, torch.ones(1, 1, 1, 1))
    assert list(state) == [
        "0.a.kernel",
        "0.middle.weight",
        "0.c.weight",
        "1.a.kernel",
        "1.middle.weight",
        "last.weight",
    ]
    a, b, c, d, e, f = (tensor.item() for tensor in state.values())
    assert result.item() == pytest.approx((a * b + a + 1) * c * (d * e + d + 1) * f, rel=1e-5)
