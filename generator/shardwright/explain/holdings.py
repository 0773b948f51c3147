"""What each chip holds of a tensor."""

from dataclasses import dataclass
from itertools import product

from shardwright.target.placement import MeshShape, Partial, TensorSpec, shape_text

Position = tuple[int, int]  # a chip's row and column

_IMAGE_DIMS = ("batch", "rows", "columns", "channels")
_TOKEN_DIMS = ("batch", "", "tokens", "features")


@dataclass(frozen=True)
class Share:
    """A chip holds `start` up to, and not including, `stop` of a dim, followed by `filler`."""

    dim: str
    start: int
    stop: int
    filler: int

    def __str__(self) -> str:
        held = span_text(self.start, self.stop - 1) if self.stop > self.start else "none"
        return f"{self.dim} {held}{f' + {self.filler} filler' if self.filler else ''}"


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

    def __str__(self) -> str:
        per_chip = f" ({shape_text(self.chip_shape)} per chip)" if self.chip_shape != self.shape else ""
        return f"{shape_text(self.shape)} {self.dtype} {self.layout}, {self.placement}{per_chip}"


def span_text(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def positions(mesh: MeshShape) -> list[Position]:
    return list(product(range(mesh[0]), range(mesh[1])))


def place_along(axes: tuple[int, ...], chip: Position, mesh: MeshShape) -> int:
    """Which share a chip has of something that `axes` split."""
    index = 0
    for axis in axes:
        index = index * mesh[axis] + chip[axis]
    return index


def describe_tensor(spec: TensorSpec, *, tokens: bool) -> TensorReport:
    names = _TOKEN_DIMS if tokens else _IMAGE_DIMS
    parts = [f"{names[dim] or 'heads'} over {axes_text(spec.axes(dim))}" for dim in range(4) if spec.axes(dim)]
    parts += [f"partial sums over axis {axis}" for axis, on in enumerate(spec.placement) if isinstance(on, Partial)]
    parts = parts or ["replicated"]
    if spec.l1:
        parts.append(f"in the L1 of {shape_text(spec.l1.grid)} cores")
    shape, chip_shape = (
        (sizes[0], *sizes[2:]) if tokens and spec.shape[1] == 1 else sizes for sizes in (spec.shape, spec.local)
    )
    return TensorReport(shape, chip_shape, spec.dtype, spec.layout, ", ".join(parts))


def axes_text(axes: tuple[int, ...]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else "both axes"


def holdings(spec: TensorSpec, *, tokens: bool) -> tuple[Holding, ...]:
    names = _TOKEN_DIMS if tokens else _IMAGE_DIMS

    def share(dim: int, chip: Position) -> Share:
        length, whole = spec.local[dim], spec.shape[dim]
        start = min(place_along(spec.axes(dim), chip, spec.mesh) * length, whole)
        stop = min(start + length, whole)
        return Share(names[dim], start, stop, length - (stop - start))

    split = [dim for dim in range(4) if spec.axes(dim)]
    return tuple(Holding(chip, tuple(share(dim, chip) for dim in split)) for chip in positions(spec.mesh))
