import pytest
import torch
import ttnn

from shardwright.mock import session, store
from shardwright.testing import FreedTensor, MockError, UnknownValues, UnwrappedOp

TILE = ttnn.TILE_LAYOUT


@pytest.mark.parametrize("rounding", [True, False])
def test_every_way_up_and_down_carries_values(open_mesh, rounding, tmp_path):
    mesh = open_mesh((2, 4), rounding=rounding)
    device, mapper = mesh.device, mesh.mapper((0, 3))
    composer = ttnn.ConcatMesh2dToTensor(device, (2, 4), (0, 3))
    x = torch.randn(2, 1, 20, 160)
    expected = x.bfloat16() if rounding else x
    host = ttnn.from_torch(x, ttnn.bfloat16, layout=TILE, mesh_mapper=mapper)
    written = mesh.allocate([1, 1, 20, 40])
    ttnn.copy_host_to_device_tensor(host, written)
    uploads = [
        mesh.up(x, (0, 3)),
        ttnn.to_device(host, device),
        host.to(device),
        ttnn.to_device(ttnn.to_layout(host, ttnn.ROW_MAJOR_LAYOUT), device),
        ttnn.as_tensor(x, ttnn.bfloat16, device=device, memory_config=ttnn.DRAM_MEMORY_CONFIG, mesh_mapper=mapper),
        ttnn.distribute_tensor(ttnn.from_torch(x, ttnn.bfloat16), mapper, device),
        written,
    ]
    for tensor in uploads:
        assert torch.equal(ttnn.to_torch(tensor, mesh_composer=composer), expected)
    y = ttnn.neg(uploads[0])
    assert torch.equal(y.cpu().to_torch(mesh_composer=composer), -expected)
    assert torch.equal(ttnn.aggregate_tensor(y, composer).to_torch(), -expected)
    for source in (y, ttnn.from_device(y)):
        assert torch.equal(ttnn.to_torch(ttnn.get_device_tensors(source)[6]), -expected[1:, ..., 80:120])
    ttnn.dump_tensor(tmp_path / "y.tensorbin", y)
    loaded = ttnn.load_tensor(tmp_path / "y.tensorbin", device=device)
    assert torch.equal(ttnn.to_torch(loaded, mesh_composer=composer).bfloat16(), -x.bfloat16())


def test_the_cache_of_as_tensor_carries_values(open_mesh, tmp_path):
    mesh = open_mesh(rounding=True)
    x = torch.randn(32, 128).bfloat16()
    options = {"memory_config": ttnn.DRAM_MEMORY_CONFIG, "cache_file_name": tmp_path / "x", "device": mesh.device}
    for source in (x, torch.zeros_like(x)):
        mesh.check(ttnn.as_tensor(source, ttnn.bfloat16, mesh_mapper=mesh.mapper((None, 1)), **options), x, 1)


def test_the_tensor_constructor_is_seen_only_on_the_host(chip):
    x = torch.randn(32, 32)
    chip.check(ttnn.Tensor(x, ttnn.float32).to(TILE).to(chip.device), x)
    with pytest.raises(UnknownValues, match=r"ttnn\.Tensor\(device"):
        ttnn.to_torch(ttnn.Tensor(x, ttnn.float32, device=chip.device))


def test_tensors_that_ttnn_fills(mesh):
    options = {"dtype": ttnn.bfloat16, "layout": TILE, "device": mesh.device}
    ones = torch.ones(3, 40)
    mesh.check(ttnn.zeros([3, 40], **options), 0 * ones)
    mesh.check(ttnn.ones([3, 40], **options), ones)
    mesh.check(ttnn.full([3, 40], 2.5, **options), 2.5 * ones)
    mesh.check(ttnn.full_like(mesh.allocate([3, 40]), 3.0), 3 * ones)
    mesh.check(ttnn.ones_like(mesh.allocate([3, 40], ttnn.ROW_MAJOR_LAYOUT)), ones)
    mesh.check(ttnn.arange(2, 10, 2, device=mesh.device), torch.arange(2, 10, 2))


@pytest.mark.parametrize("dtype", [ttnn.bfloat16, ttnn.bfloat8_b, ttnn.bfloat4_b, ttnn.float32])
def test_rounding_is_that_of_ttnn_on_the_host(open_mesh, dtype):
    chip = open_mesh((1, 1), rounding=True)
    x = torch.randn(40, 72) * torch.logspace(-4, 4, 40)[:, None]
    expected = ttnn.from_torch(x, dtype, layout=TILE).to_torch()
    cast = ttnn.typecast(chip.up(x, dtype=ttnn.float32), dtype)
    for tensor in (chip.up(x, dtype=dtype), cast):
        chip.check(ttnn.typecast(tensor, ttnn.float32), expected, tolerance=0)


def test_a_source_may_change_after_its_upload(chip):
    x = torch.ones(32, 32)
    tensor = chip.rows(x, dtype=ttnn.float32)
    x.zero_()
    ttnn.to_torch(tensor).zero_()
    chip.check(tensor, torch.ones(32, 32))


def test_unknown_values_spread_and_cannot_be_downloaded(mesh):
    known = mesh.up(torch.ones(1, 1, 32, 32))
    y = mesh.gather(ttnn.add(known, mesh.allocate([1, 1, 32, 32])))
    with pytest.raises(UnknownValues, match="only allocated"):
        mesh.chips(y)


