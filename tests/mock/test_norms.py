from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
import ttnn

from shardwright.target.hardware import WORMHOLE
from shardwright.testing import Hazard, measure

E = ttnn.experimental
LINE = ttnn.Topology.Linear
EPSILON = 0.1  # large, so that it matters


def reference(kind, x, weight, bias):
    if kind == "rms":
        return F.rms_norm(x, x.shape[-1:], weight.flatten(), EPSILON) + bias
    return F.layer_norm(x, x.shape[-1:], weight.flatten(), bias.flatten(), EPSILON)


def inputs(width):
    return torch.randn(1, 1, 50, width) + 0.5, torch.randn(1, width), torch.randn(1, width)


@pytest.mark.parametrize("kind", ["rms", "layer"])
def test_local_norms_take_gamma_in_either_layout(chip, kind):
    x, weight, bias = inputs(96)
    op = getattr(ttnn, f"{kind}_norm")
    tiled = op(chip.up(x), epsilon=EPSILON, weight=chip.up(weight), bias=chip.up(bias))
    chip.check(tiled, reference(kind, x, weight, bias))
    rows = {name: chip.rows(value.reshape(1, 1, 3, 32)) for name, value in (("weight", weight), ("bias", bias))}
    residual = op(chip.up(x), epsilon=EPSILON, residual_input_tensor=chip.up(x.sin()), **rows)
    chip.check(residual, reference(kind, x + x.sin(), weight, bias))
    chip.check(op(chip.up(x)), ttnn.get_golden_function(op)(x))


@pytest.mark.parametrize("kind", ["rms", "layer"])
def test_statistics_gathered_from_ragged_shards(mesh, kind):
    x, weight, bias = inputs(4 * 76)
    pre, post = (getattr(ttnn, f"{kind}_norm_{step}_all_gather") for step in ("pre", "post"))
    tensor, gamma, beta = (mesh.up(value, (None, value.ndim - 1)) for value in (x, weight, bias))
    stats = pre(tensor)
    golden = ttnn.get_golden_function(pre)(x[..., :76], dtype=ttnn.float32)
    torch.testing.assert_close(mesh.chips(stats)[0][..., ::32], golden[..., ::32].float())
    y = post(tensor, mesh.gather(stats), epsilon=EPSILON, weight=gamma, bias=beta)
    mesh.check(y, reference(kind, x, weight, bias), -1)


@pytest.mark.parametrize("kind", ["rms", "layer"])
def test_fused_norms(mesh, kind):
    x, weight, bias = inputs(4 * 64)
    op = getattr(E, f"dit_fused_distributed_{kind}norm")
    create = getattr(E, f"dit_fused_distributed_{kind}norm_create_stats_buffer")
    tensor, gamma, beta = (mesh.up(value, (None, value.ndim - 1)) for value in (x, weight, bias))

    def run(buffer, heads=1):
        options = {"epsilon": EPSILON, "weight": gamma, "bias": beta, "num_heads_per_device": heads}
        return op(tensor, 1, mesh.device, mesh.semaphores(2), topology=LINE, persistent_output_buffer=buffer, **options)

    expected = reference(kind, x, weight, bias)
    first, second = (create(tensor, 1, mesh.device) for _ in range(2))
    mesh.check(run(first), expected, -1)
    mesh.check(run(second, heads=2), expected.reshape(1, 50, 8, 32).transpose(1, 2), 1)
    with pytest.raises(Hazard, match="two buffers in turn"):
        run(second)


@pytest.mark.parametrize("kind", ["rms", "layer"])
@pytest.mark.parametrize("chips", [3, 5, 7])
def test_a_fused_norm_over_an_odd_number_of_chips_is_a_hazard(open_mesh, kind, chips):
    mesh = open_mesh((1, chips), values=False)
    x, op = mesh.allocate([1, 1, 32, 64]), f"dit_fused_distributed_{kind}norm"
    buffer = getattr(E, f"{op}_create_stats_buffer")(x, 1, mesh.device)
    with pytest.raises(Hazard, match=f"in pairs, and spans {chips} chips"):
        getattr(E, op)(x, 1, mesh.device, mesh.semaphores(2), topology=LINE, persistent_output_buffer=buffer)


