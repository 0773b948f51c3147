import random

import pytest
import torch

import patch_sweep
from shardwright.errors import ShardwrightError
from shardwright.testing import measure, mock_mesh
from shardwright.verify.check import check_module
from support import import_plan, module_plan, plan_of, relative_error, verified

MIB = 2**20
CONV = {"kind": "conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1}
ROWS = {"shape": [1, 4], "parallel": {"height": 1}}


@pytest.mark.parametrize("seed", range(30))
def test_random_patch_parallel_convs_match_torch(seed):
    rng = random.Random(seed)
    (result,), _ = verified(patch_sweep.random_conv(rng), patch_sweep.random_mesh(rng, "t3k"))
    assert result.error < 0.01


@pytest.mark.parametrize("seed", range(8))
def test_random_chains_of_layers_match_torch(seed):
    rng = random.Random(seed)
    verified(patch_sweep.random_chain(rng), patch_sweep.random_mesh(rng, "t3k"))


@pytest.mark.parametrize("shape", [[1, 2], [1, 4], [2, 4]])
@pytest.mark.parametrize(("split", "out_channels"), [("in", 128), ("out", 128), ("in", 3), ("out", 3), ("auto", 3)])
def test_channel_splits_match_torch_itself(shape, split, out_channels):
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(128, out_channels, 3, padding=1), torch.randn(1, 128, 8, 32)
    torch.nn.init.normal_(conv.bias)
    module = {
        **CONV,
        "input": [1, 8, 32, 128],
        "out_channels": out_channels,
        "split": split,
        "input_placement": "sharded",
    }
    mesh = {"shape": shape, "parallel": {"tensor": [0, 1] if shape[0] > 1 else 1}}
    layer_class = import_plan(plan_of(module, mesh)).Layer
    with mock_mesh("t3k", shape) as device:
        layer = layer_class.from_torch(conv, device)
        given = layer.shard_input(x.permute(0, 2, 3, 1))
        with measure(device, graph=False) as counts:
            y = layer.gather_output(layer(given))
    assert relative_error(y, conv(x).permute(0, 2, 3, 1)) < 0.01
    assert ("reduce_scatter_minimal_async" in counts.calls) == (split == "in") or split == "auto"


@pytest.mark.parametrize("channels", [6, 64])
def test_a_split_of_input_channels_yields_the_shares_that_it_takes(channels):
    torch.manual_seed(0)
    conv, x = torch.nn.Conv2d(channels, channels, 3, padding=1), torch.randn(1, channels, 8, 32)
    module = {**CONV, "input": [1, 8, 32, channels], "out_channels": channels, "split": "in"}
    layer_class = import_plan(plan_of(module, {"shape": [1, 4], "parallel": {"tensor": 1}})).Layer
    with mock_mesh("t3k", (1, 4)) as device:
        layer = layer_class.from_torch(conv, device)
        y = layer.gather_output(layer(layer(layer.shard_input(x.permute(0, 2, 3, 1)))))
    assert relative_error(y, conv(conv(x)).permute(0, 2, 3, 1)) < 0.01


def test_statistics_over_both_axes_are_no_hazard_after_two_reduce_scatters():
    layers = {"conv": {**CONV, "out_channels": 256, "split": "in"}, "norm": {"kind": "rms_norm", "eps": 1e-5}}
    module = {"kind": "sequential", "input": [1, 1, 32, 256], "layers": layers}
    _, steps = verified(module, {"shape": [2, 4], "parallel": {"tensor": [0, 1]}})
    assert steps.count("reduce_scatter") == 2


def test_a_halo_is_hundreds_of_times_smaller_than_a_channel_gather():
    module = {**CONV, "input": [1, 1024, 1024, 256], "out_channels": 256, "input_placement": "sharded", "split": "out"}
    received = {}
    for role in ("height", "tensor"):
        plan = plan_of(module, {"shape": [1, 4], "parallel": {role: 1}})
        with mock_mesh("t3k", (1, 4), values=False) as device:
            (result,) = check_module(import_plan(plan).Layer, plan.meshes[0], device)
        assert result.passed, result
        assert result.received_bytes == plan.meshes[0].modules[0].cases[0].received_bytes
        received[role] = result.received_bytes / MIB
    assert received == {"height": 1, "tensor": 384}


@pytest.mark.parametrize("mode", ["zeros", "replicate"])
def test_a_replicated_input_is_cut_without_sending_anything(mode):
    module = {**CONV, "input": [1, 30, 45, 3], "padding_mode": mode, "input_placement": "replicated"}
    (result,), _ = verified(module, {"shape": [2, 4], "parallel": {"height": 0, "width": 1}})
    assert result.received_bytes == 0


@pytest.mark.parametrize("mode", ["zeros", "replicate"])
def test_a_long_signal_on_both_axes_gathers_only_borders(mode):
    module = {**CONV, "input": [1, 1, 4001, 32], "kernel_size": [1, 7], "padding": [0, 3], "padding_mode": mode}
    (result,), steps = verified(module, {"shape": [2, 4], "parallel": {"width": [0, 1]}})
    assert "halo" not in steps
    assert result.received_bytes <= 7 * (6 + 1) * 32 * 2


def test_pixels_wider_than_a_packet_avoid_the_neighbour_pad():
    _, steps = verified({**CONV, "input": [1, 8, 4, 2208]}, ROWS)
    assert "all_gather" in steps and "halo" not in steps


def test_a_halo_wider_than_an_even_share_enlarges_the_shares():
    verified({**CONV, "input": [1, 16, 32, 8], "dilation": 6, "padding": 6}, ROWS)


def test_shapes_that_chips_would_hold_alike_are_told_apart():
    shapes = [[1, height, 32, 8] for height in (29, 30, 31, 32)]
    for placement in ("sharded", "replicated"):
        results, _ = verified({**CONV, "input": shapes, "input_placement": placement}, ROWS)
        assert len(results) == 4


def test_slices_are_planned_for_the_chips_own_shape():
    module = {**CONV, "input": [1, 1024, 1024, 256], "out_channels": 256}
    whole, patch = (module_plan(module, mesh).cases[0].facts[0] for mesh in (None, ROWS))
    assert (patch.problem.height, patch.problem.padding) == (258, (0, 0, 1, 1))
    assert patch.plan.slice_count * 3 < whole.plan.slice_count


def test_a_ring_is_used_where_the_axis_wraps_but_never_for_a_halo():
    ring = {"shape": [1, 8], "fabric": "ring"}
    module = {**CONV, "input": [1, 16, 32, 256], "out_channels": 256, "split": "in"}
    for role, topology in (("tensor", "ring"), ("height", "line")):
        mesh = {**ring, "parallel": {role: 1}}
        verified(module, mesh)
        assert [step.collective.topology for step in module_plan(module, mesh).cases[0].steps if step.collective] == [
            topology
        ]


def test_pinned_collective_settings_reach_ttnn_and_are_checked():
    module = {**CONV, "input": [1, 8, 32, 128], "split": "in"}
    mesh = {"shape": [1, 4], "parallel": {"tensor": 1}}
    pinned = {**module, "collectives": {"workers": 2, "chunks": 10, "buffers": 2}}
    verified(pinned, mesh)
    (step,) = (step for step in module_plan(pinned, mesh).cases[0].steps if step.collective)
    assert dict(step.expression.keywords).items() >= {"num_workers_per_link": 2, "chunks_per_sync": 10}.items()
    for pins, complaint in (
        ({"links": 2}, "the mesh has 1"),
        ({"workers": 64}, "at most 31"),
        ({"topology": "ring"}, "deadlock"),
    ):
        with pytest.raises(ShardwrightError, match=complaint):
            plan_of({**module, "collectives": pins}, mesh)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"groups": 3}, "3 groups do not divide 8 input"),
        ({"kernel_size": 40}, "the kernel spans 40 rows, and the padded input has 18"),
        ({"padding": "same", "stride": 2}, "needs a stride of 1"),
        ({"input": [1, 16, 8]}, r"takes \[N, H, W, C\]"),
        ({"input": [[1, 16, 16, 8], [1, 16, 16, 4]]}, "same last dim"),
        ({"dtype": "bfloat8_b", "input_layout": "row_major"}, "tiles only"),
        ({"keys": {"wieght": "w"}}, "Did you mean `weight`"),
        ({"keys": {"weight": "bias"}}, "two tensors the name `bias`"),
    ],
)
def test_impossible_convs_are_refused_with_the_cause(fields, complaint):
    with pytest.raises(ShardwrightError, match=complaint):
        plan_of({**CONV, "input": [1, 16, 16, 8], **fields})
