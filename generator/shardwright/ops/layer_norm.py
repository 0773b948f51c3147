"""`layer_norm`, and the same with a scale and a shift that its caller passes."""

from dataclasses import replace

from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.norms import LayerNormSpec
from shardwright.ops.kind import Kind
from shardwright.ops.norm_parts import binary, unblocked
from shardwright.ops.row_norm import RowNorm, normalise, tiled, vector
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, FEATURES, HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.placement import TensorSpec


class ModulatedNormSpec(LayerNormSpec):
    """`norm(x) * scale + shift`, with one of each for all rows, or for each item of the batch."""

    @staticmethod
    def takes(x: TensorType, vector: TensorType) -> bool:
        batch = x.device_shape[BATCH] if vector.device_names[BATCH] == x.device_names[BATCH] else 1
        return vector.device_shape in [(size, 1, 1, x.shape[-1]) for size in (1, batch)]


class LayerNorm(Kind[LayerNormSpec]):
    purpose = "Layer norm over the features."
    compared = ("eps",)

    def further_inputs(self, spec: LayerNormSpec, given: Types) -> Types:
        return {name: its for name, its in given.items() if name != "x"}

    def lower(self, b: Builder, spec: LayerNormSpec, x: Value) -> Value:
        features = x.spec.shape[FEATURES]
        b.describe("LayerNorm", f"Layer norm of {features} features{'' if spec.affine else ', without weights'}.")
        x = tiled(b, x)
        if not x.spec.axes(FEATURES):  # the local kernel would count padding in the mean
            x = route(b, x, x.spec.resized(FEATURES, features))
        weight, bias = (
            vector(b, name, b.checkpoint_tensor(name, (features,)), x.spec) if is_given else None
            for name, is_given in (("weight", spec.affine), ("bias", spec.affine and spec.bias))
        )
        if spec.affine:
            b.mix_in("norms.Updatable")
        elif x.spec.dtype == "bfloat8_b" and on_chip.shares_exponent_with_padding(x.spec):
            # With no weight to clear it, padding comes out as -mean / deviation. The cast back clears it.
            x = on_chip.typecast(b, x, "bfloat16")
        if isinstance(spec, ModulatedNormSpec):
            y = _modulated(b, spec, x)
        else:
            y = normalise(b, RowNorm("layer_norm", spec.eps, weight, bias), x, spec.form)
        return on_chip.typecast(b, y, b.context.dtype)


def _modulated(b: Builder, spec: ModulatedNormSpec, x: Value) -> Value:
    features = x.spec.shape[FEATURES]
    b.describe("ModulatedNorm", f"Layer norm of {features} features, times `scale` and plus `shift`.")
    scale, shift = (b.extra_input(name, _vector_like(x.spec, b.types[name])) for name in ("scale", "shift"))
    if scale.spec.local[BATCH] == shift.spec.local[BATCH] == 1:
        return normalise(b, RowNorm("layer_norm", spec.eps, scale, shift), x, spec.form)
    b.decide("scale_and_shift", "apart", "the kernels take one weight, and a chip has several items of the batch")
    y = normalise(b, RowNorm("layer_norm", spec.eps, None), x, spec.form)
    return binary(b, "add", binary(b, "multiply", y, scale, "scaled"), shift, "y")


def _vector_like(x: TensorSpec, vector: TensorType) -> TensorSpec:
    ones = (HEIGHT, WIDTH) if vector.device_shape[BATCH] == x.shape[BATCH] else (BATCH, HEIGHT, WIDTH)
    for dim in ones:
        x = x.made_whole(dim).resized(dim, 1)
    return replace(x, dtype=unblocked(x.dtype), l1=None).soiled()
