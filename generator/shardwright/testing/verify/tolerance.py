"""How far from torch a layer may be, as a relative error."""

import math

from shardwright.manifest.kinds import SequentialSpec
from shardwright.manifest.layer import LayerSpec

ONE_OP = 0.01  # bfloat16 alone gives a third of this
BY_KIND = {
    **dict.fromkeys(("conv2d", "linear", "rms_norm", "layer_norm", "group_norm", "activation"), ONE_OP),
    **dict.fromkeys(("halo", "reshard", "upsample"), 0.0),
    "mlp": 0.02,
    "attention": 0.03,
    "vae_decoder": 0.05,
}
OTHER_KINDS = 0.03
COARSE_FACTOR = 3  # for bfloat8_b, and on a card for LoFi, which both keep fewer bits
LARGEST = 0.15


def tolerance_of(spec: LayerSpec, on_card: bool = False) -> float:
    return min(max(_tolerance(spec, on_card, False), ONE_OP), LARGEST)


def _tolerance(spec: LayerSpec, on_card: bool, inherits_coarse: bool) -> float:
    is_coarse = inherits_coarse or _is_coarse(spec, on_card)
    if isinstance(spec, SequentialSpec):  # rounding errors are independent, so their squares add
        parts = (_tolerance(layer, on_card, is_coarse) for layer in spec.layers.values())
        return math.hypot(*parts) * math.sqrt(spec.repeat)
    own = BY_KIND.get(spec.kind, OTHER_KINDS)
    return max(own, ONE_OP) * COARSE_FACTOR if is_coarse else own


def _is_coarse(spec: LayerSpec, on_card: bool) -> bool:
    return "bfloat8_b" in (spec.dtype, spec.weight_dtype) or (on_card and spec.compute.fidelity == "lofi")
