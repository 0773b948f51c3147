"""What each chip holds of a tensor."""

from dataclasses import dataclass
from itertools import product

from shardwright.graph.types import TensorType
from shardwright.target.placement import MeshShape, Partial, TensorSpec, shape_text
from shardwright.target.shared_axes import is_part, position_in_view, real_shape

Position = tuple[int, int]  # a chip's row and column

_WORDS = {"height": "rows", "width": "columns", "sequence": "tokens", "time": "frames"}


@dataclass(frozen=True)
class Share:
    """A chip holds `start` up to, and not including, `stop` of a dim, followed by `filler` entries of padding."""

    dim: str
    start: int
    stop: int
    filler: int

    def __str__(self) -> str:
        held = span_text(self.start, self.stop - 1) if self.stop > self.start else "none"
        return f"{self.dim} {held}{f' + {self.filler} padding' if self.filler else ''}"


@dataclass(frozen=True)
class Holding:
    chip: Position
    shares: tuple[Share, ...]  # of the dims that are split; it holds the others whole

    def __str__(self) -> str:
        return ", ".join(map(str, self.shares)) or "all"


@dataclass(frozen=True)
class TensorReport:
    shape: tuple[int, ...]
    chip_shape: tuple[int, ...]
    dtype: str
    layout: str
    placement: str
    name: str = ""

    def __str__(self) -> str:
        per_chip = f" ({shape_text(self.chip_shape)} per chip)" if self.chip_shape != self.shape else ""
        return f"{shape_text(self.shape)} {self.dtype} {self.layout}, {self.placement}{per_chip}"


def span_text(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def positions(mesh: MeshShape) -> list[Position]:
    rows, columns = real_shape(mesh)
    return list(product(range(rows), range(columns)))


def place_along(axes: tuple[int, ...], chip: Position, mesh: MeshShape) -> int:
    """Which shard a chip has of something that `axes` split."""
    index = 0
    for axis in axes:
        index = index * mesh[axis] + position_in_view(mesh, chip)[axis]
    return index


def _dim_words(its_type: TensorType) -> list[str]:
    words = {**_WORDS, "features": "channels"} if len(its_type.shape) > 3 else _WORDS
    return [words.get(name or "", name or "") for name in its_type.device_names]


def describe_tensor(spec: TensorSpec, its_type: TensorType, name: str = "") -> TensorReport:
    parts = [f"{word} over {_parts_text(spec, dim)}" for dim, word in enumerate(_dim_words(its_type)) if spec.axes(dim)]
    parts += [f"partial sums over axis {axis}" for axis, on in enumerate(spec.placement) if isinstance(on, Partial)]
    parts = parts or ["replicated"]
    if spec.l1:
        parts.append(f"in the L1 of {shape_text(spec.l1.grid)} cores")
    chip_shape = its_type.from_device(spec.local)
    return TensorReport(its_type.shape, chip_shape, spec.dtype, spec.layout, ", ".join(parts), name)


def _parts_text(spec: TensorSpec, dim: int) -> str:
    if not any(is_part(spec.mesh, axis) for axis in spec.axes(dim)):
        return axes_text(spec.axes(dim))
    parts = {axis: f"the {'inner' if axis >= 2 else 'outer'} {spec.mesh[axis]} of " for axis in spec.axes(dim)}
    return " and ".join(f"{part if is_part(spec.mesh, axis) else ''}axis {axis % 2}" for axis, part in parts.items())


def axes_text(axes: tuple[int, ...]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else "both axes"


def holdings(spec: TensorSpec, its_type: TensorType) -> tuple[Holding, ...]:
    names = _dim_words(its_type)

    def shard(dim: int, chip: Position) -> Share:
        length, whole = spec.local[dim], spec.shape[dim]
        start = min(place_along(spec.axes(dim), chip, spec.mesh) * length, whole)
        stop = min(start + length, whole)
        return Share(names[dim], start, stop, length - (stop - start))

    split = [dim for dim in range(len(names)) if spec.axes(dim)]
    return tuple(Holding(chip, tuple(shard(dim, chip) for dim in split)) for chip in positions(spec.mesh))
