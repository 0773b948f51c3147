"""`mlp`: linear layers whose hidden features stay split, so that there is one gather and one reduction."""

from typing import Literal

from shardwright.manifest.kinds.transformer import MlpSpec
from shardwright.manifest.layer import Activation
from shardwright.ops.checkpoint_forms import allow_absent_biases, allow_fused, has_bias
from shardwright.ops.linear import InnerLinearSpec, ProjectingKind
from shardwright.ops.projection import whole_features
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES
from shardwright.steps.records import Value
from shardwright.steps.router import route


class Mlp(ProjectingKind[MlpSpec]):
    purpose = "An MLP with one hidden layer."

    def lower(self, b: Builder, spec: MlpSpec, x: Value) -> Value:
        features, hidden_features = x.spec.shape[FEATURES], spec.hidden_features
        b.class_name = "GatedMlp" if spec.gated else "Mlp"
        b.summary = f"{'Gated ' * spec.gated}MLP with {hidden_features} hidden features and {spec.activation}."

        def project(
            name: str, x: Value, result: str, split: Literal["in", "out"], activation: Activation | None = None
        ) -> Value:
            layer = InnerLinearSpec(
                kind="linear",
                out_features=hidden_features if split == "out" else spec.out_features or features,
                bias=has_bias(spec.bias, name),
                activation=activation,
                split=split if b.context.axes(FEATURES) else "auto",
                matmul_blocks=spec.matmul_blocks,
            )
            return b.child(name, layer, x, result=result)

        x = route(b, x, whole_features(x.spec, b.context))
        if spec.gated:
            gate = project("gate_proj", x, "gate", "out", spec.activation)
            up = project("up_proj", x, "up", "out")
            hidden = on_chip.elementwise(b, "multiply", gate, up, name="hidden", spec=up.spec)
        else:
            hidden = project("up_proj", x, "hidden", "out", spec.activation)
        y = project("down_proj", hidden, "y", "in")

        if spec.bias is True:
            allow_absent_biases(b, ["gate_proj"] * spec.gated + ["up_proj", "down_proj"])
        if spec.gated:
            allow_fused(b, "gate_up_proj", ["gate_proj", "up_proj"])
        return y
