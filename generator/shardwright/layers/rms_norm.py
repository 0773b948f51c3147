"""`rms_norm`, in prefill and in decode mode."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt

from shardwright.hardware import TILE
from shardwright.layers.kind import ALL_DIMS, Kind
from shardwright.layers.row_norm import RowNorm, decode, normalise, tiled, vector
from shardwright.manifest.kinds.norms import Mode, RmsNormSpec
from shardwright.planning.builder import Builder
from shardwright.planning.context import FEATURES, SEQUENCE, Context
from shardwright.planning.expressions import Attribute, Expression, call
from shardwright.planning.placement import Shape, TensorSpec
from shardwright.planning.steps import Value


class RmsNorm(Kind[RmsNormSpec]):
    def cases(self, spec: RmsNormSpec, shapes: Sequence[Shape]) -> list[tuple[RmsNormSpec, Shape]]:
        return [(spec.model_copy(update={"mode": (mode,)}), shape) for shape in shapes for mode in _modes(spec, shape)]

    def wanted_input(self, spec: RmsNormSpec, shape: Shape, context: Context) -> TensorSpec:
        wanted = context.split(context.whole(shape), () if spec.input_placement == "replicated" else ALL_DIMS)
        is_decoding = _modes(spec, shape)[0] == "decode"
        return replace(wanted, l1=decode.shards_for(spec, wanted, context)) if is_decoding else wanted

    def lower(self, b: Builder, spec: RmsNormSpec, x: Value) -> Value:
        features = x.spec.shape[FEATURES]
        b.mode, b.class_name = _modes(spec, x.spec.shape)[0], f"RmsNorm{features}"
        b.summary = f"RMS norm of {features} features, which scales by {'1 + ' * spec.unit_offset}its weight."
        b.mixins.append("norms.Updatable")
        x = tiled(b, x)

        gamma: Expression = b.checkpoint_tensor("weight", (features,))
        if spec.unit_offset:
            gamma = call(Attribute(gamma, "add"), 1)
        eps, why = spec.eps, None
        if (real_share := features / x.spec.padded[FEATURES]) < 1:
            gamma, eps = call(Attribute(gamma, "mul"), sqrt(real_share)), eps * real_share
            why = f"The mean is over {x.spec.padded[FEATURES]} features, so this and epsilon make up for the filler."
        norm = RowNorm("rms_norm", eps, vector(b, "weight", gamma, x.spec, why))
        return decode.normalise(b, spec, norm, x) if b.mode == "decode" else normalise(b, norm, x, spec.form)


def _modes(spec: RmsNormSpec, shape: Shape) -> tuple[Mode, ...]:
    """Where a layer serves both modes, decode is for inputs of one tile of tokens, and comes first."""
    if len(set(spec.mode)) == 1:
        return spec.mode[:1]
    return ("decode", "prefill") if shape[SEQUENCE] <= TILE else ("prefill",)
