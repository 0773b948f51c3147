"""Random layers on random meshes, what they send, and what is refused."""

import pytest

import image_layer_sweep
from shardwright.errors import ShardwrightError
from support import module_plan

PATCHES = {"shape": [2, 4], "parallel": {"height": 0, "width": 1}}
IMAGE = {"input": [1, 8, 8, 4]}
TRANSPOSED = {"kind": "conv_transpose2d", "out_channels": 32, "kernel_size": 4, "stride": 2, "padding": 1}


@pytest.mark.parametrize(("layers", "seed"), [*(("images", n) for n in range(9)), *(("conv1d", n) for n in range(8))])
def test_the_start_of_the_sweep(layers, seed):
    failures, _ = image_layer_sweep.check(*image_layer_sweep.drawn(layers, seed, "t3k"))
    assert failures == []


@pytest.mark.parametrize(
    "layer",
    [
        TRANSPOSED,
        {"kind": "max_pool2d", "kernel_size": 3, "stride": 2, "padding": 1},
        {"kind": "adaptive_avg_pool2d", "output_size": 1},
        {"kind": "upsample", "mode": "bilinear", "align_corners": True},
        {"kind": "conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1, "padding_mode": "circular"},
    ],
    ids=lambda layer: layer["kind"],
)
def test_only_borders_are_sent(layer):
    (case,) = module_plan({**layer, "input": [1, 509, 1021, 32]}, PATCHES).cases
    assert 0 < case.received_bytes < case.inputs[0].spec.bytes / 8


@pytest.mark.parametrize("pool", [{"kind": "max_pool2d", "padding": 1}, {"kind": "avg_pool2d"}], ids=["max", "mean"])
def test_a_pool_takes_block_floats(pool):
    layer = {**pool, "input": [1, 15, 10, 40], "kernel_size": [5, 3], "dtype": "bfloat8_b"}
    mesh = {"system": "t3k", "shape": [1, 2], "parallel": {"height": 1}}
    assert image_layer_sweep.check(layer, mesh)[0] == []


@pytest.mark.parametrize(
    ("fields", "mesh"),
    [
        ({"kernel_size": 32, "stride": 8}, {"shape": [1, 1]}),
        ({"kernel_size": 25, "stride": 6, "padding": [19, 0]}, {"shape": [1, 2], "parallel": {"sequence": 1}}),
        ({"kernel_size": 7, "stride": 9, "padding": 3, "dtype": "float32"}, {"shape": [1, 1]}),
    ],
)
def test_a_long_strided_kernel_is_unfolded_by_strides(fields, mesh):
    layer = {"kind": "conv1d", "input": [2, 203, 3], "out_channels": 34, "op": "matmul", **fields}
    assert image_layer_sweep.check(layer, {"system": "t3k", **mesh})[0] == []
    assert module_plan(layer, mesh).cases[0].programs < 20


def graph(forward):
    return {"kind": "graph", "inputs": {"x": IMAGE["input"]}, "forward": forward}


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"kind": "adaptive_avg_pool2d", "output_size": 3}, "3 does not divide the input's 8 rows"),
        ({"kind": "max_pool2d", "kernel_size": 2, "padding": 2}, "could lie wholly in this padding"),
        ({"kind": "max_pool2d", "kernel_size": 9}, "spans 9 rows, and the padded input has 8"),
        ({"kind": "avg_pool2d", "kernel_size": 2, "input": [1, 8, 4]}, r"takes \[N, H, W, C\]"),
        ({"kind": "avg_pool2d", "kernel_size": 300, "stride": 1, "input": [1, 400, 400, 4]}, "stride of its own size"),
        ({**TRANSPOSED, "output_padding": 2}, "Use at most 1"),
        ({**TRANSPOSED, "padding": 9}, "crops 18 from a result of 18"),
        ({**TRANSPOSED, "groups": 8}, "8 groups do not divide 4 input"),
        ({**TRANSPOSED, "kind": "conv1d"}, r"takes \[B, S, D\]"),
        ({**TRANSPOSED, "kind": "conv1d", "input": [1, 8, 4], "shared_kernel": True}, "for a depthwise conv"),
        ({**TRANSPOSED, "kind": "conv2d", "padding": 8, "padding_mode": "reflect"}, "length of 8 by 7 at most"),
        ({"kind": "upsample", "align_corners": True}, "is for `mode: bilinear`"),
        (graph("return pad(x, width, 9, 0, circular)"), "length of 8 by 8 at most"),
        (graph("return pad(x, width, 1, mode=mirror)"), "no mode `mirror`. Use one of zeros"),
        (graph("return upsample(x, 2, bicubic)"), "no mode `bicubic`"),
    ],
)
def test_refusals(layer, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan(layer if layer["kind"] == "graph" else {**IMAGE, **layer})
