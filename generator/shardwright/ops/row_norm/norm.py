"""What every form of a norm over the last dim is told."""

from dataclasses import dataclass, replace
from math import prod
from typing import Literal

from shardwright.ops.kind import ALL_DIMS
from shardwright.ops.numerics import unblocked
from shardwright.ops.statistics import summed
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES
from shardwright.steps.records import Parameter, Value
from shardwright.steps.router import route
from shardwright.target.expressions import Expression, call
from shardwright.target.hardware import TILE, DType, div_up
from shardwright.target.placement import TensorSpec


@dataclass(frozen=True)
class RowNorm:
    """Padding features are zero. An RMS norm averages over them too, and its `eps` and weight make up for that."""

    op: Literal["rms_norm", "layer_norm"]
    eps: float
    weight: Parameter | Value | None  # a value has one row, and any padding
    bias: Parameter | Value | None = None
    dtype: DType | None = None  # that the result will be cast to. A form that can, writes it so

    @property
    def is_centred(self) -> bool:
        return self.op == "layer_norm"

    @property
    def statistics(self) -> int:
        """Of each row: the squares, and for a layer norm the values too."""
        return 1 + self.is_centred

    @property
    def operands(self) -> dict[str, Expression]:
        given = {"weight": self.weight, "bias": self.bias}
        return {name: its.data if isinstance(its, Parameter) else its for name, its in given.items() if its}

    @property
    def operand_dtypes(self) -> list[DType]:
        return [its.dtype if isinstance(its, Parameter) else its.spec.dtype for its in (self.weight, self.bias) if its]

    def arguments(self, b: Builder) -> dict[str, Expression]:
        return {"epsilon": self.eps, **self.operands, "compute_kernel_config": b.compute_config()}

    def result(self, x: TensorSpec) -> TensorSpec:
        """Padding features stay zero, unless a mean is taken from them and no weight clears them."""
        is_cleared = isinstance(self.weight, Parameter) or not self.is_centred
        return replace(x, dirty=x.filled_dims - {FEATURES} if is_cleared else x.filled_dims)


def tile_rows(spec: TensorSpec) -> int:
    *outer, height, _ = spec.local
    return prod(outer) * div_up(height, TILE)


def tile_columns(spec: TensorSpec) -> int:
    return div_up(spec.local[FEATURES], TILE)


def tiled(b: Builder, x: Value) -> Value:
    """In tiles of the layer's dtype, with its placement unchanged."""
    x = summed(b, x, b.context.split(x.spec, ALL_DIMS, {FEATURES: TILE}))
    if (x.spec.layout, x.spec.dtype) == ("tile", b.context.dtype):
        return x
    return route(b, x, replace(x.spec, layout="tile", dtype=b.context.dtype, l1=None))


def vector(b: Builder, name: str, value: Expression, x: TensorSpec, comment: str | None = None) -> Parameter:
    """A weight for each feature of `x`. Every form takes it in tiles, and in rows it would not fit L1 when wide."""
    shape = (1, x.padded[FEATURES])
    dtype = unblocked(b.context.weight_dtype)  # the kernels take no other
    padded = call("runtime.pad_to", value, shape)
    return b.parameter(name, padded, shape, split={1: x.axes(FEATURES)}, dtype=dtype, comment=comment)
