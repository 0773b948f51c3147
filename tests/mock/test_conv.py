import pytest
import torch
import torch.nn.functional as F
import ttnn

from shardwright.testing import Hazard, allocated_bytes, measure, mock_mesh, warm

RM, TILE = ttnn.ROW_MAJOR_LAYOUT, ttnn.TILE_LAYOUT


def slices(count, direction=ttnn.Conv2dDRAMSliceWidth):
    return ttnn.Conv2dSliceConfig(slice_type=direction, num_slices=count)


def conv_arguments(mesh, count=2, shard_layout=None, activation=None, **changes):
    config = ttnn.Conv2dConfig(
        weights_dtype=ttnn.bfloat16,
        shard_layout=shard_layout and getattr(ttnn.TensorMemoryLayout, shard_layout),
        activation=activation and ttnn.UnaryWithParam(getattr(ttnn.UnaryOpType, activation)),
    )
    return {
        "device": mesh.device,
        "batch_size": 1,
        "input_height": 16,
        "input_width": 64,
        "in_channels": 32,
        "out_channels": 32,
        "kernel_size": (3, 3),
        "stride": (1, 1),
        "padding": (1, 1),
        "dilation": (1, 1),
        "groups": 1,
        "conv_config": config,
        "slice_config": slices(count),
    } | changes


def prepare(weight, bias, arguments, layout=TILE):
    source = {"input_memory_config": ttnn.DRAM_MEMORY_CONFIG, "input_layout": layout, "input_dtype": ttnn.bfloat16}
    return {
        "weight_tensor": ttnn.prepare_conv_weights(
            weight_tensor=weight, weights_format="OIHW", has_bias=True, **source, **arguments
        ),
        "bias_tensor": ttnn.prepare_conv_bias(bias_tensor=bias, **source, **arguments),
    }


def host_parameters(weight, bias, mesh=None):
    """Split by output channel if a mesh is given."""
    return (
        ttnn.from_torch(weight, ttnn.bfloat16, mesh_mapper=mesh and mesh.mapper((None, 0))),
        ttnn.from_torch(bias.reshape(1, 1, 1, -1), ttnn.bfloat16, mesh_mapper=mesh and mesh.mapper((None, 3))),
    )


@pytest.mark.parametrize(("rounding", "tolerance"), [(False, 1e-4), (True, 0.03)])
def test_prepared_weights_split_over_chips(open_mesh, rounding, tolerance):
    mesh = open_mesh(rounding=rounding)
    x, weight, bias = torch.randn(1, 16, 64, 32), torch.randn(128, 32, 3, 3) / 17, torch.randn(128)
    arguments = conv_arguments(mesh)
    y = ttnn.conv2d(input_tensor=mesh.up(x), **prepare(*host_parameters(weight, bias, mesh), arguments), **arguments)
    expected = F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1)
    mesh.check(ttnn.reshape(y, (1, 16, 64, 32)), expected, -1, tolerance)


@pytest.mark.parametrize(
    "changes",
    [
        {"stride": (2, 1), "padding": (0, 1, 2, 3), "batch_size": 2},
        {"dilation": (2, 2), "groups": 4, "kernel_size": (3, 2)},
        {"in_channels": 3, "out_channels": 5},
        {"kernel_size": (1, 1), "padding": (0, 0)},
        {"activation": "RELU"},
    ],
)
def test_host_weights_match_tenstorrents_golden_function(chip, changes):
    arguments = conv_arguments(chip, slice_config=None, **changes)
    x = torch.randn(arguments["batch_size"], 16, 64, arguments["in_channels"])
    outputs, inputs = arguments["out_channels"], arguments["in_channels"] // arguments["groups"]
    weight, bias = torch.randn(outputs, inputs, *arguments["kernel_size"]), torch.randn(1, 1, 1, outputs)
    expected = ttnn.get_golden_function(ttnn.conv2d)(
        input_tensor=x, weight_tensor=weight, bias_tensor=bias, **arguments
    )
    weight, bias = host_parameters(weight, bias)
    for _ in range(2):  # the second call takes the weights that the first prepared
        y, (weight, bias) = ttnn.conv2d(
            input_tensor=chip.rows(x), weight_tensor=weight, bias_tensor=bias, return_weights_and_bias=True, **arguments
        )
        chip.check(y, expected.reshape(tuple(y.shape)))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"count": 1}, "slice_config 1 x DRAMSliceWidth, not 2"),
        ({"input_height": 32}, "input_height 32, not 16"),
        ({"shard_layout": "BLOCK_SHARDED"}, "shard_layout"),
    ],
)
def test_weights_prepared_for_another_conv_are_a_hazard(open_mesh, changes, cause):
    chip = open_mesh((1, 1), values=False)
    host = host_parameters(torch.ones(32, 32, 3, 3), torch.ones(32))
    x, arguments = chip.allocate([1, 16, 64, 32]), conv_arguments(chip)
    right, wrong = prepare(*host, arguments), prepare(*host, conv_arguments(chip, **changes))
    for name in ["weight_tensor"] if "count" in changes else right:
        with pytest.raises(Hazard, match=f"{cause}.*wrong values"):
            ttnn.conv2d(input_tensor=x, **(right | {name: wrong[name]}), **arguments)
    ttnn.conv2d(input_tensor=x, **right, **arguments)


