"""`mlp`: linear layers whose hidden features stay split, so that there is one gather and one reduction."""

from shardwright.graph.blueprint import Blueprint, Split, built_in_wiring
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.transformer import LinearSpec, MlpSpec
from shardwright_templates.package._checkpoint import Checkpoint

_PLAIN = """
hidden = up_proj(x)
y = down_proj(hidden)
return y
"""
_GATED = """
gate = gate_proj(x)
up = up_proj(x)
hidden = gate * up
y = down_proj(hidden)
return y
"""


def mlp(spec: MlpSpec, x: TensorType) -> Blueprint:
    names = ("gate_proj", "up_proj", "down_proj") if spec.gated else ("up_proj", "down_proj")
    splits: dict[str, Split] = {name: "in" if name == "down_proj" else "out" for name in names}
    layers = {
        name: LinearSpec(
            kind="linear",
            out_features=spec.hidden_features if splits[name] == "out" else spec.out_features or x.shape[-1],
            bias=spec.bias if isinstance(spec.bias, bool) else name in spec.bias,
            activation=spec.activation if name == names[0] else None,
            matmul_blocks=spec.matmul_blocks,
        )
        for name in names
    }
    checkpoint = Checkpoint(
        optional=tuple(f"{name}.bias" for name in names) if spec.bias is True else (),
        fused={"gate_up_proj": names[:2]} if spec.gated else {},
    )
    form = "Gated MLP" if spec.gated else "MLP"
    return Blueprint(
        "GatedMlp" if spec.gated else "Mlp",
        f"{form} with {spec.hidden_features} hidden features and {spec.activation}.",
        "An MLP with one hidden layer.",
        built_in_wiring(_GATED if spec.gated else _PLAIN, layers),
        layers,
        spec.keys,
        checkpoint,
        splits,
        takes_input_as=layers[names[0]].model_copy(update={"input_placement": spec.input_placement}),
    )
