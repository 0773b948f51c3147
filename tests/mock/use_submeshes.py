"""Uses a mesh beside its submeshes. It runs as a process of its own, since what it guards against aborts one."""

import torch

from shardwright.testing import mock_mesh


def use(device):
    import ttnn

    x = torch.arange(32.0 * device.shape[1]).expand(1, 1, 32, -1)
    mapper = ttnn.ShardTensor2dMesh(device, tuple(device.shape), (None, 3))
    shards = ttnn.from_torch(x, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device, mesh_mapper=mapper)
    whole = ttnn.all_gather(ttnn.neg(shards), dim=3, cluster_axis=1)
    assert torch.equal(ttnn.to_torch(ttnn.get_device_tensors(whole)[0]).float(), -x)
    return whole


def main():
    for closes_them_itself in (False, True):
        with mock_mesh("t3k", (2, 4)) as device:
            import ttnn

            halves = device.create_submeshes(ttnn.MeshShape(1, 4))
            pair = halves[1].create_submesh(ttnn.MeshShape(1, 2), ttnn.MeshCoordinate(0, 2))
            assert pair.get_device_ids() == device.get_device_ids()[6:]
            assert [half.id() for half in device.get_submeshes()] == [half.id() for half in halves]
            results = [use(mesh) for mesh in (device, *halves, pair, device)]
            use(device.create_submesh(ttnn.MeshShape(2, 2)))  # and dropped at once
            if closes_them_itself:
                device.quiesce_devices()
                for submesh in (pair, *halves):
                    ttnn.close_mesh_device(submesh)
                use(device)
        print("closed with", len(results), "tensors alive")


if __name__ == "__main__":
    main()
