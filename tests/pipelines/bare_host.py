"""A host with no more than generated layers may count on. A parent loads its children by private methods."""

from pathlib import Path

import ttnn


class Parameter:
    def __init__(
        self, *, total_shape, device, layout=ttnn.TILE_LAYOUT, dtype=ttnn.bfloat16, mesh_axes=(), on_host=False
    ):
        self.data, self._home = None, None if on_host else device
        dims = [mesh_axes.index(axis) if axis in mesh_axes else None for axis in (0, 1)]
        mapper = ttnn.ShardTensor2dMesh(device, tuple(device.shape), dims)
        self._convert = lambda x: ttnn.from_torch(x, dtype, layout=layout, device=self._home, mesh_mapper=mapper)


class Module:
    def __call__(self, *args, **kwargs):
        return self.forward(*args, **kwargs)

    def load_torch_state_dict(self, state_dict):
        self._fill(dict(state_dict))

    def save(self, directory):
        for name, child in self._members(Module):
            child.save(Path(directory, name))
        for name, parameter in self._members(Parameter):
            Path(directory).mkdir(parents=True, exist_ok=True)
            ttnn.dump_tensor(Path(directory, f"{name}.tensorbin"), parameter.data)

    def load(self, directory):
        for name, child in self._members(Module):
            child.load(Path(directory, name))
        for name, parameter in self._members(Parameter):
            parameter.data = ttnn.load_tensor(Path(directory, f"{name}.tensorbin"), device=parameter._home)

    def deallocate_weights(self):
        for _, child in self._members(Module):
            child.deallocate_weights()
        for _, parameter in self._members(Parameter):
            ttnn.deallocate(parameter.data)
            parameter.data = None

    def _prepare_torch_state(self, state):
        pass

    def _members(self, kind):
        return [(name, member) for name, member in vars(self).items() if isinstance(member, kind)]

    def _fill(self, state):
        self._prepare_torch_state(state)
        for name, child in self._members(Module):
            child._fill({key.partition(".")[2]: state[key] for key in state if key.startswith(f"{name}.")})
        for name, parameter in self._members(Parameter):
            parameter.data = parameter._convert(state[name])