def test_a_bias_prepared_without_the_slices_is_right(chip):
    """As tt_dit's Conv2d prepares it."""
    x, weight, bias = torch.randn(1, 16, 64, 32), torch.randn(32, 32, 3, 3) / 17, torch.randn(32)
    host, arguments = host_parameters(weight, bias), conv_arguments(chip)
    unsliced = prepare(*host, arguments | {"slice_config": None})["bias_tensor"]
    y = ttnn.conv2d(input_tensor=chip.up(x), **prepare(*host, arguments) | {"bias_tensor": unsliced}, **arguments)
    expected = F.conv2d(x.permute(0, 3, 1, 2), weight, bias, padding=1).permute(0, 2, 3, 1)
    chip.check(y, expected.reshape(tuple(y.shape)))


def test_height_slices_of_ragged_tiles_are_a_hazard(chip):
    weight, _ = host_parameters(torch.ones(32, 32, 3, 3), torch.ones(32))

    def convolve(width, layout):
        arguments = conv_arguments(chip, input_width=width, slice_config=slices(2, ttnn.Conv2dDRAMSliceHeight))
        ttnn.conv2d(input_tensor=chip.allocate([1, 16, width, 32], layout), weight_tensor=weight, **arguments)

    with pytest.raises(Hazard, match="width of 44"):
        convolve(44, TILE)
    convolve(44, RM)
    convolve(64, TILE)


def test_weights_prepared_for_tiles_of_few_channels_are_a_hazard(chip):
    host = host_parameters(torch.ones(32, 16, 3, 3), torch.ones(32))
    arguments = conv_arguments(chip, in_channels=16, shard_layout="HEIGHT_SHARDED")
    tiles, rows = (chip.allocate([1, 16, 64, 16], layout) for layout in (TILE, RM))
    _, (own, _) = ttnn.conv2d(input_tensor=tiles, weight_tensor=host[0], return_weights_and_bias=True, **arguments)
    with pytest.raises(Hazard, match=f"reads {own.padded_shape[2]} rows"):
        ttnn.conv2d(input_tensor=tiles, **prepare(*host, arguments), **arguments)
    ttnn.conv2d(input_tensor=tiles, weight_tensor=own, **arguments)
    ttnn.conv2d(input_tensor=rows, **prepare(*host, arguments, RM), **arguments)


