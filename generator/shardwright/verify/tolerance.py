"""How far from torch a layer may be, as a relative error. docs/figures.md has the errors that these come from."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from shardwright.manifest.kinds import GraphSpec, SequentialSpec
from shardwright.manifest.kinds.language import LanguageModelSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.overrides import overridden


class Tolerance(NamedTuple):
    on_mock: float  # where only each op's result is rounded
    on_kernels: float  # at least twice the simulator's largest error, which a card should match bit for bit


ONE_OP = 0.01  # bfloat16 alone gives a third of this
ROUNDING = 0.005  # of one function of a graph
BY_KIND = {
    **dict.fromkeys(("halo", "reshard", "upsample"), Tolerance(0.0, 0.0)),
    **dict.fromkeys(("activation", "rms_norm", "layer_norm"), Tolerance(ONE_OP, ONE_OP)),
    **dict.fromkeys(("conv2d", "linear"), Tolerance(ONE_OP, 0.015)),
    **dict.fromkeys(("conv1d", "conv_transpose1d", "conv_transpose2d"), Tolerance(ONE_OP, 0.015)),
    **dict.fromkeys(("max_pool2d", "adaptive_max_pool2d"), Tolerance(0.0, 0.0)),
    **dict.fromkeys(("avg_pool2d", "adaptive_avg_pool2d", "batch_norm"), Tolerance(ONE_OP, 0.015)),
    "snake": Tolerance(0.015, 0.02),  # rounding alpha * x shifts the sine's phase
    **dict.fromkeys(("conv3d", "upsample_time"), Tolerance(ONE_OP, 0.015)),
    "group_norm": Tolerance(ONE_OP, 0.03),  # its kernels truncate their statistics to bfloat16
    **dict.fromkeys(
        ("embedding", "position_table", "relative_bias", "rotary_tables", "timesteps"), Tolerance(ROUNDING, ROUNDING)
    ),
    "mlp": Tolerance(0.02, 0.03),
    "attention": Tolerance(0.03, 0.06),
    "language_model": Tolerance(0.03, 0.06),  # for up to DEPTH_OF_TOLERANCE layers
    "vae_decoder": Tolerance(0.05, 0.05),
}
BILINEAR = Tolerance(ONE_OP, 0.015)  # any other upsampling only copies
DEPTH_OF_TOLERANCE = 8
COARSE_FACTOR = 3  # for bfloat8_b, and on real kernels for settings that keep fewer bits
LARGEST = 0.15


def tolerance_of(spec: LayerSpec, on_card: bool = False) -> float:
    """`on_card`: the kernels are real, on a card or on the simulator."""
    return min(max(_tolerance(spec, on_card, False), ONE_OP), LARGEST)


def has_four_bits(spec: LayerSpec) -> bool:
    """Whether it, a layer in it or a pin has bfloat4_b weights. Their rounding would hide any mistake."""
    return repr("bfloat4_b") in repr(spec)


def _tolerance(spec: LayerSpec, on_kernels: bool, inherits_coarse: bool) -> float:
    is_coarse = inherits_coarse or _is_coarse(spec, on_kernels)
    if isinstance(spec, SequentialSpec):  # rounding errors are independent, so their squares add
        parts = (_tolerance(layer, on_kernels, is_coarse) for layer in spec.layers.values())
        return math.hypot(*parts) * math.sqrt(spec.repeat)
    if isinstance(spec, GraphSpec):
        rounding = ROUNDING * (COARSE_FACTOR**2 if is_coarse else 1)
        calls = [spec.layers[its.name] if its.is_layer else None for its in spec.wiring.operations]
        parts = (_tolerance(layer, on_kernels, is_coarse) if layer else rounding for layer in calls)
        return math.hypot(ONE_OP, *parts) * math.sqrt(spec.repeat or 1)
    if spec.kind not in BY_KIND:
        raise LookupError(f"the kind `{spec.kind}` has no tolerance. Measure its error, and add it to {__name__}.")
    both = BILINEAR if getattr(spec, "mode", None) == "bilinear" else BY_KIND[spec.kind]
    own = both.on_kernels if on_kernels else both.on_mock
    if isinstance(spec, LanguageModelSpec):
        own *= math.sqrt(max(spec.depth / DEPTH_OF_TOLERANCE, 1))
        is_coarse |= spec.cache_dtype != "bfloat16"
    return max(own, ONE_OP) * COARSE_FACTOR if is_coarse else own


def _is_coarse(spec: LayerSpec, on_kernels: bool) -> bool:
    if any(_is_coarse(_pinned(fields), on_kernels) for fields in spec.pins.values()):
        return True
    compute = spec.compute
    keeps_fewer_bits = compute.fidelity == "lofi" or compute.fp32_accumulation is False or bool(compute.approximate)
    has_block_floats = "bfloat8_b" in (spec.dtype, spec.weight_dtype) or spec.precision == "fast"
    return has_block_floats or (on_kernels and keeps_fewer_bits)


def _pinned(fields: Mapping[str, Any]) -> LayerSpec:
    return overridden(
        LayerSpec(kind=""), {name: value for name, value in fields.items() if name in LayerSpec.model_fields}
    )
