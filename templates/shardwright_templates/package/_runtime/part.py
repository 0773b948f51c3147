"""What every generated class adds to its host's `Module`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import ttnn

from .calls import call_alone, is_within_a_call
from .cases import Planned
from .errors import explain_memory
from .resident import Resident, Residents, allocate, progress_counters
from .tensors import Shape


class Config:
    """A row of a generated file's table: a class, and the literals of one use of it. Calling it builds that layer."""

    def __init__(self, part: Callable[..., "Part"], /, **literals: Any) -> None:
        self._part = part
        vars(self).update(literals)

    def __call__(self, mesh_device: ttnn.MeshDevice, ccl_manager: Any = None) -> "Part":
        return self._part(mesh_device, ccl_manager, self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def in_runs(runs: Iterable[tuple[Callable[..., "Part"], int]]) -> list[Callable[..., "Part"]]:
    """What builds each item of a list, from pairs of a class or a row and how many items in a row it builds."""
    return [make for make, count in runs for _ in range(count)]


class Part(Planned):
    """A layer inside a module. The two were planned together, so it checks only what other callers give it."""

    _continues_video = False  # set by a module that runs in chunks, for each after the first

    def __init__(self, mesh_device: ttnn.MeshDevice, ccl_manager: Any = None, config: Config | None = None) -> None:
        """`config` is its row of the table. That has a `layout_hash` where the class's uses differ in it."""
        super().__init__()
        if config is not None:
            self.config = config
            if hasattr(config, "layout_hash"):
                vars(self)["LAYOUT_HASH"] = config.layout_hash
        self.mesh_device = mesh_device
        self.ccl_manager = ccl_manager
        self._mesh_id = mesh_device.id()
        self._residents = Residents()
        if hasattr(self, "register_eviction_hook"):
            self.register_eviction_hook(self._residents.release)
        else:  # an older tt_dit. A newer one refuses to shard a class that overrides this method.
            vars(self)["deallocate_weights"] = self._deallocate_weights_and_residents

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(super().__call__, *args, **kwargs)

    def resident(self, make: Callable[..., Any], *args: Any, **kwargs: Any) -> Resident:
        """Device tensors that `make` builds at first use. They go when the weights do."""
        self._residents.append(Resident(make, args, kwargs, copies=1))
        return self._residents[-1]

    def in_turn(self, make: Callable[..., Any], *args: Any, **kwargs: Any) -> Resident:
        """Two such, used in turn, so that a fast chip never writes to one that a slow chip still reads."""
        self._residents.append(Resident(make, args, kwargs, copies=2))
        return self._residents[-1]

    def _scratch(self, x: ttnn.Tensor, *, dim: int, axis: int, use: str = "") -> ttnn.Tensor:
        """Where an op that computes while it gathers `x` puts the other chips' shards. All layers share these."""
        shape = list(x.shape)
        shape[dim] *= self.mesh_device.shape[axis]
        return self._residents.shared(
            f"{use} on {axis}", allocate, self.mesh_device, tuple(shape), x.dtype, x.layout, copies=2
        )

    def _progress_counters(self) -> ttnn.Tensor:
        """For a product that reduces its own sums. Without them, each of its programs would keep some L1 for good."""
        return self._residents.shared("counters", progress_counters, self.mesh_device, copies=1)

    @property
    def _title(self) -> str:
        return type(self).__name__

    def _call(self, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.CASES and not is_within_a_call():
            return call_alone(self, call, *args, **kwargs)
        try:
            return call(*args, **kwargs)
        except RuntimeError as error:
            shards = [list(its.shape) for its in (*args, *kwargs.values()) if isinstance(its, ttnn.Tensor)]
            explain_memory(error, f"{self._title}, with {' and '.join(map(str, shards))} on each chip,")
            raise

    def _deallocate_weights_and_residents(self) -> None:
        super().deallocate_weights()
        self._residents.release()


def shard_forms(*tensors: ttnn.Tensor) -> tuple[tuple[Shape, ttnn.DataType, ttnn.Layout, bool], ...]:
    """What tells a part's planned inputs apart, where their shapes do not."""
    return tuple((tuple(tensor.shape), tensor.dtype, tensor.layout, tensor.is_sharded()) for tensor in tensors)


def converted(x: ttnn.Tensor, layout: ttnn.Layout, free_input: bool, **settings: Any) -> tuple[ttnn.Tensor, bool]:
    """A `forward`'s new `x` and `free_input`, for an input in the other layout. The copy is its own to free."""
    copy = ttnn.to_layout(x, layout, **settings)
    if free_input:
        ttnn.deallocate(x)
    return copy, True
