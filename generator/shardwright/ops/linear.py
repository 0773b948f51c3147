"""`linear`: column-parallel, row-parallel, or whole on each chip."""

from typing import Literal

from shardwright.errors import PlanError
from shardwright.manifest.kinds.transformer import LinearSpec
from shardwright.ops.kind import Kind, Spec
from shardwright.ops.matmul import compute_defaults
from shardwright.ops.projection import (
    Projection,
    project_columns,
    project_rows,
    split_features,
    tiled_shares,
    whole_features,
)
from shardwright.steps import collectives
from shardwright.steps.builder import Builder
from shardwright.steps.compute import math_fidelity
from shardwright.steps.context import FEATURES, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target import estimate
from shardwright.target.hardware import TILE, TILE_BYTES, round_up
from shardwright.target.placement import Shape, TensorSpec

Split = Literal["none", "out", "in"]

_REASONS: dict[Split, str] = {
    "none": "every chip computes all features",
    "out": "each chip computes its own output features from all input features",
    "in": "each chip multiplies its own input features, and a reduce-scatter sums the results",
}


class InnerLinearSpec(LinearSpec):
    """A part of another layer, which has planned its `split`."""


class ProjectingKind(Kind[Spec]):
    """A kind that begins by multiplying all of its input's features."""

    def wanted_input(self, spec: Spec, shape: Shape, context: Context) -> TensorSpec:
        """Shares are whole tiles, as those of the result are, so that one such module can feed another."""
        return (split_features if spec.input_placement == "sharded" else whole_features)(context.whole(shape), context)

    def alignment(self, spec: Spec, dim: int, after: int) -> int:
        return TILE if dim == FEATURES else after


class Linear(ProjectingKind[LinearSpec]):
    purpose = "A linear map, and any activation that follows it."

    def wanted_input(self, spec: LinearSpec, shape: Shape, context: Context) -> TensorSpec:
        if spec.split == "in":
            return split_features(context.whole(shape), context)
        return super().wanted_input(spec, shape, context)

    def lower(self, b: Builder, spec: LinearSpec, x: Value) -> Value:
        inputs, outputs = x.spec.shape[FEATURES], spec.out_features
        b.class_name = "Linear"
        b.summary = f"Linear map from {inputs} to {outputs} features"
        b.summary += f", then {spec.activation}." if spec.activation else "."
        weight = b.checkpoint_tensor("weight", (outputs, inputs))
        bias = b.checkpoint_tensor("bias", (outputs,)) if spec.bias else None
        projection = Projection(weight, bias, inputs, outputs, blocks=spec.matmul_blocks)
        split = _choose_split(b, spec, x.spec)
        if split == "in":
            x = route(b, x, split_features(x.spec, b.context))
            return project_rows(b, x, projection, "y", activation=spec.activation)
        x = route(b, x, whole_features(x.spec, b.context))
        return project_columns(b, x, projection, "y", is_split=split == "out", activation=spec.activation)


def _choose_split(b: Builder, spec: LinearSpec, given: TensorSpec) -> Split:
    """The choice does not depend on the number of rows, so that all of a module's shapes share their weights."""
    context = b.context
    if context.chips(FEATURES) == 1:
        if spec.split in ("in", "out") and context.roles_are_auto and b.mesh.chips > 1:
            raise PlanError(f"`split: {spec.split}` needs an axis with the `tensor` role.", "split")
        b.decide("split", "none", "no axis has the `tensor` role")
        return "none"
    if spec.split != "auto":
        b.decide("split", spec.split, _REASONS[spec.split], pinned=not isinstance(spec, InnerLinearSpec))
        return spec.split
    split = min(_REASONS, key=lambda option: _seconds_per_row(option, spec, given, context))
    b.decide("split", split, f"{_REASONS[split]}, which is estimated to be fastest")
    return split


def _seconds_per_row(split: Split, spec: LinearSpec, given: TensorSpec, context: Context) -> float:
    chips, chip = context.chips(FEATURES), context.mesh.chip
    inputs = (split_features if split == "in" else whole_features)(given, context).local[FEATURES]
    shared = tiled_shares(spec.out_features, context)
    outputs = {"none": spec.out_features, "out": shared // chips, "in": shared}[split]
    inputs, outputs = round_up(inputs, TILE), round_up(outputs, TILE)

    gathers_input = split != "in" and bool(given.axes(FEATURES))
    gathers_output = split != "none" and spec.output_placement == "replicated"
    exchanged = inputs * gathers_input + shared * ((split == "in") + gathers_output)
    value_bytes = TILE_BYTES[context.dtype] / TILE**2
    received = exchanged * value_bytes * (chips - 1) / chips
    fidelity = math_fidelity(context, compute_defaults(context))
    traffic, flops = (inputs + outputs) * value_bytes, 2 * inputs * outputs
    work = estimate.work_seconds(chip, programs=0, dram_bytes=traffic, flops=flops, fidelity=fidelity)
    return work + estimate.link_seconds(chip, received_bytes=received, hops=0, links=collectives.links(context))
