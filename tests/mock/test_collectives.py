import pytest
import torch
import torch.nn.functional as F
import ttnn

from shardwright.testing import Hazard, measure

E = ttnn.experimental


def lines(x, axis):
    """For each chip of a 2x4 that splits dims 0 and 1: its place along `axis`, and the shards along it."""
    for row in range(2):
        for column in range(4):
            yield (row, x[:, column]) if axis == 0 else (column, x[row])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("layout", [ttnn.TILE_LAYOUT, ttnn.ROW_MAJOR_LAYOUT])
def test_collectives_on_either_axis(open_mesh, axis, layout):
    mesh = open_mesh((2, 4))
    x = torch.randn(2, 4, 32, 128)
    tensor = mesh.up(x, (0, 1), layout)
    gathered = [torch.cat(list(line), -1) for _, line in lines(x, axis)]
    scattered = [line.sum(0).chunk(len(line), -1)[place] for place, line in lines(x, axis)]
    cases = [
        (ttnn.all_gather(tensor, 3, cluster_axis=axis), gathered),
        (mesh.gather(tensor, -1, axis), gathered),
        (ttnn.reduce_scatter(tensor, 3, cluster_axis=axis), scattered),
        (mesh.scatter(tensor, 3, axis), scattered),
        (ttnn.all_reduce(tensor, cluster_axis=axis), [line.sum(0) for _, line in lines(x, axis)]),
        (ttnn.mesh_partition(tensor, 3, axis), [line[i].chunk(len(line), -1)[i] for i, line in lines(x, axis)]),
    ]
    for result, expected in cases:
        torch.testing.assert_close([chip[0, 0] for chip in mesh.chips(result)], expected)


def all_to_all(tensor, in_dim, out_dim, axis=1, **options):
    options = {"topology": ttnn.Topology.Linear, "num_links": 1} | options
    return E.all_to_all_async_generic(tensor, in_dim=in_dim, out_dim=out_dim, cluster_axis=axis, **options)


@pytest.mark.parametrize("axis", [0, 1])
def test_an_all_to_all_moves_a_split_to_another_dim(open_mesh, axis):
    mesh = open_mesh((2, 4))
    x = torch.randn(2, 4, 32, 128)
    tensor, chips = mesh.up(x, (0, 1)), (2, 4)[axis]
    with measure(mesh.device) as m:
        result = all_to_all(tensor, axis, 3, axis)
    expected = [line.chunk(chips, -1)[place].unsqueeze(1 - axis) for place, line in lines(x, axis)]
    torch.testing.assert_close(mesh.chips(result), expected)
    assert (m.programs, m.collectives) == (1, [("all_to_all_async_generic", axis, 8192 // chips * (chips - 1))])


def test_an_all_to_all_may_write_to_one_buffer_back_to_back(mesh):
    buffer = mesh.allocate([1, 1, 128, 32])
    for x in torch.randn(2, 1, 1, 128, 128):
        all_to_all(mesh.up(x, (None, 2)), 2, 3, persistent_output_buffer=buffer)
        mesh.check(buffer, x, 3)


@pytest.mark.parametrize(
    ("dims", "dtype", "options", "problem"),
    [
        ((2, 3), ttnn.bfloat8_b, {}, "cannot be halved"),
        ((3, 2), ttnn.bfloat8_b, {}, "cannot be halved"),
        ((2, 3), ttnn.bfloat16, {"num_links": 2}, "2 links"),
        ((2, 3), ttnn.bfloat16, {"topology": ttnn.Topology.Ring}, "deadlock"),
    ],
)
def test_hazards_of_an_all_to_all(mesh, dims, dtype, options, problem):
    x = torch.randn(1, 1, 64, 128)
    mesh.check(all_to_all(mesh.up(x, (None, dims[0])), *dims), x, dims[1])
    with pytest.raises(Hazard, match=problem):
        all_to_all(mesh.up(x, (None, dims[0]), dtype=dtype), *dims, **options)


def test_every_overload_of_all_gather_async(mesh):
    x = torch.randn(1, 1, 32, 128)
    tensor, line = mesh.up(x, (None, 3)), ttnn.Topology.Linear
    for arguments, options in (
        ((3, mesh.semaphores(2)), {"topology": line}),
        ((None, 3, mesh.semaphores(2)), {"topology": line, "cluster_axis": 1}),
        ((3, 1, mesh.device, line, mesh.semaphores(2)), {}),
    ):
        mesh.check(E.all_gather_async(tensor, *arguments, barrier_semaphore=mesh.semaphores(1)[0], **options), x)


def test_persistent_buffers_alias_the_result(mesh):
    x = torch.randn(1, 1, 32, 128)
    whole, part = mesh.allocate([1, 1, 32, 128]), mesh.allocate([1, 1, 32, 32])
    first = mesh.gather(mesh.up(x, (None, 3)), persistent_output_buffer=whole)
    mesh.scatter(first, persistent_output_buffers=[mesh.allocate([2, 1, 32, 128]), part])
    mesh.check(whole, x)
    mesh.check(part, 4 * x, 3)
    mesh.gather(part, persistent_output_buffer=whole)
    mesh.check(first, 4 * x)


@pytest.mark.parametrize(("mode", "torch_mode"), [("zeros", "constant"), ("replicate", "replicate")])
def test_halos_are_windows_of_the_padded_whole(open_mesh, mode, torch_mode):
    mesh = open_mesh((2, 4))
    x = torch.randn(1, 8, 12, 32)
    padded = F.pad(x.permute(0, 3, 1, 2), (2, 1, 1, 3), torch_mode).permute(0, 2, 3, 1)
    both = mesh.halo(mesh.rows(x, (1, 2)), (1, 2), (1, 2), (3, 1), mode, (0, 1))
    windows = [padded[:, 4 * row : 4 * row + 8, 3 * column : 3 * column + 6] for row in (0, 1) for column in range(4)]
    torch.testing.assert_close(mesh.chips(both), windows)
    one = mesh.halo(mesh.rows(x, (1, None)), (1,), (0,), (3,), mode, (0,))
    torch.testing.assert_close(mesh.chips(one), [padded[:, 1 + 4 * (i // 4) :][:, :7, 2:-1] for i in range(8)])


def test_reshard_recuts_the_whole(mesh):
    x = torch.randn(16, 2, 4, 32)
    mesh.check(mesh.reshard(mesh.rows(x, (None, 0)), 2, 16), torch.cat([x[2:], torch.zeros(2, 2, 4, 32)]), 0)


def test_received_bytes_are_those_of_the_busiest_chip(open_mesh):
    mesh = open_mesh(values=False)
    tiles, rows = mesh.allocate([1, 1, 32, 128]), mesh.allocate([4, 8, 16, 32], ttnn.ROW_MAJOR_LAYOUT)
    with measure(mesh.device, graph=False) as m:
        mesh.gather(tiles)
        mesh.scatter(tiles)
        ttnn.all_reduce(tiles, cluster_axis=1)
        ttnn.mesh_partition(tiles, 3, 1)
        mesh.halo(rows, left=(2,), right=(0,))  # chip 0 gets nothing
        mesh.reshard(rows, 1, 12)  # chip 3 gets two rows
    assert m.collectives == [
        ("all_gather_async", 1, 3 * 8192),
        ("reduce_scatter_minimal_async", 1, 3 * 2048),
        ("all_reduce", 1, 6 * 2048),
        ("neighbor_pad_async", 1, 2 * 4096),
        ("slice_reshard_async", 1, 2 * 8192),
    ]
    assert m.received_bytes == sum(size for *_, size in m.collectives)
