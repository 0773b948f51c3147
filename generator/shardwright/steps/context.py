"""What a layer is planned for: the mesh, the roles of its axes, and the settings that it inherits."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import TypeVar

from shardwright.manifest.document import Host
from shardwright.manifest.fields import Record
from shardwright.manifest.layer import Compute, LayerSpec
from shardwright.manifest.mesh import CollectivePins, MeshSpec, Role, Sync
from shardwright.target.hardware import SYSTEMS, TILE, Chip, DType, Layout, System, Topology, div_up, round_up
from shardwright.target.placement import REPLICATED, MeshShape, Shape, Shard, TensorSpec, with_axes

Roles = tuple[Role | None, Role | None]  # of axis 0 and axis 1

BATCH, HEIGHT, WIDTH, CHANNELS = range(4)
SEQUENCE, FEATURES = WIDTH, CHANNELS
IMAGE_DIMS: dict[Role, int] = {"batch": BATCH, "time": BATCH, "height": HEIGHT, "width": WIDTH, "tensor": CHANNELS}
TOKEN_DIMS: dict[Role, int] = {"batch": BATCH, "time": BATCH, "sequence": SEQUENCE, "tensor": FEATURES}

# Global semaphores take a little of every core's L1. This holds ours; a pipeline's own count as `l1_reserve`.
SEMAPHORE_L1_BYTES = 2048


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
        return self.fabric == "ring" and self.system.wraps(self.shape, axis)


@dataclass(frozen=True)
class Context:
    mesh: Mesh
    roles: Roles
    sync: Sync
    collectives: CollectivePins
    compute: Compute
    host: Host = "standalone"
    roles_are_auto: bool = False
    tokens: bool = False  # the module's input is [B, S, D], and not [N, H, W, C]
    dtype: DType = "bfloat16"
    weight_dtype: DType = "bfloat16"
    next_layout: Layout | None = None  # what the consumer of the result would like, where that comes for free
    slack: int = 0  # extra filler, which tells this input shape from another that chips would hold alike

    def within(self, spec: LayerSpec) -> "Context":
        """For the layer `spec`, whose own settings replace inherited ones."""
        return replace(
            self,
            dtype=spec.dtype or self.dtype,
            weight_dtype=spec.weight_dtype or self.weight_dtype,
            compute=_overlaid(self.compute, spec.compute),
            sync=spec.sync or self.sync,
            collectives=_overlaid(self.collectives, spec.collectives),
            next_layout=spec.output_layout or self.next_layout,
        )

    def axes(self, dim: int) -> tuple[int, ...]:
        """The axes of more than one chip whose role splits `dim`."""
        dims = TOKEN_DIMS if self.tokens else IMAGE_DIMS
        return tuple(
            axis for axis, role in enumerate(self.roles) if role and dims.get(role) == dim and self.mesh.shape[axis] > 1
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

        Each chip's share of a dim is one of its `multiples`: by default whole tiles of tokens, and otherwise any
        length. A dim that is already split so keeps its filler, and need not move. A length of 1 stays whole.
        """
        multiples = {SEQUENCE: TILE if self.tokens else 1, **(multiples or {})}
        dims = tuple(dim for dim in dims if self.axes(dim) and spec.shape[dim] > 1)
        slack_dim = max((dim for dim in dims if dim != CHANNELS), key=spec.shape.__getitem__, default=None)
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
