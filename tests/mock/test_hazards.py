"""The hazards of collectives, each beside its correct form. Those of convs, norms and heads are with their ops."""

from itertools import cycle

import pytest
import torch
import ttnn

from fabrics import fabric_2d
from shardwright.testing import Hazard, warm

RM, RING = ttnn.ROW_MAJOR_LAYOUT, ttnn.Topology.Ring
SHAPE = [1, 1, 32, 128]


@pytest.fixture(params=[True, False], ids=["values", "fit"])
def mesh(open_mesh, request):
    return open_mesh((2, 4), values=request.param)


def test_neither_barrier_nor_buffer(mesh):
    x = mesh.allocate(SHAPE)
    for collective in (mesh.gather, mesh.scatter):
        with pytest.raises(Hazard, match=r"neither a barrier.*race"):
            collective(x, barrier_semaphore=None)
    mesh.gather(x, barrier_semaphore=None, persistent_output_buffer=mesh.allocate([1, 1, 32, 512]))


def test_the_host_may_stand_in_for_the_barrier_right_before(mesh):
    x, same = mesh.allocate(SHAPE), {"multi_device_global_semaphore": mesh.semaphores(2), "barrier_semaphore": None}
    for _ in range(2):
        ttnn.synchronize_device(mesh.device)
        mesh.gather(ttnn.reshape(x, SHAPE), **same)
    with pytest.raises(Hazard, match="race"):
        mesh.gather(x, barrier_semaphore=None)
    ttnn.synchronize_device(mesh.device)
    with pytest.raises(Hazard, match="race"):
        mesh.gather(ttnn.neg(x), **same)


def test_a_semaphore_in_two_roles(mesh):
    x, (a, b) = mesh.allocate(SHAPE), mesh.semaphores(2)
    for call in (
        lambda: mesh.gather(x, multi_device_global_semaphore=[a, a]),
        lambda: mesh.gather(x, multi_device_global_semaphore=[a, b], barrier_semaphore=b),
        lambda: mesh.halo(mesh.allocate([1, 4, 4, 32], RM), semaphores=[a, a]),
    ):
        with pytest.raises(Hazard, match="two roles"):
            call()


@pytest.mark.parametrize("role", ["multi_device_global_semaphore", "barrier_semaphore"])
def test_a_semaphore_reused_back_to_back(mesh, role):
    x = mesh.allocate(SHAPE)
    same = {role: mesh.semaphores(1)[0] if role == "barrier_semaphore" else mesh.semaphores(2)}
    ttnn.neg(mesh.gather(x, **same))
    for axis in (0, 1):
        with pytest.raises(Hazard, match="back to back"):
            mesh.gather(x, axis=axis, **same)
    mesh.gather(x, axis=0)  # holds no chip back for its peers along axis 1
    with pytest.raises(Hazard, match="back to back"):
        mesh.gather(x, **same)
    mesh.scatter(x)
    mesh.gather(x, **same)


def test_banks_taken_in_turn_pass(mesh):
    def banks(size):
        return [cycle([mesh.semaphores(size), mesh.semaphores(size)]) for _ in range(2)]

    gathers, scatters, halos, barriers = banks(2), banks(3), banks(1), banks(1)
    x, image = mesh.allocate(SHAPE), mesh.allocate([1, 4, 4, 32], RM)
    for kind, axis in ["g1", "g1", "s0", "g1", "h0", "g0", "h1", "h1", "s1", "s1", "g0", "h0", "g0", "g0"]:
        axis = int(axis)
        barrier = next(barriers[axis])
        if kind == "h":
            mesh.halo(image, (1, 2), (1, 1), (1, 1), axes=(0, 1), semaphores=next(halos[0]) + next(halos[1]) + barrier)
        else:
            op, bank = (mesh.gather, gathers) if kind == "g" else (mesh.scatter, scatters)
            y = op(x, axis=axis, multi_device_global_semaphore=next(bank[axis]), barrier_semaphore=barrier[0])
    assert y.shape[3] == 256


def test_a_semaphore_on_some_cores(mesh):
    with pytest.raises(Hazard, match="not on all worker cores"):
        mesh.gather(mesh.allocate(SHAPE), multi_device_global_semaphore=mesh.semaphores(2, cores=(8, 7)))
    mesh.gather(mesh.allocate(SHAPE))


def test_a_persistent_buffer_reused_back_to_back(mesh):
    x, buffers = mesh.allocate(SHAPE), [mesh.allocate([1, 1, 32, 512]) for _ in range(2)]
    for buffer in buffers * 2:
        mesh.gather(x, barrier_semaphore=None, persistent_output_buffer=buffer)
    for barrier in (None, *mesh.semaphores(1)):
        with pytest.raises(Hazard, match="two buffers in turn"):
            mesh.gather(x, barrier_semaphore=barrier, persistent_output_buffer=buffers[1])


def test_a_persistent_buffer_that_is_too_small(mesh):
    x, intermediate, part = mesh.allocate(SHAPE), mesh.allocate([2, 1, 32, 128]), mesh.allocate([1, 1, 32, 32])
    image = mesh.allocate([1, 4, 4, 32], RM)
    for call in (
        lambda: mesh.gather(x, persistent_output_buffer=mesh.allocate([1, 1, 32, 256])),
        lambda: mesh.scatter(x, persistent_output_buffers=[mesh.allocate(SHAPE), part]),
        lambda: mesh.scatter(x, persistent_output_buffers=[intermediate, mesh.allocate([1, 1, 32, 16])]),
        lambda: mesh.halo(image, persistent_output_buffer=mesh.allocate([1, 5, 4, 32], RM)),
    ):
        with pytest.raises(Hazard, match="out of bounds"):
            call()
    mesh.scatter(x, persistent_output_buffers=[intermediate, part])
    mesh.halo(image, persistent_output_buffer=mesh.allocate([1, 6, 4, 32], RM))


