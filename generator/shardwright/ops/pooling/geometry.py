"""How a pool's window moves along the rows or the columns."""

from dataclasses import dataclass

from shardwright.errors import PlanError
from shardwright.manifest.kinds.pooling import AdaptivePoolSpec, AvgPoolSpec, MaxPoolSpec, PoolSpec
from shardwright.ops.conv2d.patches import Sweep
from shardwright.steps.context import HEIGHT, WIDTH
from shardwright.target.hardware import div_up
from shardwright.target.placement import Shape

MOST_OVERLAPPING_TAPS = 256  # each takes two programs


@dataclass(frozen=True)
class PoolSweep(Sweep):
    """`after` is as far as the last window reaches, which with `ceil_mode` may be beyond the padding."""

    dilation: int = 1
    counted: tuple[int, int] = (0, 0)  # the range of the padded dim that counts in an average's divisor

    @property
    def kernel(self) -> int:
        return (self.span - 1) // self.dilation + 1

    @property
    def is_global(self) -> bool:
        return self.kernel == self.length and not self.before and not self.after

    @property
    def counts_alike(self) -> bool:
        return self.counted[0] == 0 and (self.outputs - 1) * self.stride + self.span <= self.counted[1]


def pool_sweeps(spec: PoolSpec | AdaptivePoolSpec, shape: Shape) -> list[PoolSweep]:
    if isinstance(spec, AdaptivePoolSpec):
        return [_adaptive(spec, shape, dim) for dim in (HEIGHT, WIDTH)]
    return [_windowed(spec, shape, dim) for dim in (HEIGHT, WIDTH)]


def _adaptive(spec: AdaptivePoolSpec, shape: Shape, dim: int) -> PoolSweep:
    length, outputs = shape[dim], spec.output_size[dim - HEIGHT]
    if length % outputs:
        message = f"{outputs} does not divide the input's {length} {_unit(dim)}, so the windows would differ in size."
        raise PlanError(f"{message} Use a size that divides it, or a pool with a `kernel_size`.", "output_size")
    return PoolSweep(dim, length, length // outputs, length // outputs, 0, 0, counted=(0, length))


def _windowed(spec: PoolSpec, shape: Shape, dim: int) -> PoolSweep:
    index, length = dim - HEIGHT, shape[dim]
    dilation = spec.dilation[index] if isinstance(spec, MaxPoolSpec) and spec.kernel_size[index] > 1 else 1
    span, stride = (spec.kernel_size[index] - 1) * dilation + 1, (spec.stride or spec.kernel_size)[index]
    before, after = spec.padding[2 * index : 2 * index + 2]
    room = before + length + after - span
    outputs = (div_up(room, stride) if spec.ceil_mode else room // stride) + 1
    if spec.ceil_mode and (outputs - 1) * stride >= before + length:  # as in torch, none begins in the padding
        outputs -= 1
    if outputs < 1:
        message = f"the kernel spans {span} {_unit(dim)}, and the padded input has {room + span}."
        raise PlanError(f"{message} Use a smaller kernel, or more padding.", "kernel_size")
    if max(before, after) >= span or (before and dilation > length):
        message = f"a window of {span} {_unit(dim)} could lie wholly in this padding."
        raise PlanError(f"{message} Use less padding or dilation, or a larger kernel.", "padding")
    reach = max((outputs - 1) * stride + span - before - length, 0)
    counts_padding = isinstance(spec, AvgPoolSpec) and spec.count_include_pad
    counted = (0, before + length + after) if counts_padding else (before, before + length)
    sweep = PoolSweep(dim, length, span, stride, before, reach, dilation, counted)
    if sweep.kernel > MOST_OVERLAPPING_TAPS and sweep.span != sweep.stride and not sweep.is_global:
        message = f"a kernel of over {MOST_OVERLAPPING_TAPS} {_unit(dim)} needs a stride of its own size."
        raise PlanError(f"{message} Use that, or several smaller pools in a row.", "kernel_size")
    return sweep


def _unit(dim: int) -> str:
    return "rows" if dim == HEIGHT else "columns"
