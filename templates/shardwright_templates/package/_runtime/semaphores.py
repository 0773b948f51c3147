"""Semaphores for collectives, from the pipeline's own manager wherever it has them."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any
from weakref import WeakValueDictionary

import ttnn

from .errors import Unplanned

_BANK_SIZES = {"gather": 2, "reduce_scatter": 3, "barrier": 1, "halo": 1, "reshard": 1}
# The methods of tt_dit's CCLManager and tt_transformers' TT_CCL that give each bank.
_METHODS = {
    "gather": ("get_ag_ping_pong_semaphore", "get_and_cycle_ag_semaphore_handles"),
    "reduce_scatter": ("get_rs_ping_pong_semaphore", "get_and_cycle_rs_semaphore_handles"),
    "barrier": ("get_barrier_semaphore", "get_and_cycle_barrier_semaphore_handle"),
    "halo": ("get_np_ping_pong_semaphore",),
    "reshard": ("get_sr_ping_pong_semaphore",),
}


class _OwnBanks:
    """Two banks for each axis and op, taken in turn, since a chip may begin a call while another is in the last."""

    def __init__(self, device: ttnn.MeshDevice) -> None:
        grid = device.compute_with_storage_grid_size()
        cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(grid.x - 1, grid.y - 1))])

        def bank(size: int) -> Any:
            semaphores = [ttnn.create_global_semaphore(device, cores, 0) for _ in range(size)]
            return semaphores if size > 1 else semaphores[0]

        self._turns = {
            (name, axis): cycle([bank(size), bank(size)])
            for name, size in _BANK_SIZES.items()
            for axis in (0, 1)
            if device.shape[axis] > 1
        }
        ttnn.synchronize_device(device)  # a signal to a chip that has not yet zeroed its semaphore would be lost

    def take(self, name: str, axis: int) -> Any:
        return next(self._turns[name, axis])


_shared: WeakValueDictionary[int, _OwnBanks] = WeakValueDictionary()


class Semaphores:
    """Each method takes a mesh axis, and gives the next bank of its kind."""

    gather: Callable[[int], Any]
    reduce_scatter: Callable[[int], Any]
    barrier: Callable[[int], Any]
    halo: Callable[[int], Any]
    reshard: Callable[[int], Any]

    def __init__(self, device: ttnn.MeshDevice, manager: Any, *banks: str) -> None:
        """`banks` names those that the layer uses. Any that `manager` lacks are shared by all layers on `device`."""
        if manager is not None and _method(manager, "gather") is None:
            name = type(manager).__name__
            raise TypeError(f"`ccl_manager` must be tt_dit's CCLManager, tt_transformers' TT_CCL or None, not {name}.")
        if getattr(manager, "mesh_device", device).id() != device.id():
            raise ValueError("`ccl_manager` was made for another mesh device. Pass the one of this mesh, or None.")
        if "reshard" in banks and "2D" in (fabric := ttnn.get_fabric_config().name):
            raise Unplanned(
                f"this layer calls slice_reshard_async, whose packets get no route on {fabric}. Open the device with "
                "FABRIC_1D or FABRIC_1D_RING, or give its `reshard` the pin `form: gathered` and generate again."
            )
        for bank in banks:
            setattr(self, bank, _method(manager, bank) or partial(_own_banks(device).take, bank))


def _method(manager: Any, bank: str) -> Any:
    return next((getattr(manager, name) for name in _METHODS[bank] if hasattr(manager, name)), None)


def _own_banks(device: ttnn.MeshDevice) -> _OwnBanks:
    if (banks := _shared.get(device.id())) is None:
        banks = _shared[device.id()] = _OwnBanks(device)
    return banks