def test_more_links_than_the_system_has(mesh):
    x = mesh.allocate(SHAPE)
    for call in (
        lambda: mesh.gather(x, num_links=2),
        lambda: ttnn.reduce_scatter(x, 3, cluster_axis=1, num_links=4),
        lambda: mesh.halo(mesh.allocate([4, 4, 4, 32], RM), num_links=[2]),
    ):
        with pytest.raises(Hazard, match=r"has 1 between neighbours.*hang"):
            call()


def test_links_can_be_raised(open_mesh):
    mesh = open_mesh(links=2)
    assert mesh.gather(mesh.allocate(SHAPE), num_links=2).shape[3] == 512


def test_ring_on_a_line_fabric(mesh):
    with pytest.raises(Hazard, match=r"FABRIC_1D.*deadlock"):
        mesh.gather(mesh.allocate(SHAPE), topology=RING)


def test_a_ring_fabric_serves_all_but_halos(open_mesh):
    mesh = open_mesh((1, 8), fabric="ring")
    x = torch.randn(1, 1, 32, 256)
    whole = mesh.gather(mesh.up(x, (None, 3)), topology=RING)
    buffers = [mesh.allocate([1, 1, 32, 256]), mesh.allocate([1, 1, 32, 32])]
    mesh.check(mesh.scatter(whole, topology=RING, persistent_output_buffers=buffers), 8 * x, 3)
    with pytest.raises(Hazard, match="no Ring form"):
        mesh.halo(mesh.allocate([1, 4, 4, 32], RM), topology=RING)


def test_reduce_scatter_that_drops_data(mesh):
    x = mesh.allocate([1, 1, 32, 127])
    for call in (lambda: mesh.scatter(x), lambda: ttnn.reduce_scatter(x, 3, cluster_axis=1)):
        with pytest.raises(Hazard, match="drop the last 3"):
            call()
    mesh.scatter(mesh.allocate([1, 1, 32, 124]))


def test_a_halo_pixel_beyond_one_packet(mesh):
    with pytest.raises(Hazard, match="pixels of 4416 bytes"):
        mesh.halo(mesh.allocate([1, 2, 2, 2208], RM))
    mesh.halo(mesh.allocate([1, 2, 2, 2176], RM))


def test_reshards_that_silicon_cannot_do(mesh):
    with pytest.raises(Hazard, match="rank 3"):
        mesh.reshard(mesh.allocate([4, 4, 32], RM), 0, 16)
    x = mesh.allocate([4, 1, 4, 32], RM)
    with pytest.raises(Hazard, match="2 hops"):
        mesh.reshard(x, 0, 4)
    with pytest.raises(Hazard, match="offset of 4"):
        mesh.reshard(x, 4, 16)
    mesh.reshard(x, 3, 16)


@pytest.mark.parametrize(("held", "offset", "length"), [(4, 3, 10), (8, 0, 8)], ids=["hangs", "overruns"])
def test_a_reshard_that_leaves_a_chip_none_of_its_rows(open_mesh, held, offset, length):
    mesh = open_mesh((1, 2))
    with pytest.raises(Hazard, match="leaves chip 1 none of its own rows"):
        mesh.reshard(mesh.allocate([held, 4, 4, 32], RM), offset, length)


def test_a_reshard_of_misaligned_or_large_pixels(mesh):
    for channels, message in ((3, "6 bytes, which is no multiple of 32"), (2208, "a packet holds")):
        with pytest.raises(Hazard, match=message):
            mesh.reshard(mesh.allocate([4, 1, 4, channels], RM), 1, 16)
    mesh.reshard(mesh.allocate([4, 1, 4, 16], RM), 1, 16)


def test_a_reshard_on_a_2d_fabric(open_mesh):
    with fabric_2d():
        mesh = open_mesh((2, 4))
    with pytest.raises(Hazard, match="FABRIC_2D needs a route"):
        mesh.reshard(mesh.allocate([4, 1, 4, 32], RM), 1, 16)


def test_ring_on_half_of_a_ring_needs_the_staging_of_a_line(open_mesh):
    mesh = open_mesh((1, 4), fabric="ring")
    x, part = mesh.allocate(SHAPE), mesh.allocate([1, 1, 32, 32])
    with pytest.raises(Hazard, match="dim 0 doubled"):
        mesh.scatter(x, topology=RING, persistent_output_buffers=[mesh.allocate(SHAPE), part])


def test_host_work_in_a_warm_forward(mesh):
    x, host = mesh.allocate(SHAPE), ttnn.from_torch(torch.ones(SHAPE), ttnn.bfloat16, layout=ttnn.TILE_LAYOUT)
    with warm():
        for call in (
            lambda: mesh.up(torch.ones(SHAPE)),
            lambda: host.to(mesh.device),
            lambda: ttnn.copy_host_to_device_tensor(host, x),
            lambda: ttnn.zeros(SHAPE, device=mesh.device),
            lambda: mesh.semaphores(1),
            lambda: ttnn.synchronize_device(mesh.device),
            lambda: x.cpu(),
        ):
            with pytest.raises(Hazard, match="breaks trace capture"):
                call()
        ttnn.deallocate(ttnn.neg(x))
    with warm(allow_sync=True):
        ttnn.synchronize_device(mesh.device)
    mesh.up(torch.ones(SHAPE))
