"""Functions that keep the order of all values, and only count them in other dims: mostly views."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import lcm, prod

from shardwright.errors import PlanError
from shardwright.graph.nodes import FunctionCall
from shardwright.graph.types import TensorType, dim_name
from shardwright.ops.functions.function import Function, Operands
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.hardware import TILE, round_up
from shardwright.target.placement import AxisPlacement, Shape, Shard, TensorSpec, with_axes, with_size


@dataclass(frozen=True)
class _Run:
    """The dims of a device tensor that are counted anew. Only the first that is longer than 1 can be split."""

    shape: Shape
    dims: range

    @property
    def major(self) -> int:
        return next((dim for dim in self.dims if self.shape[dim] > 1), self.dims[-1])

    @property
    def stride(self) -> int:
        """The run's values for each entry of its major dim."""
        return prod(self.shape[self.major + 1 : self.dims.stop])


def _runs(call: FunctionCall) -> tuple[_Run, _Run] | None:
    """Of the operand and of the result. None if a chip holds both alike."""
    old, new = call.operands[0].device_shape, call.results[0].device_shape
    if old == new:
        return None
    shortest = min(len(old), len(new))
    first = next((dim for dim in range(shortest - 2) if old[dim] != new[dim]), shortest - 2)
    kept = next((count for count in range(1, shortest - first) if old[-count - 1] != new[-count - 1]), shortest - first)
    kept = min(kept, shortest - first - 1)
    return _Run(old, range(first, len(old) - kept)), _Run(new, range(first, len(new) - kept))


class _Regroup(Function):
    operands_read = 1

    def strategies(self, call: FunctionCall, given: Operands, context: Context) -> Iterable[Operands]:
        x = replace(given[0], l1=None).soiled()
        if (runs := _runs(call)) is None:
            yield (x,)
            return
        old, new = runs
        whole = x.made_whole(*old.dims)
        # The axes that split any dim of the run go on to split its major dim, in shards that both sides can count.
        if axes := tuple(sorted(axis for dim in old.dims for axis in x.axes(dim))):
            unit = prod(x.mesh[axis] for axis in axes) * lcm(old.stride, new.stride) // old.stride
            size = x.padded[old.major] if x.axes(old.major) == axes else x.shape[old.major]
            padded = with_size(whole.padded, old.major, round_up(size, unit))
            yield (
                replace(whole, padded=padded, placement=with_axes(whole.placement, axes, Shard(old.major))).soiled(),
            )
        yield (whole,)

    def lower(self, b: Builder, call: FunctionCall, operands: Sequence[Value]) -> Sequence[Value]:
        x = operands[0]
        if (runs := _runs(call)) is None:
            return [x]
        spec = _regrouped(x.spec, *runs)
        rows = x.spec.local[-2], spec.local[-2]
        if rows[0] != rows[1] and any(count % TILE for count in rows):  # tiles would have to be cut anew
            x = on_chip.to_layout(b, x, "row_major")
        return [on_chip.reshape(b, x, spec.in_layout(x.spec.layout))]


def _regrouped(x: TensorSpec, old: _Run, new: _Run) -> TensorSpec:
    def moved(dim: int) -> int:
        return new.major if dim in old.dims else dim if dim < old.dims.start else dim + len(new.shape) - len(old.shape)

    def placed(on: AxisPlacement) -> AxisPlacement:
        return Shard(moved(on.dim)) if isinstance(on, Shard) else on

    padded = list(new.shape)
    for dim in (dim for dim in range(len(old.shape)) if dim not in old.dims):
        padded[moved(dim)] = x.padded[dim]
    padded[new.major] = x.padded[old.major] * old.stride // new.stride
    placement = tuple(map(placed, x.placement))
    return replace(x, shape=new.shape, padded=tuple(padded), placement=placement, dirty=frozenset(map(moved, x.dirty)))


class ToTokens(_Regroup):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,) = call.operands
        if len(x.shape) < 4:
            raise PlanError(f"`to_tokens` takes an image or a video, and this is {x}.")
        return (TensorType((x.names[0], "sequence", "features"), (x.shape[0], prod(x.shape[1:-1]), x.shape[-1])),)


class ToImage(_Regroup):
    """The size is given as numbers, or by a second tensor, of which only the type counts."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, *like = call.operands
        if len(x.shape) != 3:
            raise PlanError(f"`to_image` takes tokens, and this is {x}.")
        if like and len(like[0].shape) >= 4 and call["width"] is None:
            names, sizes = like[0].names[1:-1], like[0].shape[1:-1]
        elif not like and call["width"]:
            names, sizes = ("height", "width"), (call.integer("height"), call.integer("width"))
        else:
            raise PlanError(
                "write `to_image(x, height, width)`, or `to_image(x, image)` for the size of another image."
            )
        if prod(sizes) != x.shape[1]:
            raise PlanError(f"{x.shape[1]} tokens do not make {' by '.join(map(str, sizes))} pixels.")
        return (TensorType((x.names[0], *names, "features"), (x.shape[0], *sizes, x.shape[-1])),)


class Rename(_Regroup):
    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,), dim = call.operands, call["dim"]
        assert isinstance(dim, int | str)
        if (index := x.index(dim)) == len(x.shape) - 1:
            raise PlanError("the last dim is always the features, and cannot be renamed.")
        return (TensorType((*x.names[:index], dim_name(str(call["name"])), *x.names[index + 1 :]), x.shape),)


class ToFrames(_Regroup):
    """Before a layer that takes four dims at most: all but the last three become its batch."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        (x,) = call.operands
        return (TensorType(("batch", *x.names[-3:]), (prod(x.shape[:-3]), *x.shape[-3:])),)


class FromFrames(_Regroup):
    """The second operand is what `ToFrames` was given."""

    def infer(self, call: FunctionCall) -> tuple[TensorType, ...]:
        x, like = call.operands
        if x.shape[0] != prod(like.shape[:-3]):
            raise PlanError("a layer that is given a video one frame at a time cannot change the number of frames.")
        return (TensorType((*like.names[:-3], *x.names[1:]), (*like.shape[:-3], *x.shape[1:])),)
