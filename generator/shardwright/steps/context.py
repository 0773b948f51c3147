"""What a layer is planned for: the mesh, the roles of its axes, and the settings that it inherits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Literal, TypeVar, get_args

from shardwright.errors import PlanError
from shardwright.graph.blueprint import Split
from shardwright.graph.types import TensorType
from shardwright.manifest.document import Host
from shardwright.manifest.fields import Record
from shardwright.manifest.layer import Compute, LayerSpec, Precision
from shardwright.manifest.mesh import SPATIAL_ROLES, CollectivePins, MeshSpec, Role, Sync, unshareable
from shardwright.steps.precision import PRESETS, Preset
from shardwright.target.hardware import SYSTEMS, TILE, Chip, DType, Layout, System, Topology, div_up, round_up
from shardwright.target.placement import REPLICATED, MeshShape, Shape, Shard, TensorSpec, with_axes
from shardwright.target.shared_axes import can_be_shared, factors, real_shape

Roles = tuple[Role | None, ...]  # of axis 0 and axis 1, and where one is shared, of their inner parts
Chunk = Literal["first", "later"]  # of a video

BATCH, HEIGHT, WIDTH, CHANNELS = range(4)
SEQUENCE, FEATURES = WIDTH, CHANNELS
IMAGE_DIMS: dict[Role, int] = {"batch": BATCH, "time": BATCH, "height": HEIGHT, "width": WIDTH, "tensor": CHANNELS}
_ROLES: dict[str | None, Role] = {"features": "tensor", **{role: role for role in get_args(Role) if role != "tensor"}}

# Global semaphores take a little of every core's L1. This holds ours; a pipeline's own count as `l1_reserve`.
SEMAPHORE_L1_BYTES = 2048


def role_of(dim: str | None) -> Role | None:
    """The role that splits a dim of this name. One that a manifest has named itself has none."""
    return _ROLES.get(dim)


def roles_of(parallel: Mapping[Role, tuple[int, ...]]) -> Roles:
    """Of two roles on one axis, the one whose dim comes first has the outer part."""
    on_axes = [[role for role in (*SPATIAL_ROLES, *parallel) if axis in parallel.get(role, ())] for axis in (0, 1)]
    first, second = ([*dict.fromkeys(roles), None, None] for roles in on_axes)
    return (first[0], second[0], first[1], second[1]) if first[1] or second[1] else (first[0], second[0])


@dataclass(frozen=True)
class Mesh:
    name: str
    system: System
    chip: Chip
    shape: MeshShape
    fabric: Topology
    links: int
    l1_small_size: int
    l1_reserve: int
    dram_reserve: int

    @classmethod
    def from_spec(cls, name: str, spec: MeshSpec) -> "Mesh":
        system = SYSTEMS[spec.system]
        chip = Chip(system.chip.arch, *spec.grid) if spec.grid else system.chip
        shape, links = spec.shape or system.shapes[0], spec.links or system.links
        return cls(
            name, system, chip, shape, spec.fabric, links, spec.l1_small_size, spec.l1_reserve, spec.dram_reserve
        )

    @property
    def real_shape(self) -> tuple[int, int]:
        return real_shape(self.shape)

    def view_for(self, roles: Roles) -> "Mesh":
        """With an axis for each of the roles."""
        shape: MeshShape = self.real_shape
        if len(roles) > 2:
            for axis in (0, 1):
                if roles[axis + 2] and not can_be_shared(shape[axis]):
                    raise PlanError(unshareable(axis, shape[axis]), "parallel")
            rows, columns = (
                factors(chips) if role else (chips, 1) for chips, role in zip(shape, roles[2:], strict=True)
            )
            shape = (rows[0], columns[0], rows[1], columns[1])
        return self if shape == self.shape else replace(self, shape=shape)

    @property
    def chips(self) -> int:
        return prod(self.shape)

    @property
    def l1_budget(self) -> int:
        """Bytes per core that a step may use."""
        semaphores = SEMAPHORE_L1_BYTES if self.chips > 1 else 0
        return self.chip.arch.l1_bytes - self.l1_small_size - self.l1_reserve - semaphores

    @property
    def dram_budget(self) -> int:
        return self.chip.arch.dram_bytes - self.dram_reserve

    @property
    def matmul_chip(self) -> Chip:
        """The cores that a matmul may use."""
        columns, rows = self.system.matmul_grid or (self.chip.columns, self.chip.rows)
        return replace(self.chip, columns=min(columns, self.chip.columns), rows=min(rows, self.chip.rows))

    def wraps(self, axis: int) -> bool:
        return self.fabric == "ring" and self.system.wraps(self.real_shape, axis)


@dataclass(frozen=True)
class Context:
    mesh: Mesh
    roles: Roles
    sync: Sync
    collectives: CollectivePins
    compute: Compute
    host: Host = "standalone"
    roles_are_auto: bool = False
    roles_are_pinned: bool = False  # by a layer's own `parallel`, so that the search may not vary them
    dims: tuple[str | None, ...] = ("batch", "height", "width", "features")  # of the layer's first input, on the device
    dtype: DType = "bfloat16"
    weight_dtype: DType = "bfloat16"
    given_weight_dtype: DType | None = None  # as the manifest has it
    precision: Precision = "balanced"
    fuse: bool = True
    next_layout: Layout | None = None  # what the consumer of the result would like, where that comes for free
    chosen_split: Split | None = None  # by the search, for a layer whose `split` is `auto`
    chunk: Chunk | None = None  # None: tensors hold all their frames
    slack: int = 0  # extra padding, which tells this input shape from another that chips would hold alike

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.roles, self.dims, self.dtype, self.next_layout, self.chosen_split, self.slack, self.compute))

    @property
    def _own_precision(self) -> Precision:
        """A layer that asks for float32 gets all that the chip can give."""
        return "accurate" if "float32" in (self.dtype, self.weight_dtype) else self.precision

    @property
    def preset(self) -> Preset:
        return PRESETS[self._own_precision]

    @property
    def matrix_dtype(self) -> DType:
        """Of projections' weights, which alone can have bfloat4_b."""
        return self.given_weight_dtype or self.preset.matrix_dtype

    def within(self, spec: LayerSpec) -> "Context":
        """For the layer `spec`, whose own settings replace inherited ones."""
        own = self
        if isinstance(spec.parallel, dict):
            own = replace(self, roles=roles_of(spec.parallel), roles_are_auto=False, roles_are_pinned=True)
            if self.mesh.view_for(own.roles).shape != self.mesh.shape:
                message = "an axis is shared by two roles in all of a module's layers, or in none."
                raise PlanError(
                    f"{message} Leave `parallel` out here, or share the axis as the module does.", "parallel"
                )
        return replace(
            own,
            dtype=spec.dtype or self.dtype,
            weight_dtype="bfloat8_b" if spec.weight_dtype == "bfloat4_b" else spec.weight_dtype or self.weight_dtype,
            given_weight_dtype=spec.weight_dtype or self.given_weight_dtype,
            precision=spec.precision or self.precision,
            compute=_overlaid(self.compute, spec.compute),
            sync=spec.sync or self.sync,
            collectives=_overlaid(self.collectives, spec.collectives),
            fuse=self.fuse if spec.fuse is None else spec.fuse,
            next_layout=spec.output_layout or self.next_layout,
            chosen_split=None,
        )

    def calling(self, spec: LayerSpec, inputs: Mapping[str, TensorType]) -> "Context":
        return self.within(spec).for_type(next(iter(inputs.values())))

    def for_type(self, its_type: TensorType) -> "Context":
        return self if its_type.device_names == self.dims else replace(self, dims=its_type.device_names)

    def with_roles(self, roles: Roles) -> "Context":
        return self if roles == self.roles else replace(self, roles=roles)

    def with_next_layout(self, layout: Layout | None) -> "Context":
        return self if layout == self.next_layout else replace(self, next_layout=layout)

    def with_split(self, split: Split | None) -> "Context":
        return self if split == self.chosen_split else replace(self, chosen_split=split)

    @property
    def without_slack(self) -> "Context":
        return replace(self, slack=0)

    @cached_property
    def for_routing(self) -> "Context":
        """With only what a conversion or a function depends on, once its placements are given."""
        settings = self.sync, self.collectives, self.compute
        return Context(self.mesh, (None, None), *settings, dtype=self.dtype, precision=self._own_precision)

    def roles_keeping(self, spec: TensorSpec, its_type: TensorType) -> Roles:
        """Those under which a layer leaves this tensor's rows as they are split, or whole."""
        return tuple(
            role_of(its_type.device_names[on.dim]) if isinstance(on, Shard) else role if role == "tensor" else None
            for on, role in zip(spec.placement, self.roles, strict=True)
        )

    def type_of(self, spec: TensorSpec) -> TensorType:
        """Of a tensor with the dims of the layer's input."""
        sizes = {name: size for name, size in zip(self.dims, spec.shape, strict=True) if name}
        return TensorType(tuple(sizes), tuple(sizes.values()))

    @property
    def all_dims(self) -> tuple[int, ...]:
        return tuple(range(len(self.dims)))

    @property
    def tokens(self) -> bool:
        """Whether the input is [B, S, D] or shorter, and not an image."""
        return self.dims[HEIGHT] is None

    def axes(self, dim: int) -> tuple[int, ...]:
        """The axes of more than one chip whose role splits `dim`. Without a dim of time, frames are the batch."""
        name = self.dims[dim]
        wanted = ("batch", "time") if name == "batch" and "time" not in self.dims else (role_of(name),)
        return tuple(
            axis for axis, role in enumerate(self.roles) if role and role in wanted and self.mesh.shape[axis] > 1
        )

    def chips(self, dim: int) -> int:
        return prod(self.mesh.shape[axis] for axis in self.axes(dim))

    def whole(self, shape: Shape, layout: Layout = "tile") -> TensorSpec:
        """A tensor of the layer's dtype that every chip holds all of."""
        return TensorSpec(shape, shape, self.dtype, "tile", REPLICATED, self.mesh.shape).in_layout(layout)

    def split(
        self,
        spec: TensorSpec,
        dims: tuple[int, ...],
        multiples: Mapping[int, int] | None = None,
        layout: Layout = "tile",
    ) -> TensorSpec:
        """`spec` in the layer's dtype, with `dims` split over the axes of their roles, and the rest whole.

        A shard's length is a multiple of its dim's entry in `multiples`: by default a tile for tokens, and otherwise
        1. A dim that is already split so keeps its padding, and need not move. A length of 1 stays whole.
        """
        multiples = {SEQUENCE: TILE if self.tokens else 1, **(multiples or {})}
        dims = tuple(dim for dim in dims if self.axes(dim) and spec.shape[dim] > 1)
        slack_dim = max((dim for dim in dims if dim != len(spec.shape) - 1), key=spec.shape.__getitem__, default=None)
        placement, padded = REPLICATED, list(spec.shape)
        for dim in dims:
            placement = with_axes(placement, self.axes(dim), Shard(dim))
            chips, multiple = self.chips(dim), multiples.get(dim, 1)
            if spec.axes(dim) == self.axes(dim) and spec.local[dim] % multiple == 0:
                padded[dim] = spec.padded[dim]
            else:
                slack = self.slack * multiple if dim == slack_dim else 0
                padded[dim] = chips * (round_up(div_up(spec.shape[dim], chips), multiple) + slack)
        return replace(self.whole(spec.shape, layout), padded=tuple(padded), placement=placement).soiled()


Settings = TypeVar("Settings", bound=Record)


def _overlaid(inherited: Settings, own: Settings) -> Settings:
    given = {name: value for name, value in own if value is not None}
    return inherited.model_copy(update=given) if given else inherited
