"""The power limit of a Blackhole Galaxy is checked in open_systems.py, which has a process for that system."""

import pytest
import torch
import ttnn

from shardwright.mock.errors import HazardWarning

pytestmark = pytest.mark.filterwarnings("error::shardwright.mock.errors.HazardWarning")


def test_hifi4_with_fp32_accumulation_on_wormhole(chip):
    x = chip.allocate([1, 1, 32, 32])

    def run(op, *operands, fidelity=ttnn.MathFidelity.HiFi4, fp32=True):
        config = ttnn.init_device_compute_kernel_config(
            chip.device.arch(), math_fidelity=fidelity, fp32_dest_acc_en=fp32
        )
        op(*operands, compute_kernel_config=config)

    for call in ((ttnn.matmul, x, x), (ttnn.rms_norm, x)):
        with pytest.raises(HazardWarning, match="hardware fault"):
            run(*call)
        run(*call, fidelity=ttnn.MathFidelity.HiFi3)
        run(*call, fp32=False)


def test_the_older_group_norm_kernel_on_a_size_that_is_no_power_of_two(chip):
    def run(pixels, **options):
        mask = ttnn.to_device(ttnn.create_group_norm_input_mask(32, 8, 1, ttnn.bfloat16), chip.device)
        options |= {"input_mask": mask, "core_grid": ttnn.CoreGrid(y=1, x=1), "inplace": False, "num_out_blocks": 1}
        ttnn.group_norm(chip.allocate([1, 1, pixels, 32]), num_groups=8, **options)

    with pytest.raises(HazardWarning, match="384 values, which is no power of two"):
        run(96)
    run(96, use_welford=True)
    run(128)


def test_partial_sums_of_a_conv_in_block_floats(chip):
    def run(dtype=ttnn.bfloat8_b, layout=ttnn.TensorMemoryLayout.WIDTH_SHARDED, packer=False):
        ttnn.conv2d(
            input_tensor=chip.allocate([1, 1, 32, 128]),
            weight_tensor=ttnn.from_torch(torch.zeros(64, 128, 3, 3), ttnn.bfloat16),
            device=chip.device,
            **{"in_channels": 128, "out_channels": 64, "batch_size": 1, "input_height": 4, "input_width": 8},
            **{"kernel_size": (3, 3), "stride": (1, 1), "padding": (1, 1), "dtype": dtype},
            conv_config=ttnn.Conv2dConfig(shard_layout=layout),
            slice_config=ttnn.Conv2dL1FullSliceConfig,
            compute_config=ttnn.init_device_compute_kernel_config(chip.device.arch(), packer_l1_acc=packer),
        )

    with pytest.raises(HazardWarning, match="rounds its partial sums"):
        run()
    run(packer=True)
    run(dtype=ttnn.bfloat16)
    run(layout=ttnn.TensorMemoryLayout.HEIGHT_SHARDED)
