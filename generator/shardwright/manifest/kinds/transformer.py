"""`linear`, `mlp` and `attention`."""

from typing import Literal

from shardwright.manifest.fields import Flag, Size
from shardwright.manifest.layer import Activation, LayerSpec


class LinearSpec(LayerSpec):
    kind: Literal["linear"]
    out_features: Size
    bias: Flag = True
    activation: Activation | None = None
    split: Literal["auto", "in", "out", "none"] = "auto"


class MlpSpec(LayerSpec):
    kind: Literal["mlp"]
    hidden_features: Size


class AttentionSpec(LayerSpec):
    kind: Literal["attention"]
    heads: Size
