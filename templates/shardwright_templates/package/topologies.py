"""For ttnn's own record of how a tensor is split, which has room for one dim on each axis."""

import ttnn


def forget_split(tensor: ttnn.Tensor, *, axis: int) -> None:
    """Lets `mesh_partition` record another dim for a shared axis. It would log an error, or in strict mode raise it."""
    old, shape = tensor.tensor_topology(), tensor.device().shape
    placements = list(old.placements())
    if len(placements) == 1:  # one dim over both axes
        placements *= 2
    placements[axis] = ttnn.PlacementReplicate()
    tensor.update_tensor_topology(ttnn.TensorTopology(shape, placements, old.mesh_coords()))
