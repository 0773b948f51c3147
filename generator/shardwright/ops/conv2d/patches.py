"""The geometry of a convolution along its rows or its columns, whole or cut among chips."""

from dataclasses import dataclass

from shardwright.errors import PlanError
from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.steps.context import HEIGHT, WIDTH, Context
from shardwright.steps.edges import check_amount
from shardwright.steps.windows import Window
from shardwright.target.hardware import div_up, round_up
from shardwright.target.placement import Shape, TensorSpec


@dataclass(frozen=True)
class Sweep:
    """How the kernel moves along one dim."""

    dim: int
    length: int
    span: int  # of the dilated kernel
    stride: int
    before: int
    after: int

    @property
    def outputs(self) -> int:
        return (self.before + self.length + self.after - self.span) // self.stride + 1

    @property
    def overhang(self) -> int:
        """How far the last output of a shard reads into the next."""
        return self.span - self.stride - self.before

    def is_split(self, context: Context) -> bool:
        return bool(context.axes(self.dim)) and self.length > 1

    def least_share(self, chips: int) -> int:
        """A shard is a multiple of the stride, and long enough to supply a neighbour's whole halo."""
        needs = (div_up(self.length, chips), div_up(self.outputs, chips) * self.stride, self.before, self.overhang)
        return round_up(max(needs), self.stride)

    def window(self, given: TensorSpec, context: Context) -> Window:
        """Keeps the shards that `given` has if they serve, so that nothing but halos moves."""
        axes, least, share = context.axes(self.dim), self.least_share(context.chips(self.dim)), given.local[self.dim]
        if given.axes(self.dim) != axes or share < least or share % self.stride:
            share = least + context.slack * self.stride
        past_end = max((self.outputs - 1) * self.stride + self.span - self.before - self.length, 0)
        return Window(self.dim, axes, share, self.before, self.overhang, past_end > 0, past_end)


def sweeps(spec: Conv2dSpec, shape: Shape) -> tuple[Sweep, Sweep]:
    return _sweep(spec, shape, HEIGHT), _sweep(spec, shape, WIDTH)


def sides(spec: Conv2dSpec, dim: int) -> tuple[int, int]:
    """The padding before and after."""
    if spec.padding == "same":
        if spec.stride != (1, 1):
            raise PlanError("`same` needs a stride of 1, as in torch. Give the amounts instead.", "padding")
        return (_span(spec, dim) - 1) // 2, _span(spec, dim) // 2
    if spec.padding == "valid":
        return 0, 0
    return spec.padding[:2] if dim == HEIGHT else spec.padding[2:]


def _span(spec: Conv2dSpec, dim: int) -> int:
    return (spec.kernel_size[dim - HEIGHT] - 1) * spec.dilation[dim - HEIGHT] + 1


def _sweep(spec: Conv2dSpec, shape: Shape, dim: int) -> Sweep:
    span, (before, after) = _span(spec, dim), sides(spec, dim)
    if (padded := before + shape[dim] + after) < span:
        unit = "steps" if spec.kind.endswith("1d") else "rows" if dim == HEIGHT else "columns"
        message = f"the kernel spans {span} {unit}, and the padded input has {padded}."
        raise PlanError(f"{message} Use a smaller kernel or dilation, or more padding.", "kernel_size")
    check_amount(spec.padding_mode, max(before, after), shape[dim], "padding")
    return Sweep(dim, shape[dim], span, spec.stride[dim - HEIGHT], before, after)