def convolve_signal(chip, channels, groups, *, height=1, bias=False, dilation=1, **config):
    weight, zeros = host_parameters(
        torch.ones(channels if groups > 1 else 32, channels // groups, 1, 3), torch.ones(32)
    )
    sizes = {"input_height": height, "in_channels": channels, "out_channels": weight.shape[0], "groups": groups}
    window = {"kernel_size": (1, 3), "padding": (0, 0), "dilation": (1, dilation)}
    arguments = conv_arguments(chip, slice_config=None, conv_config=ttnn.Conv2dConfig(**config), **sizes, **window)
    x = chip.allocate([1, height, 64, channels])
    ttnn.conv2d(input_tensor=x, weight_tensor=weight, bias_tensor=zeros if bias else None, **arguments)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"config_tensors_in_dram": True}, "index table from DRAM"),
        ({"dilation": 2}, "dilation"),
        ({"output_layout": RM}, "row-major output"),
    ],
)
def test_the_faults_of_the_depthwise_kernel_are_hazards(chip, fields, cause):
    with pytest.raises(Hazard, match=f"1-D depthwise kernel.*{cause}"):
        convolve_signal(chip, 32, 32, **fields)
    convolve_signal(chip, 32, 32)
    convolve_signal(chip, 32, 32, bias=True, **fields)
    convolve_signal(chip, 32, 32, height=2, **fields)


def test_a_read_longer_than_a_burst_is_a_hazard(chip):
    layouts = ttnn.TensorMemoryLayout
    with pytest.raises(Hazard, match=r"8,256 bytes, in one NoC burst.*would not compile"):
        convolve_signal(chip, 1376, 1, shard_layout=layouts.HEIGHT_SHARDED)
    convolve_signal(chip, 1344, 1, shard_layout=layouts.HEIGHT_SHARDED)
    convolve_signal(chip, 1376, 1, shard_layout=layouts.HEIGHT_SHARDED, dilation=2)
    convolve_signal(chip, 1376, 1, shard_layout=layouts.BLOCK_SHARDED)
    with pytest.raises(Hazard, match="1376 channels"):
        convolve_signal(chip, 8 * 1376, 1, shard_layout=layouts.BLOCK_SHARDED)
    with measure(chip.device) as m:  # whose own graph is not disturbed
        convolve_signal(chip, 8 * 1376, 1, shard_layout=layouts.WIDTH_SHARDED)
    assert m.programs >= 4


def test_peak_l1_holds_a_conv_and_its_circular_buffers(open_mesh):
    chip = open_mesh((1, 1), wrappers=False)
    host = host_parameters(torch.ones(32, 32, 3, 3), torch.ones(32))
    x, arguments = chip.allocate([1, 16, 64, 32]), conv_arguments(chip)
    prepared = prepare(*host, arguments)
    peaks = []
    for _ in range(2):  # the second finds its programs cached
        with measure(chip.device) as m:
            ttnn.conv2d(input_tensor=x, **prepared, **arguments)
        peaks.append(m.peak_l1)
    assert m.programs == 2 * 5
    assert peaks[0] == peaks[1] > 3 * 32 * 32 * 2 * 2  # a block each of activations and weights
    assert allocated_bytes(chip.device, "l1_small") > 0


def test_a_warm_conv_needs_prepared_weights(chip):
    host = host_parameters(torch.ones(32, 32, 3, 3), torch.ones(32))
    x, arguments = chip.allocate([1, 16, 64, 32]), conv_arguments(chip)
    prepared = prepare(*host, arguments)
    with warm():
        ttnn.conv2d(input_tensor=x, **prepared, **arguments)
        with pytest.raises(Hazard, match="uploads"):
            ttnn.conv2d(input_tensor=x, weight_tensor=host[0], **arguments)
        with pytest.raises(Hazard, match="creates"):
            prepare(*host, arguments)


@pytest.mark.parametrize(
    ("pixels", "in_block", "message"), [(35, 128, "reads 36 row-major pixels"), (36, 384, "ignores `halo_buffer`")]
)
def test_a_halo_buffer_that_conv3d_would_misread_is_a_hazard(pixels, in_block, message):
    with mock_mesh("t3k", (1, 1), values=False) as device:

        def empty(shape, layout):
            return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), ttnn.bfloat16, layout, device)

        with pytest.raises(Hazard, match=message):
            ttnn.experimental.conv3d(
                input_tensor=empty((1, 1, 8, 8, 384), RM),
                weight_tensor=empty((9 * 384, 128), TILE),
                halo_buffer=empty((pixels, 384), RM),
                config=ttnn.Conv3dConfig(H_out_block=8, W_out_block=8, C_in_block=in_block, C_out_block=128),
                output_channels=128,
                kernel_size=(1, 3, 3),
                padding=(0, 1, 1),
                dtype=ttnn.bfloat16,
            )
