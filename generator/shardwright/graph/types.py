"""A tensor's dims, by name, and which dim of the ttnn tensor holds each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

from shardwright.errors import PlanError
from shardwright.manifest.functions import DIM_SYNONYMS, Dim
from shardwright.manifest.layer import OwnDType
from shardwright.target.placement import Shape, shape_text, with_size

DEVICE_RANK = 4  # the least: most ttnn ops take no other

_BY_RANK = {
    1: ("features",),
    2: ("batch", "features"),
    3: ("batch", "sequence", "features"),
    4: ("batch", "height", "width", "features"),
    5: ("batch", "time", "height", "width", "features"),
}
_VOLUME = ("time", "height", "width")


def dim_name(written: str) -> str:
    return DIM_SYNONYMS.get(written.lower(), written.lower())


@dataclass(frozen=True)
class TensorType:
    """The last dim is always `features`."""

    names: tuple[str, ...]
    shape: Shape
    dtype: OwnDType | None = None  # None: that of whatever computes it
    limit: int | None = field(default=None, compare=False)  # that its readers expect values to be below. Ids must be

    def __post_init__(self) -> None:
        for name in self.names:
            if self.names.count(name) > 1:
                note = (
                    " The last dim is always the features, and so are `C`, `D` and `channels`."
                    if name == "features"
                    else ""
                )
                raise PlanError(f"two dims of one tensor are both `{name}`. Rename one.{note}")

    @classmethod
    def of(cls, written: Sequence[int] | Mapping[str, int]) -> "TensorType":
        if isinstance(written, Mapping):
            return cls((*map(dim_name, list(written)[:-1]), "features"), tuple(written.values()))
        if len(written) not in _BY_RANK:
            message = f"a list of sizes has up to five, [N, T, H, W, C], and this is {shape_text(tuple(written))}."
            raise PlanError(f"{message} In a graph's `inputs`, a mapping can name more.")
        return cls(_BY_RANK[len(written)], tuple(written))

    def __str__(self) -> str:
        return f"[{', '.join(f'{name} {size}' for name, size in self.sizes.items())}]"

    @property
    def plain(self) -> "TensorType":
        """Without a dtype of its own."""
        return TensorType(self.names, self.shape) if self.dtype else self

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.names, self.shape, strict=True))

    @property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """The device's dim for each of ours: [B, D] is stored as [B, 1, 1, D], and [B, S, D] as [B, 1, S, D]."""
        rank = len(self.shape)
        if rank == 3 or (rank == 2 and self.names[0] == "batch"):
            return (0, *range(DEVICE_RANK - rank + 1, DEVICE_RANK))
        return tuple(range(max(DEVICE_RANK - rank, 0), max(DEVICE_RANK, rank)))

    @cached_property
    def device_names(self) -> tuple[str | None, ...]:
        by_slot = dict(zip(self.slots, self.names, strict=True))
        return tuple(by_slot.get(slot) for slot in range(self.slots[-1] + 1))

    @cached_property
    def device_shape(self) -> Shape:
        sizes = self.sizes
        return tuple(sizes[name] if name else 1 for name in self.device_names)

    def from_device(self, sizes: Shape) -> Shape:
        return tuple(sizes[slot] for slot in self.slots)

    def index(self, dim: Dim) -> int:
        if isinstance(dim, int) and -len(self.shape) <= dim < len(self.shape):
            return dim % len(self.shape)
        if isinstance(dim, str) and dim_name(dim) in self.names:
            return self.names.index(dim_name(dim))
        raise PlanError(f"a tensor of {self} has no dim `{dim}`.")

    def slot(self, dim: Dim) -> int:
        return self.slots[self.index(dim)]

    def require_usual_order(self, reader: str) -> None:
        """For a reader that finds dims by their places, and so would take one for another."""
        volume = [name for name in self.names if name in _VOLUME]
        hides_image = {"height", "width"} <= set(volume) and self.names[-3:-1] != ("height", "width")
        if "batch" in self.names[1:] or volume != sorted(volume, key=_VOLUME.index) or hides_image:
            raise PlanError(
                f"`{reader}` needs `batch` first, and `time`, `height` and `width` in that order just before the "
                f"features, and gets {self}. Declare the dims in that order, or move them with `rearrange`."
            )

    def resized(self, dim: Dim, size: int) -> "TensorType":
        return TensorType(self.names, with_size(self.shape, self.index(dim), size))


def broadcast(first: TensorType, second: TensorType) -> TensorType:
    """Dims meet by name. One tensor must have all that the other has, apart from the batch and dims of size 1."""
    larger, smaller = (second, first) if len(second.shape) > len(first.shape) else (first, second)
    for base, other in ((larger, smaller), (smaller, larger)):
        needed = {name: size for name, size in other.sizes.items() if size > 1}
        sizes = {"batch": 1, **base.sizes} if "batch" in needed and "batch" not in base.names else base.sizes
        has_all = [name for name in sizes if name in needed] == list(needed)
        if has_all and all(sizes[name] in (1, size) for name, size in needed.items()):
            return TensorType(tuple(sizes), tuple((sizes | needed).values()))
    raise PlanError(
        f"{first} and {second} do not broadcast. Dims meet by name, and each must have one size, or 1. "
        + _advice_on_names(larger, smaller)
    )


def _advice_on_names(larger: TensorType, smaller: TensorType) -> str:
    """Two sizes are [B, D], also where [B, S] or [S, D] was meant."""
    if smaller.names == _BY_RANK[2] and len(larger.shape) == 3:
        name, tokens = larger.names[1], larger.shape[1]
        if smaller.shape[1] == tokens != larger.shape[2]:
            return f"For one value for each token, use `split_features(x, 1, {name})`."
        if smaller.shape == larger.shape[1:]:
            return f"A list of two sizes is [B, D]: declare `{{{name}: {tokens}, features: {smaller.shape[1]}}}`."
    return "`rename` gives a dim another name."


def check_last_dim(written: Sequence[int] | Mapping[str, int], others: Iterable[TensorType], *path: str) -> None:
    """It is the features under any name, and so would silently miss the dim whose name it has."""
    if isinstance(written, Mapping):
        *_, last = written
        meant = {name for other in others for name in other.names[:-1]}
        meant |= {"batch", "sequence", *_VOLUME} if len(last) > 1 else set()  # `h` and `n` may also be widths
        if dim_name(last) in meant:
            raise PlanError(
                f"the last dim is always the features, and this one is called `{last}`. Put the features last, or add "
                "`features: 1` after it.",
                *path,
            )
