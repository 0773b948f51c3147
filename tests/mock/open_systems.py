"""A script that opens parts of every system, and gathers along their axes. Forking saves an import for each."""

import multiprocessing
import sys

import pytest

from shardwright.mock.errors import HazardWarning
from shardwright.mock.runtime_root import quieten_ttnn
from shardwright.target.hardware import SYSTEMS
from shardwright.testing import MockError, mock_mesh

PARTS = {
    "n150": ["1x1"],
    "n300": ["1x2"],
    "t3k": ["4x1"],
    "galaxy": ["8x4:ring"],
    "p150": ["1x1"],
    "p300": ["1x2"],
    "p150x4": ["1x4:ring", "2x2"],
    "p150x8": ["2x4", "1x8"],
    "bh_galaxy": ["4x8"],
}


def check(system, part):
    shape, _, fabric = part.partition(":")
    shape = tuple(map(int, shape.split("x")))
    with mock_mesh(system, shape, fabric=fabric or "line") as device:
        grid, chip = device.compute_with_storage_grid_size(), SYSTEMS[system].chip
        assert (tuple(device.shape), grid.x, grid.y) == (shape, chip.columns, chip.rows)
        assert device.arch().name.lower() == chip.arch.name
        x = torch.randn(*shape, 32, 32).bfloat16()
        mapper = ttnn.ShardTensor2dMesh(device, shape, (0, 1))
        tensor = ttnn.from_torch(x, layout=ttnn.TILE_LAYOUT, device=device, mesh_mapper=mapper)
        topology = ttnn.Topology.Ring if fabric else ttnn.Topology.Linear
        for axis in (axis for axis in (0, 1) if shape[axis] > 1):
            tensor = ttnn.all_gather(
                tensor, axis, cluster_axis=axis, topology=topology, num_links=SYSTEMS[system].links
            )
        assert torch.equal(ttnn.to_torch(ttnn.get_device_tensors(tensor)[-1]), x)


def check_system(system):
    for part in PARTS[system]:
        check(system, part)
    if system == "bh_galaxy":
        check_power_limit()


def check_power_limit():
    with mock_mesh("bh_galaxy", (1, 1), values=False) as device:
        x = ttnn.allocate_tensor_on_device(ttnn.Shape([1, 1, 512, 512]), ttnn.bfloat16, ttnn.TILE_LAYOUT, device)
        blocks = dict.fromkeys(["M_block_size", "K_block_size", "N_block_size", "subblock_h", "subblock_w"], 1)
        exact = {"math_fidelity": ttnn.MathFidelity.HiFi4, "fp32_dest_acc_en": True}  # which is sound on Blackhole
        compute = ttnn.init_device_compute_kernel_config(device.arch(), **exact)

        def multiply(columns):
            config = ttnn.MinimalMatmulConfig(**blocks, compute_with_storage_grid_size=ttnn.CoreCoord(columns, 10))
            ttnn.experimental.minimal_matmul(x, x, config=config, compute_kernel_config=compute)

        multiply(11)  # a warning would show on stderr
        with pytest.warns(HazardWarning, match="12x10 cores of a Blackhole Galaxy"):
            multiply(12)


def check_odd_grid():
    with pytest.raises(MockError, match=r"7x5 grid.*8x7, 8x8"), mock_mesh("n150", grid=(7, 5)):
        pass


def exit_code_of(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    child.start()
    child.join()
    return child.exitcode


if __name__ == "__main__":
    quieten_ttnn()
    import torch
    import ttnn

    for name in SYSTEMS:
        print(name, exit_code_of(check_system, name), flush=True)
    sys.exit(exit_code_of(check_odd_grid))
