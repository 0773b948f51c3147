from contextlib import ExitStack

import pytest
import torch

from shardwright.mock.runtime_root import quieten_ttnn
from shardwright.testing import mock_mesh

quieten_ttnn()

import ttnn  # noqa: E402


class Mesh:
    """An open mock mesh, and the few lines that every hand-written pipeline starts with."""

    def __init__(self, device):
        self.device = device

    def up(self, x, dims=(None, None), layout=ttnn.TILE_LAYOUT, dtype=ttnn.bfloat16, **options):
        """`dims` is the dim that each mesh axis splits."""
        return ttnn.from_torch(x, dtype, layout=layout, device=self.device, mesh_mapper=self.mapper(dims), **options)

    def rows(self, x, dims=(None, None), **options):
        return self.up(x, dims, ttnn.ROW_MAJOR_LAYOUT, **options)

    def mapper(self, dims):
        return ttnn.ShardTensor2dMesh(self.device, tuple(self.device.shape), dims)

    def allocate(self, shape, layout=ttnn.TILE_LAYOUT, memory=ttnn.DRAM_MEMORY_CONFIG):
        return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), ttnn.bfloat16, layout, self.device, memory)

    def chips(self, tensor):
        return [ttnn.to_torch(shard).float() for shard in ttnn.get_device_tensors(tensor)]

    def check(self, tensor, expected, dim=None, tolerance=1e-4):
        """Every chip holds `expected`, or its part along `dim`."""
        chips = self.chips(tensor)
        for actual in chips if dim is None else [torch.cat(chips, dim)]:
            torch.testing.assert_close(actual, expected.float(), atol=tolerance, rtol=tolerance)

    def semaphores(self, count, cores=(8, 8)):
        corner = ttnn.CoreCoord(cores[0] - 1, cores[1] - 1)
        grid = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), corner)})
        return [ttnn.create_global_semaphore(self.device, grid, 0) for _ in range(count)]

    def gather(self, x, dim=3, axis=1, **options):
        return self._collective(ttnn.experimental.all_gather_async, 2, x, dim, axis, options)

    def scatter(self, x, dim=3, axis=1, **options):
        return self._collective(ttnn.experimental.reduce_scatter_minimal_async, 3, x, dim, axis, options)

    def halo(self, x, dims=(1,), left=(1,), right=(1,), mode="zeros", axes=(1,), **options):
        semaphores = options.pop("semaphores", None) or self.semaphores(len(dims) + 1)
        return ttnn.experimental.neighbor_pad_async(
            x, dims, left, right, mode, axes, semaphores[:-1], semaphores[-1:], **options
        )

    def reshard(self, x, offset, length):
        return ttnn.experimental.slice_reshard_async(x, 0, offset, length, 1, *self.semaphores(2))

    def _collective(self, op, semaphores, x, dim, axis, options):
        """A correct call, unless `options` spoil it."""
        correct = {
            "multi_device_global_semaphore": self.semaphores(semaphores),
            "barrier_semaphore": self.semaphores(1)[0],
            "topology": ttnn.Topology.Linear,
            "num_links": 1,
        }
        return op(x, dim=dim, cluster_axis=axis, **(correct | options))


@pytest.fixture
def open_mesh():
    """Opens a part of a T3K until the test ends. Values are not rounded unless asked, so that errors cannot hide."""
    torch.manual_seed(0)
    with ExitStack() as stack:

        def open_(shape=(1, 4), rounding=False, **options):
            return Mesh(stack.enter_context(mock_mesh("t3k", shape, rounding=rounding, **options)))

        yield open_


@pytest.fixture
def mesh(open_mesh):
    return open_mesh()


@pytest.fixture
def chip(open_mesh):
    return open_mesh((1, 1))
