"""conv3d with its halos in a buffer, and with an upsampling folded into it."""

import pytest
import torch
import torch.nn.functional as F

from shardwright.errors import ShardwrightError
from shardwright.testing import measure, mock_mesh
from support import generated_class, module_plan, relative_error, verified

CONV = {"kind": "conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1}
ROWS = {"shape": [1, 4], "parallel": {"height": 1}}
COLUMNS = {"shape": [1, 4], "parallel": {"width": 1}}
PATCHES = {"shape": [2, 4], "parallel": {"height": 0, "width": 1}}


def decisions(module, mesh):
    (case,) = module_plan(module, mesh).cases
    return {its.name: its.value for _, layer in case.walk() for its in layer.decisions}


def upsampler(shape, forward="return conv(upsample(x))", **conv):
    return {"kind": "graph", "input": shape, "layers": {"conv": {**CONV, "op": "auto", **conv}}, "forward": forward}


BUFFERED = {
    "rows": ({"input": [1, 8, 6, 32]}, ROWS),
    "uneven rows of two images": ({"input": [2, 9, 6, 32], "activation": "silu"}, ROWS),
    "one row on a chip": ({"input": [1, 3, 6, 32]}, {**ROWS, "sync": "buffer"}),
    "uneven columns": ({"input": [1, 5, 13, 32]}, COLUMNS),
    "uneven patches, with a wide kernel": (
        {"input": [2, 7, 13, 64], "kernel_size": [3, 5], "padding": [1, 2]},
        PATCHES,
    ),
    "patches, with halos of columns only": (
        {"input": [1, 7, 13, 32], "kernel_size": [1, 3], "padding": [0, 1]},
        PATCHES,
    ),
    "both axes on the height": ({"input": [1, 21, 4, 32]}, {"shape": [2, 4], "parallel": {"height": [0, 1]}}),
    "rows and input channels": (
        {"input": [1, 7, 4, 64], "split": "in"},
        {"shape": [2, 2], "parallel": {"height": 0, "tensor": 1}},
    ),
    "transposed": ({"kind": "conv_transpose2d", "input": [1, 7, 4, 32], "kernel_size": 4, "stride": 2}, ROWS),
}


@pytest.mark.parametrize(("fields", "mesh"), BUFFERED.values(), ids=BUFFERED)
def test_halos_from_a_buffer_are_exact(fields, mesh):
    module = {**CONV, "halo": "buffer", **fields}
    assert decisions(module, mesh)["op"] == "conv3d"
    (result,), _ = verified(module, mesh, rounding=False)
    assert result.error < 1e-4


def test_a_buffer_is_planned_where_it_saves_time_and_a_pin_turns_it_off():
    large = {**CONV, "input": [1, 1024, 1024, 128], "out_channels": 128, "op": "auto"}
    assert decisions(large, ROWS)["halo"] == "buffer"
    assert "halo" not in decisions({**large, "input": [1, 8, 32, 128]}, ROWS)
    (planned,), (copying,) = (module_plan({**large, **pin}, ROWS).cases for pin in ({}, {"halo": "copy"}))
    assert planned.seconds < copying.seconds
    assert planned.received_bytes == copying.received_bytes


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"padding_mode": "replicate"}, "pads with zeros only"),
        ({"padding": 0}, "keeps the size of a split dim"),
        ({"act_block_h": 32}, "the other pins rule out"),
        ({"out_channels": 3}, "`halo: buffer` runs as conv3d.*multiples of 32.*Leave it out"),
        ({"weight_dtype": "bfloat8_b", "op": "auto"}, "`halo: buffer` runs as conv3d.*bfloat16.*Leave it out"),
    ],
)
def test_a_buffer_that_cannot_serve_is_refused(fields, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan({**CONV, "input": [1, 8, 6, 32], "halo": "buffer", **fields}, ROWS)


FOLDED = {
    "one chip": ([2, 3, 5, 32], {"shape": [1, 1]}, {"bias": False}),
    "uneven rows, from a copy": ([1, 7, 5, 64], ROWS, {"halo": "copy", "activation": "silu"}),
    "uneven patches, from a buffer": ([1, 7, 13, 32], PATCHES, {"halo": "buffer"}),
    "by its pin alone": ([1, 7, 5, 32], ROWS, {"op": None}),
    "several blocks of input channels": ([1, 4, 4, 320], ROWS, {}),
    "output channels": (
        [1, 3, 5, 32],
        {"shape": [1, 2], "parallel": {"tensor": 1}},
        {"out_channels": 64, "split": "out"},
    ),
    "input channels": ([1, 3, 5, 64], {"shape": [1, 2], "parallel": {"tensor": 1}}, {"split": "in"}),
}


@pytest.mark.parametrize(("shape", "mesh", "conv"), FOLDED.values(), ids=FOLDED)
def test_a_folded_upsampling_is_exact(shape, mesh, conv):
    module = upsampler(shape, upsample="folded", **conv)
    (result,), steps = verified(module, mesh, rounding=False)
    assert result.error < 1e-4
    assert "interleave" in steps and "upsample" not in steps


@pytest.mark.parametrize("fields", [{"out_channels": 40}, {"dtype": "float32"}])
def test_a_folding_that_cannot_run_is_refused_at_its_pin(fields):
    with pytest.raises(ShardwrightError, match=r"`upsample: folded` runs as conv3d.*Leave it out"):
        module_plan(upsampler([1, 7, 5, 32], upsample="folded", **fields), ROWS)
    assert decisions(upsampler([1, 7, 5, 32], **fields), ROWS)["upsample"] == "first"


def test_folded_weights_follow_an_update():
    x, module = torch.randn(1, 32, 3, 5), upsampler([1, 3, 5, 32], upsample="folded")
    with mock_mesh("t3k", (1, 1)) as device:
        layer = generated_class(module).from_state_dict(
            torch.nn.ModuleDict({"conv": torch.nn.Conv2d(32, 32, 3)}).state_dict(), device
        )
        layer.warm_up()
        conv = torch.nn.Conv2d(32, 32, 3, padding=1)
        layer.update_weights({f"conv.{name}": tensor for name, tensor in conv.state_dict().items()})
        with measure(device, graph=False) as counts:
            y = layer(layer.shard_input(x.permute(0, 2, 3, 1)))
        y = layer.gather_output(y)
    assert "upsample" not in counts.calls
    assert relative_error(y, conv(F.interpolate(x, scale_factor=2)).permute(0, 2, 3, 1)) < 0.01


def test_an_upsampling_is_folded_where_it_saves_time():
    large = upsampler([1, 256, 256, 512], out_channels=512)
    assert decisions(large, ROWS)["upsample"] == "folded"
    assert "upsample" not in decisions({**large, "fuse": False}, ROWS)
    layers = {"up": {"kind": "upsample"}, "conv": {**CONV, "op": "auto", "out_channels": 3}}
    narrow = {"kind": "sequential", "input": [1, 7, 5, 8], "layers": layers}
    assert decisions(narrow, ROWS)["upsample"] == "first"
    verified(narrow, ROWS)


@pytest.mark.parametrize(
    "module",
    [
        upsampler([1, 4, 4, 32], "return conv(upsample(x, 3))"),
        upsampler([1, 4, 4, 32], "return conv(upsample(x, mode=bilinear))"),
        upsampler([1, 4, 4, 32], padding_mode="replicate"),
        upsampler([1, 4, 4, 32], stride=2),
    ],
)
def test_other_upsamplings_and_convs_are_not_fused(module):
    assert "upsample" not in decisions(module, ROWS)


def test_a_sum_tilizes_a_streamed_result_into_l1():
    block = upsampler([1, 128, 128, 64], "return x + conv(silu(x)), mean(x, features)", out_channels=64, op="conv3d")
    block["input_layout"] = "tile"
    assert decisions(block, ROWS)["add"] == "tilize into L1"
    assert "add" not in decisions({**block, "fuse": False}, ROWS)
    verified(block, ROWS)
