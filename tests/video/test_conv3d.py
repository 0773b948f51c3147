"""`conv3d`, `upsample_time` and `depth_to_volume` on the mock."""

import csv
import random
from pathlib import Path

import pytest
import torch
from torch import nn

from conv3d_cases import random_conv3d, random_mesh
from shardwright.errors import ShardwrightError
from shardwright.target.conv.volumes import Blocks, Filter, Pins, choose_blocks, l1_bytes, weight_layout
from shardwright.target.hardware import SYSTEMS, round_up
from shardwright.testing import mock_mesh
from support import generated_class, module_plan, relative_error, verified

CONV = {"kind": "conv3d", "input": [1, 5, 7, 9, 12], "out_channels": 20, "kernel_size": 3, "padding": 1}
ONE = {"shape": [1, 1]}


@pytest.mark.parametrize("seed", range(12))
def test_random_convs(seed):
    rng = random.Random(seed)
    verified(random_conv3d(rng), random_mesh(rng, "t3k", [(1, 1), (1, 3), (2, 2), (2, 4)]))


def test_only_halos_travel():
    conv = {**CONV, "causal": True, "padding_mode": "replicate", "input": [1, 6, 8, 9, 32]}
    (result,), steps = verified(conv, {"shape": [2, 4], "parallel": {"time": 0, "height": 1}})
    assert steps.count("halo") == 2 and "all_gather" not in steps
    assert result.received_bytes == (3 * 2 + 2 * 4) * 9 * 64  # two rows of three frames, then two frames of four rows


def test_a_kernel_too_large_for_a_core_is_summed_in_parts():
    _, steps = verified({**CONV, "input": [1, 3, 4, 4, 8], "kernel_size": 7, "padding": 3}, ONE)
    assert steps.count("conv") == steps.count("add") + 1 > 1


@pytest.mark.parametrize("fields", [{"causal": True}, {}, {"dilation": [2, 1, 1], "padding": [1, 3, 1, 1, 1, 1]}])
def test_one_frame_takes_one_tap_if_it_meets_any(fields):
    conv = {**CONV, "input": [1, 1, 4, 5, 32], **fields}
    verified(conv, ONE)
    rows = max(weight.total_shape[0] for weight in module_plan(conv).cases[0].parameters)
    assert rows == 32 * (27 if "dilation" in fields else 9)


def test_shapes_share_their_weights():
    shapes = [[1, 2, 6, 6, 384], [1, 21, 60, 104, 384]]
    first, second = module_plan({**CONV, "input": shapes, "out_channels": 384}).cases
    assert first.parameters == second.parameters


def test_the_model_of_l1_admits_the_tuned_blocks_and_plans_like_them():
    def sizes(text):
        return tuple(map(int, text.split("x")))

    chip = SYSTEMS["bh_galaxy"].chip
    rows = list(csv.DictReader((Path(__file__).parents[1] / "data/conv3d_blocks.csv").read_text().splitlines()))
    admitted = 0
    for row in rows:
        conv = Filter(int(row["in_channels"]), round_up(int(row["out_channels"]), 32), sizes(row["kernel"]))
        tuned = Blocks(sizes(row["pixel_block"]), int(row["in_block"]), int(row["out_block"]))
        admitted += l1_bytes(conv, tuned) <= chip.arch.l1_bytes
        kernel, block = weight_layout(conv, chip, chip.arch.l1_bytes, Pins())
        ours = choose_blocks(conv, sizes(row["outputs"]), block, chip, chip.arch.l1_bytes, Pins())
        assert kernel == conv.kernel and tuned.in_channels / 2 <= ours.in_channels <= 4 * tuned.in_channels, row
    assert admitted >= 0.9 * len(rows)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input": [1, 7, 9, 12]}, r"takes \[N, T, H, W, C\]"),
        ({"kernel_size": [9, 1, 1]}, "spans 9 frames"),
        ({"padding": [1, 1]}, "not a list of 2"),
        ({"padding": "same", "stride": 2}, "needs a stride of 1"),
        ({"groups": 3}, "3 groups do not divide"),
        ({"conv3d_blocks": {"in_channels": 20}}, "Use 32"),
        ({"conv3d_blocks": {"out_channels": 64}}, "take blocks of 32"),
        ({"conv3d_blocks": {"pixels": [5, 4, 8]}}, "power of two"),
        ({"conv3d_blocks": {"pixels": [16, 32, 32]}}, "Pin smaller ones"),
    ],
)
def test_refusals(fields, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan({**CONV, **fields})


def test_from_torch_loads_a_conv_and_refuses_another():
    layer = generated_class({**CONV, "stride": [2, 1, 1]})
    conv, x = nn.Conv3d(12, 20, 3, (2, 1, 1), 1), torch.randn(1, 12, 5, 7, 9)
    with mock_mesh("t3k", (1, 1)) as device:
        loaded = layer.from_torch(conv, device)
        y = loaded.gather_output(loaded(loaded.shard_input(x.movedim(1, -1))))
        assert relative_error(y, conv(x).movedim(1, -1)) < 0.01
        for name, other in {
            "stride": {"stride": 1},
            "padding": {"padding": 0},
            "mode": {"padding_mode": "replicate"},
        }.items():
            with pytest.raises(Exception, match=f"{name}` .* and the manifest"):
                layer.from_torch(nn.Conv3d(12, 20, 3, **{"stride": (2, 1, 1), "padding": 1, **other}), device)


@pytest.mark.parametrize("frames", [1, 4])
def test_upsample_time(frames):
    layer = {"kind": "upsample_time", "input": [2, frames, 5, 3, 12], "factor": 3}
    (result,), _ = verified(layer, {"shape": [2, 2], "parallel": {"height": 0, "width": 1}})
    assert result.received_bytes == 0


@pytest.mark.parametrize(
    "arguments",
    [
        "time=3, height=2, width=2",
        "height=2, width=3, order=[channels, time, width, height]",
        "time=2, height=2, width=2, repeats=4",
        "time=2, order=[time, height, width, channels]",
    ],
)
def test_depth_to_volume(arguments):
    graph = {"kind": "graph", "inputs": {"x": [2, 3, 5, 3, 24]}, "forward": f"return depth_to_volume(x, {arguments})"}
    (result,), _ = verified(graph, {"shape": [2, 2], "parallel": {"time": 0, "height": 1}})
    assert result.error == 0 and result.received_bytes == 0


@pytest.mark.parametrize(
    ("arguments", "message"), [("time=5", "do not make blocks of 5 by 1 by 1"), ("order=[time, width]", "each once")]
)
def test_depth_to_volume_refuses(arguments, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan(
            {"kind": "graph", "inputs": {"x": [1, 3, 5, 3, 24]}, "forward": f"return depth_to_volume(x, {arguments})"}
        )
