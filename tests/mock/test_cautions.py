"""The power limit of a Blackhole Galaxy is checked in open_systems.py, which has a process for that system."""

import pytest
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
