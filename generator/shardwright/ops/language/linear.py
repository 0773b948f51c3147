"""A projection of a decoder layer's MLP."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from shardwright.graph.nodes import Types
from shardwright.manifest.kinds.transformer import LinearSpec
from shardwright.ops.kind import Strategy
from shardwright.ops.language import cores, row_matmul
from shardwright.ops.language.stream import for_projections, project_update
from shardwright.ops.linear import Linear
from shardwright.ops.projection import Projection, project_columns
from shardwright.steps.builder import Builder
from shardwright.steps.context import Context
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression
from shardwright.target.placement import TensorSpec


class DecoderLinear(Linear):
    """Its `split` is `out` or `in`, wherever an axis has the `tensor` role."""

    def strategies(self, spec: LinearSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        return [Strategy(given if spec.split == "in" else for_projections(given, context))]

    def settings(self, spec: LinearSpec, inputs: Types) -> Mapping[str, Expression]:
        return {**super().settings(spec, inputs), "kind": "linear"}

    def lower(self, b: Builder, spec: LinearSpec, x: Value) -> Value:
        inputs, outputs = x.spec.shape[-1], spec.out_features
        then = f", then {spec.activation}" if spec.activation else ""
        b.describe("Linear", f"Linear map from {inputs} to {outputs} features{then}.", mode=cores.mode(x.spec))
        weight = b.checkpoint_tensor("weight", (outputs, inputs))
        bias = b.checkpoint_tensor("bias", (outputs,)) if spec.bias else None
        projection = Projection(weight, bias, inputs, outputs, blocks=spec.matmul_blocks)
        if cores.is_step(x.spec):
            projection = replace(projection, product=partial(row_matmul.multiply, into_l1=spec.split == "out"))
        if spec.split == "in":
            return project_update(b, x, projection)
        return project_columns(b, x, projection, "y", activation=spec.activation)
