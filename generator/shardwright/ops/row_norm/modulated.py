"""A norm without weights, times a scale and plus a shift that its caller passes."""

from dataclasses import replace

from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.norms import RowForm
from shardwright.ops.numerics import binary, unblocked
from shardwright.ops.row_norm.forms import normalise
from shardwright.ops.row_norm.norm import RowNorm
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.target.placement import TensorSpec


def can_modulate(x: TensorType, vector: TensorType) -> bool:
    """Whether there is one scale or shift for all rows, or one for each item of the batch."""
    batch = x.device_shape[BATCH] if vector.device_names[BATCH] == x.device_names[BATCH] else 1
    return vector.device_shape in [(size, 1, 1, x.shape[-1]) for size in (1, batch)]


def modulated(b: Builder, norm: RowNorm, x: Value, form: RowForm | None, factor: float = 1) -> Value:
    """`norm(x) * factor * scale + shift`."""
    scale, shift = (b.extra_input(name, _vector_like(x.spec, b.types[name])) for name in ("scale", "shift"))
    if factor != 1:
        why = "The mean is taken over the padding too, and this makes up for it."
        scale = on_chip.elementwise(b, "multiply", scale, factor, name="scale", comment=why)
    if scale.spec.local[BATCH] == shift.spec.local[BATCH] == 1:
        y = normalise(b, replace(norm, weight=scale, bias=shift), x, form)
        return on_chip.relabel(y, y.spec.soiled())
    b.decide("scale_and_shift", "apart", "the kernels take one weight, and a chip has several items of the batch")
    return binary(b, "add", binary(b, "multiply", normalise(b, norm, x, form), scale, "scaled"), shift, "y")


def _vector_like(x: TensorSpec, vector: TensorType) -> TensorSpec:
    ones = (HEIGHT, WIDTH) if vector.device_shape[BATCH] == x.shape[BATCH] else (BATCH, HEIGHT, WIDTH)
    for dim in ones:
        x = x.made_whole(dim).resized(dim, 1)
    return replace(x, dtype=unblocked(x.dtype), l1=None).soiled()
