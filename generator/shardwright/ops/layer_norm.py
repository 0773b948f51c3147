"""`layer_norm`."""

from shardwright.manifest.kinds.norms import LayerNormSpec
from shardwright.ops.kind import Kind
from shardwright.ops.row_norm import RowNorm, normalise, tiled, vector
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES
from shardwright.steps.records import Value
from shardwright.steps.router import route


class LayerNorm(Kind[LayerNormSpec]):
    purpose = "Layer norm over the features."

    def lower(self, b: Builder, spec: LayerNormSpec, x: Value) -> Value:
        features = x.spec.shape[FEATURES]
        b.class_name = "LayerNorm"
        b.summary = f"Layer norm of {features} features{'' if spec.affine else ', without weights'}."
        x = tiled(b, x)
        if not x.spec.axes(FEATURES):  # the local kernel would count filler in the mean
            x = route(b, x, x.spec.resized(FEATURES, features))
        weight, bias = (
            vector(b, name, b.checkpoint_tensor(name, (features,)), x.spec) if is_given else None
            for name, is_given in (("weight", spec.affine), ("bias", spec.affine and spec.bias))
        )
        if spec.affine:
            b.mixins.append("norms.Updatable")
        elif x.spec.dtype == "bfloat8_b" and on_chip.shares_exponent_with_padding(x.spec):
            # With no weight to clear it, padding comes out as -mean / deviation. The cast back clears it.
            x = on_chip.typecast(b, x, "bfloat16")
        y = normalise(b, RowNorm("layer_norm", spec.eps, weight, bias), x, spec.form)
        return on_chip.typecast(b, y, b.context.dtype)
