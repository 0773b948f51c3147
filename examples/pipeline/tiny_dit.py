"""A small stand-in for tt_dit, with the behaviour that generated layers meet there."""

from abc import ABC, abstractmethod
from itertools import cycle
from pathlib import Path

import ttnn


class Parameter:
    def __init__(
        self, *, total_shape, device, layout=ttnn.TILE_LAYOUT, dtype=ttnn.bfloat16, mesh_axes=None, on_host=False
    ):
        self.total_shape, self.device, self.layout, self.dtype = tuple(total_shape), device, layout, dtype
        self.mesh_axes = tuple(mesh_axes or [None] * len(total_shape))
        self.on_host = on_host
        self._home = None if on_host else device
        self._tensor = None

    @property
    def data(self):
        if self._tensor is None:
            raise RuntimeError("this parameter is not loaded")
        return self._tensor

    def load_torch_tensor(self, whole):
        assert tuple(whole.shape) == self.total_shape
        dims = [self.mesh_axes.index(axis) if axis in self.mesh_axes else None for axis in (0, 1)]
        mapper = ttnn.ShardTensor2dMesh(self.device, tuple(self.device.shape), dims)
        self._tensor = ttnn.from_torch(whole, self.dtype, layout=self.layout, device=self._home, mesh_mapper=mapper)

    def save(self, path):
        ttnn.dump_tensor(path, self.data)

    def load(self, path):
        self._tensor = ttnn.load_tensor(path, device=self._home)

    def deallocate(self):
        if self._tensor is not None:
            ttnn.deallocate(self._tensor)
        self._tensor = None


class Module(ABC):
    """A parent sees only instances of this class, and gives them a state dict through a private method."""

    def __init__(self):
        self._loaded = False
        self._on_eviction = []

    @abstractmethod
    def forward(self, *args, **kwargs): ...

    def __call__(self, *args, **kwargs):
        return self.forward(*args, **kwargs)

    def named_children(self):
        yield from self._members(Module)

    def named_parameters(self):
        yield from self._members(Parameter)

    def is_loaded(self):
        return self._loaded

    def load_torch_state_dict(self, state_dict, *, strict=True):
        missing, unexpected = [], []
        self._fill(dict(state_dict), "", missing, unexpected)
        if strict and missing + unexpected:
            raise ValueError(f"missing {missing}, unexpected {unexpected}")
        return missing, unexpected

    def save(self, directory, /, *, prefix=""):
        Path(directory).mkdir(parents=True, exist_ok=True)
        for name, member in self._members(Module | Parameter):
            if isinstance(member, Module):
                member.save(directory, prefix=f"{prefix}{name}.")
            else:
                member.save(Path(directory, f"{prefix}{name}.tensorbin"))

    def load(self, directory, /, *, prefix=""):
        """`_prepare_torch_state` is not called, and nothing is known of the files' layout."""
        for name, member in self._members(Module | Parameter):
            if isinstance(member, Module):
                member.load(directory, prefix=f"{prefix}{name}.")
            else:
                member.load(Path(directory, f"{prefix}{name}.tensorbin"))
        self._loaded = True

    def register_eviction_hook(self, hook):
        self._on_eviction.append(hook)

    def deallocate_weights(self):
        for _, member in self._members(Module | Parameter):
            (member.deallocate_weights if isinstance(member, Module) else member.deallocate)()
        self._loaded = False
        for hook in self._on_eviction:
            hook()

    def _prepare_torch_state(self, state):  # noqa: B027
        """A layer may edit `state` here."""

    def _members(self, kind):
        return [(name, member) for name, member in vars(self).items() if isinstance(member, kind)]

    def _fill(self, state, path, missing, unexpected):
        self._prepare_torch_state(state)
        for name, member in self._members(Module | Parameter):
            if isinstance(member, Module):
                keys = [key for key in state if key.startswith(f"{name}.")]
                own = {key.removeprefix(f"{name}."): state.pop(key) for key in keys}
                member._fill(own, f"{path}{name}.", missing, unexpected)
            elif name in state:
                member.load_torch_tensor(state.pop(name))
            else:
                missing.append(path + name)
        unexpected += (path + key for key in state)
        self._loaded = True


class ModuleList(Module):
    def __init__(self, modules=()):
        super().__init__()
        vars(self).update({str(index): module for index, module in enumerate(modules)})

    def __getitem__(self, index):
        return self._members(Module)[index][1]

    def forward(self):
        raise TypeError("call the modules of a list one by one")


def in_turn(mesh_device, size):
    """A method that gives one of two banks of `size` semaphores for a mesh axis, and the other the next time."""
    grid = mesh_device.compute_with_storage_grid_size()
    cores = ttnn.num_cores_to_corerangeset(grid.x * grid.y, grid)
    banks = [[ttnn.create_global_semaphore(mesh_device, cores, 0) for _ in range(size)] for _ in range(4)]
    banks = [bank if size > 1 else bank[0] for bank in banks]
    by_axis = (cycle(banks[:2]), cycle(banks[2:]))
    return lambda mesh_axis: next(by_axis[mesh_axis])


class CCLManager:
    def __init__(self, mesh_device):
        self.mesh_device = mesh_device
        self.get_ag_ping_pong_semaphore = in_turn(mesh_device, 2)
        self.get_rs_ping_pong_semaphore = in_turn(mesh_device, 3)
        self.get_barrier_semaphore = in_turn(mesh_device, 1)
        self.get_np_ping_pong_semaphore = in_turn(mesh_device, 1)
        self.get_sr_ping_pong_semaphore = in_turn(mesh_device, 1)
        ttnn.synchronize_device(mesh_device)
