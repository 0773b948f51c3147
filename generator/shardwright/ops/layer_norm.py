"""`layer_norm`, and the same with a scale and a shift that its caller passes."""

from shardwright.graph.nodes import Types
from shardwright.manifest.kinds.norms import LayerNormSpec
from shardwright.ops.kind import Kind
from shardwright.ops.row_norm import RowNorm, modulated, normalise, tiled, vector
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES
from shardwright.steps.records import Value
from shardwright.steps.router import route


class ModulatedNormSpec(LayerNormSpec):
    """`norm(x) * scale + shift`, with one of each for all rows, or for each item of the batch."""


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
            b.describe("ModulatedNorm", f"Layer norm of {features} features, times `scale` and plus `shift`.")
            y = modulated(b, RowNorm("layer_norm", spec.eps, None), x, spec.form)
        else:
            y = normalise(b, RowNorm("layer_norm", spec.eps, weight, bias), x, spec.form)
        return on_chip.typecast(b, y, b.context.dtype)