def test_a_reused_address_does_not_inherit_values(chip):
    first = chip.rows(torch.ones(32, 32).bfloat16())
    address = first.buffer_address()
    del first
    second = chip.allocate([32, 32], ttnn.ROW_MAJOR_LAYOUT)
    assert second.buffer_address() == address
    with pytest.raises(UnknownValues):
        ttnn.to_torch(second)


def test_without_values_any_local_op_runs(open_mesh):
    mesh = open_mesh(values=False)
    y = ttnn.erfinv(mesh.up(torch.ones(1, 1, 32, 32)))
    with pytest.raises(UnknownValues, match="values=False"):
        mesh.chips(y)
    with pytest.raises(UnwrappedOp, match=r"collective ttnn\.all_broadcast"):
        ttnn.all_broadcast(y, cluster_axis=1)


def test_what_has_no_wrapper_is_an_error(chip):
    x = chip.up(torch.ones(32, 32))
    with pytest.raises(UnwrappedOp, match=r"ttnn\.erfinv"):
        ttnn.erfinv(x)
    with pytest.raises(UnwrappedOp, match="`groups`"):
        ttnn.concat([x, x], 1, groups=2)
    with pytest.raises(UnwrappedOp, match="activation erfinv"):
        ttnn.add(x, x, activations=[ttnn.UnaryOpType.ERFINV])
    with pytest.raises(TypeError):
        ttnn.add(x, x, colour="red")


def test_a_freed_tensor_raises(chip):
    x = chip.up(torch.ones(1, 32, 32))
    ttnn.deallocate(ttnn.reshape(x, (32, 32)))
    for use in (ttnn.neg, ttnn.to_torch, lambda t: t + 1, lambda t: t.cpu(), lambda t: ttnn.concat([t, t], 0)):
        with pytest.raises(FreedTensor, match="view"):
            use(x)
    ttnn.deallocate(x)


@pytest.mark.parametrize("values", [True, False])
def test_a_view_is_freed_with_its_base(open_mesh, values):
    chip = open_mesh((1, 1), values=values)
    base = chip.up(torch.ones(1, 32, 32))
    view = ttnn.reshape(base, (32, 32))
    ttnn.deallocate(base)
    assert view.is_allocated()  # so ttnn would read whatever lies there next
    with pytest.raises(FreedTensor):
        ttnn.neg(view)


def test_a_view_outlives_a_base_that_is_only_dropped(chip):
    base = chip.up(torch.ones(1, 32, 32))
    view = ttnn.reshape(base, (32, 32))
    base.deallocate(force=False)
    del base
    chip.check(view, torch.ones(32, 32))


def test_freeing_a_stale_view_spares_the_next_tensor_at_its_address(chip):
    base = chip.rows(torch.ones(1, 32, 32).bfloat16())
    view, address = ttnn.reshape(base, (32, 32)), base.buffer_address()
    ttnn.deallocate(base)
    successor = chip.rows(torch.ones(1, 32, 32).bfloat16())
    ttnn.deallocate(view)
    assert successor.buffer_address() == address
    chip.check(successor, torch.ones(1, 32, 32))


def test_what_would_crash_the_mock_raises(mesh):
    with pytest.raises(MockError, match="only some chips"):
        ttnn.neg(ttnn.get_device_tensors(mesh.up(torch.ones(32, 32)))[1])
    with pytest.raises(MockError, match="3 of 4 chips"):
        ttnn.from_torch(
            torch.ones(3, 5), ttnn.bfloat16, device=mesh.device, mesh_mapper=ttnn.ShardTensorToMesh(mesh.device, 0)
        )
    with pytest.raises(MockError, match="warm"):
        ttnn.begin_trace_capture(mesh.device, cq_id=0)


def test_replicated_values_are_held_once(open_mesh):
    mesh = open_mesh((2, 4))
    y = ttnn.relu(mesh.up(torch.randn(1, 1, 32, 128), (None, 3)))
    assert len(set(session.active.on_device.find(y).contents.shards)) == 4
    assert len(set(session.active.on_device.find(mesh.gather(y)).contents.shards)) == 1


def test_values_go_with_their_buffers(chip, monkeypatch):
    monkeypatch.setattr(store, "SWEEP_BYTES", 0)
    table = session.active.on_device
    kept, freed, *dropped = (chip.up(torch.ones(32, 32)) for _ in range(6))
    ttnn.deallocate(freed)
    assert len(table) == 5
    del dropped
    negated = ttnn.neg(kept)
    assert len(table) == 2
    chip.check(negated + kept, torch.zeros(32, 32))


def test_unrounded_host_values_go_with_their_tensors(chip):
    kept = ttnn.from_torch(torch.full((2, 2), 1.001), ttnn.bfloat16)
    for _ in range(5):
        ttnn.from_torch(torch.ones(2, 2), ttnn.bfloat16)
    assert len(session.active.on_host) == 2
    assert torch.equal(ttnn.to_torch(kept[1:]), torch.full((1, 2), 1.001))


def test_more_downloads_than_ttnns_own_mock_survives(chip):
    x = chip.rows(torch.ones(1, 2))
    hosts = [ttnn.from_device(x) for _ in range(8200)]
    assert ttnn.to_torch(hosts[-1]).tolist() == [[1, 1]]