@pytest.mark.parametrize(("batch", "cores", "hazard"), [(4, 2, "4 tiles of rows"), (1, 1, "single core"), (1, 2, None)])
def test_the_sharded_norm_after_a_gather(open_mesh, batch, cores, hazard):
    mesh = open_mesh((1, 2), values=False)

    def sharded(cores):
        grid, shard = ttnn.CoreGrid(y=1, x=cores), (32 * batch, 64 // cores)
        memory = ttnn.create_sharded_memory_config(
            shard, grid, ttnn.ShardStrategy.WIDTH, use_height_and_width_as_shard_shape=True
        )
        return mesh.allocate([batch, 1, 1, 64], memory=memory)

    config = ttnn.LayerNormShardedMultiCoreProgramConfig(
        compute_with_storage_grid_size=(cores, 1), subblock_w=1, block_h=batch, block_w=2 // cores, inplace=False
    )
    with pytest.raises(Hazard, match=hazard) if hazard else nullcontext():
        ttnn.rms_norm_post_all_gather(sharded(cores), sharded(1), program_config=config)


def test_sharded_statistics_are_means_and_interleaved_ones_sums(chip):
    x = torch.randn(1, 1, 32, 64)
    memory = ttnn.create_sharded_memory_config(
        (32, 32), ttnn.CoreGrid(y=1, x=2), ttnn.ShardStrategy.WIDTH, use_height_and_width_as_shard_shape=True
    )
    config = ttnn.LayerNormShardedMultiCoreProgramConfig(
        compute_with_storage_grid_size=(2, 1), subblock_w=1, block_h=1, block_w=1, inplace=False
    )
    (means,) = chip.chips(ttnn.rms_norm_pre_all_gather(chip.up(x, memory_config=memory), program_config=config))
    (sums,) = chip.chips(ttnn.rms_norm_pre_all_gather(chip.up(x)))
    torch.testing.assert_close((means[..., 0], sums[..., 0]), (x.square().mean(-1), x.square().sum(-1)))


def test_statistics_for_the_wrong_number_of_chips_are_a_hazard(open_mesh):
    mesh = open_mesh((2, 4), values=False)
    x = ttnn.silu(mesh.up(torch.ones(1, 1, 32, 256), (None, 3)))
    stats = ttnn.rms_norm_pre_all_gather(x)
    for wrong in (stats, mesh.gather(stats, axis=0), mesh.gather(mesh.gather(stats), axis=0)):
        with pytest.raises(Hazard, match="split over 4"):
            ttnn.rms_norm_post_all_gather(x, wrong)
    with pytest.raises(Hazard, match="statistics for 3 chips"):
        ttnn.rms_norm_post_all_gather(mesh.allocate([1, 1, 32, 64]), mesh.allocate([1, 1, 32, 96]))
    ttnn.rms_norm_post_all_gather(x, mesh.gather(stats))
    whole = mesh.gather(x)
    ttnn.rms_norm_post_all_gather(whole, ttnn.rms_norm_pre_all_gather(whole))


@pytest.mark.parametrize("values", [True, False])
def test_padding_that_is_not_zero_is_a_hazard(open_mesh, values):
    chip = open_mesh((1, 1), values=values)
    x = torch.ones(1, 1, 32, 49)
    dirty = [
        ttnn.ones([1, 1, 32, 49], ttnn.bfloat16, ttnn.TILE_LAYOUT, chip.device),
        chip.up(x, pad_value=1.0),
        ttnn.clone(chip.up(x) + 1.0),
        ttnn.exp(chip.up(x)),
        chip.up(x) - chip.up(x[..., :1]),
        chip.up(torch.ones(1, 1, 32, 64))[..., :49],
    ]
    for tensor in dirty:
        with pytest.raises(Hazard, match="padding after column 49 is not zero"):
            ttnn.rms_norm_pre_all_gather(tensor)
        ttnn.layer_norm_pre_all_gather(ttnn.fill_implicit_tile_padding(tensor, 0.0))
    for tensor in (ttnn.silu(chip.up(x) * 2.0), chip.up(x) + chip.up(x), (chip.up(x) + 1.0) * chip.up(x)):
        ttnn.rms_norm_pre_all_gather(tensor)


def group_inputs(channels, rows):
    x, weight, bias = torch.randn(1, 1, rows, channels), torch.randn(channels), torch.randn(channels)
    x += torch.linspace(0, 3, rows)[:, None]
    return x, weight, bias, F.group_norm(x[0].mT, 32, weight, bias, EPSILON).mT[None]


@pytest.mark.parametrize("channels", [128, 320])
def test_group_norm_from_dram(chip, channels):
    x, weight, bias, expected = group_inputs(channels, 256)
    grid = ttnn.determine_expected_group_norm_dram_grid_size(
        device=chip.device, num_channels=channels, num_groups=32, input_nhw=256
    )
    (gamma, beta), mask = ttnn.dram_group_norm_params_from_torch([weight, bias], channels, 32, chip.device, None, grid)
    options = {"epsilon": EPSILON, "weight": gamma, "bias": beta, "core_grid": grid, "inplace": False}
    with measure(chip.device) as m:
        chip.check(ttnn.group_norm(chip.up(x), num_groups=32, input_mask=mask, num_out_blocks=-1, **options), expected)
    assert 0 < m.peak_l1 < WORMHOLE.l1_bytes  # its cores have circular buffers of their own, which do not add up
    with pytest.raises(Hazard, match="input mask"):
        ttnn.group_norm(chip.up(x), num_groups=32, input_mask=ttnn.ones_like(mask), num_out_blocks=-1, **options)


def test_group_norm_of_ragged_channels_is_a_hazard(chip):
    with pytest.raises(Hazard, match="16 channels"):
        ttnn.group_norm(chip.allocate([1, 1, 256, 16]), num_groups=4, inplace=False, core_grid=ttnn.CoreGrid(y=1, x=1))


def test_block_sharded_group_norm_unpacks_gamma(chip):
    x, weight, bias, expected = group_inputs(320, 128)
    grid = ttnn.CoreGrid(y=2, x=4)
    memory = ttnn.create_sharded_memory_config((128, 320), grid, ttnn.ShardStrategy.BLOCK)
    gamma, beta = (chip.rows(ttnn.create_group_norm_weight_bias_rm(value, 320, 4)) for value in (weight, bias))
    mask = ttnn.to_device(ttnn.create_group_norm_input_mask(320, 32, 4, ttnn.bfloat8_b), chip.device)
    options = {"epsilon": EPSILON, "weight": gamma, "bias": beta, "core_grid": grid, "memory_config": memory}
    chip.check(ttnn.group_norm(chip.rows(x, memory_config=memory), num_groups=32, input_mask=mask, **options), expected)


def test_fused_group_norm_spans_the_axis(mesh):
    x, weight, bias, expected = group_inputs(128, 4 * 256)
    tensor = mesh.up(x, (None, 2))
    (gamma, beta), mask = ttnn.dram_group_norm_params_from_torch([weight, bias], 128, 32, mesh.device)

    def run(buffer):
        return E.dit_fused_distributed_groupnorm(
            tensor,
            num_groups=32,
            epsilon=EPSILON,
            cluster_axis=1,
            mesh_device=mesh.device,
            multi_device_global_semaphore=mesh.semaphores(2),
            topology=LINE,
            input_mask=mask,
            weight=gamma,
            bias=beta,
            persistent_output_buffer=buffer,
            activation="silu",
        )

    with measure(mesh.device) as m:
        y = run(E.dit_fused_distributed_groupnorm_create_stats_buffer(tensor, 32, 1, mesh.device))
    mesh.check(y, F.silu(expected), 2)
    assert (m.programs, m.created, m.received_bytes) == (1, 3, 3 * 256)
    with pytest.raises(Hazard, match="too small"):
        run(mesh.rows(torch.zeros(1, 1, 1, 64), dtype=ttnn.float32))


@pytest.mark.parametrize(("rows", "hazard"), [(6, "4 cores, which form no rectangle in columns of 6"), (3, None)])
def test_group_norm_whose_images_take_no_rectangle_of_cores(open_mesh, rows, hazard):
    chip = open_mesh((1, 1), values=False)
    grid = ttnn.CoreGrid(x=8, y=rows)
    mask = ttnn.to_device(ttnn.create_group_norm_input_mask(128, 16, 4, ttnn.bfloat16), chip.device)
    options = {"input_mask": mask, "core_grid": grid, "inplace": False, "num_out_blocks": 1}
    with pytest.raises(Hazard, match=hazard) if hazard else nullcontext():
        ttnn.group_norm(chip.allocate([3, 1, 512, 128]), num_groups=16, **options)
