"""How a tensor is placed on a mesh. Its dims are those of the ttnn tensor: see `graph/types.py`."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from shardwright.target.hardware import TILE, TILE_BYTES, VALUE_BYTES, Architecture, DType, Layout, div_up, round_up

Shape = tuple[int, ...]
MeshShape = tuple[int, ...]  # rows and columns, or a view with four axes: see `shared_axes.py`


def buffer_bytes(arch: Architecture, pages: int, page_bytes: int) -> int:
    """What the allocator sets aside in DRAM: the same number of aligned pages in every bank."""
    return round_up(pages, arch.dram_banks) * round_up(page_bytes, arch.dram_alignment)


def pages_of(local: Shape, layout: Layout, dtype: DType) -> tuple[int, int]:
    """How many pages a chip stores, and the bytes of each: tiles, or rows."""
    *outer, height, width = local
    if layout == "tile":
        return prod(outer) * div_up(height, TILE) * div_up(width, TILE), TILE_BYTES[dtype]
    return prod(outer) * height, width * VALUE_BYTES[dtype]


@dataclass(frozen=True)
class Replicate:
    def __str__(self) -> str:
        return "replicated"


@dataclass(frozen=True)
class Shard:
    dim: int

    def __str__(self) -> str:
        return f"split on dim {self.dim}"


@dataclass(frozen=True)
class Partial:
    """The tensor is the sum of what the axis's chips hold."""

    def __str__(self) -> str:
        return "partial sums"


AxisPlacement = Replicate | Shard | Partial
Placement = tuple[AxisPlacement, ...]  # where several axes split one dim, the first makes the coarsest cut
REPLICATED: Placement = (Replicate(), Replicate())


def with_size(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def with_axes(placement: Placement, axes: tuple[int, ...], value: AxisPlacement) -> Placement:
    if axes and len(placement) == 2 <= max(axes):
        placement += REPLICATED
    return tuple([value if axis in axes else on for axis, on in enumerate(placement)])


def device_shape(shape: Shape) -> Shape:
    """[B, S, D] becomes [B, 1, S, D], and an image stays as it is. `TensorType` does this for any rank."""
    return (shape[0], 1, *shape[1:]) if len(shape) == 3 else shape


def user_shape(shape: Shape, tokens: bool) -> Shape:
    """The reverse of `device_shape`."""
    return (shape[0], *shape[2:]) if tokens else shape


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class L1Shards:
    """A tensor that is cut by width over a rectangle of cores, and kept in their L1."""

    grid: tuple[int, int]  # columns, rows
    shard: tuple[int, int]  # height, width


@dataclass(frozen=True)
class TensorSpec:
    shape: Shape  # whole and true
    padded: Shape  # whole, with padding at the end of some dims
    dtype: DType
    layout: Layout
    placement: Placement
    mesh: MeshShape
    dirty: frozenset[int] = frozenset()  # dims whose padding may be any finite value; other padding is zero
    l1: L1Shards | None = None  # None: interleaved in DRAM
    l1_banks: int = 0  # of a temporary that never leaves its layer: the cores over whose L1 it is interleaved

    def __post_init__(self) -> None:
        if len(self.placement) < len(self.mesh):  # so that `REPLICATED` serves for any view of a mesh
            object.__setattr__(self, "placement", self.placement + REPLICATED)

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.shape, self.padded, self.dtype, self.layout, self.placement, self.dirty, self.l1))

    def serves_as(self, other: "TensorSpec") -> bool:
        """Whether it needs no conversion to be that."""
        form = (self.padded, self.placement, self.dtype, self.layout, self.l1)
        return (
            form == (other.padded, other.placement, other.dtype, other.layout, other.l1) and self.dirty <= other.dirty
        )

    def axes(self, dim: int) -> tuple[int, ...]:
        """The mesh axes that split `dim`."""
        return tuple(axis for axis, on in enumerate(self.placement) if isinstance(on, Shard) and on.dim == dim)

    def chips(self, dim: int) -> int:
        return prod(self.mesh[axis] for axis in self.axes(dim))

    @cached_property
    def local(self) -> Shape:
        """The shape that each chip holds, which is what ttnn reports."""
        local = list(self.padded)
        for on, chips in zip(self.placement, self.mesh, strict=True):
            if isinstance(on, Shard):
                local[on.dim] //= chips
        return tuple(local)

    @property
    def filled_dims(self) -> frozenset[int]:
        return frozenset(dim for dim, size in enumerate(self.shape) if self.padded[dim] > size)

    @property
    def pages(self) -> tuple[int, int]:
        return pages_of(self.local, self.layout, self.dtype)

    @property
    def bytes(self) -> int:
        """What one chip holds, with the padding of its tiles."""
        return prod(self.pages)

    def dram_bytes(self, arch: Architecture) -> int:
        return 0 if self.l1 or self.l1_banks else buffer_bytes(arch, *self.pages)

    @property
    def l1_bytes(self) -> int:
        """Per core."""
        if self.l1_banks:
            return div_up(self.pages[0], self.l1_banks) * self.pages[1]
        return prod(div_up(size, TILE) for size in self.l1.shard) * TILE_BYTES[self.dtype] if self.l1 else 0

    def in_layout(self, layout: Layout) -> "TensorSpec":
        """bfloat8_b exists in tiles only, so its rows are bfloat16."""
        is_widened = layout == "row_major" and self.dtype == "bfloat8_b"
        return replace(self, layout=layout, dtype="bfloat16" if is_widened else self.dtype)

    def resized(self, dim: int, size: int, padded: int | None = None) -> "TensorSpec":
        """With another length of `dim`. Its padding, if it has any, counts as dirty."""
        padded = padded or size
        dirty = self.dirty | {dim} if padded > size else self.dirty - {dim}
        shape = with_size(self.shape, dim, size)
        return replace(self, shape=shape, padded=with_size(self.padded, dim, padded), dirty=dirty)

    def made_whole(self, *dims: int) -> "TensorSpec":
        """Every chip has all of these dims, with no padding."""
        spec = self
        for dim in dims:
            placement = with_axes(spec.placement, spec.axes(dim), Replicate())
            spec = replace(spec.resized(dim, spec.shape[dim]), placement=placement)
        return spec

    def soiled(self) -> "TensorSpec":
        """After an op that does not map zero to zero."""
        return replace(self, dirty=self.filled_dims)

    def per_chip(self, local: Shape | None = None) -> "TensorSpec":
        """A temporary of this dtype and layout that is no shard of a whole, and so is never routed."""
        shape = local or self.local
        return TensorSpec(shape, shape, self.dtype, self.layout, REPLICATED, self.mesh)
