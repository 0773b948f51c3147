"""The settings of a layer that its weights' shapes do not show, for `from_torch` to compare with a module's."""

from collections.abc import Mapping

from shardwright.manifest.kinds import SequentialSpec
from shardwright.manifest.kinds.conv import Conv2dSpec
from shardwright.manifest.kinds.transformer import AttentionSpec, QkNorm
from shardwright.manifest.layer import LayerSpec
from shardwright.ops.conv2d.patches import sweeps
from shardwright.target.expressions import Expression, dict_of
from shardwright.target.placement import Shape

_FIELDS = {
    "activation": ("function",),
    "conv2d": ("kernel_size", "stride", "dilation", "groups", "padding_mode", "activation"),
    "group_norm": ("groups", "eps", "activation"),
    "halo": (),
    "layer_norm": ("eps",),
    "linear": ("activation",),
    "mlp": ("activation",),
    "reshard": (),
    "rms_norm": ("eps", "unit_offset"),
    "upsample": ("scale_factor", "mode"),
}


def settings_of(spec: LayerSpec, shape: Shape) -> Mapping[str, Expression]:
    """None for a block that only holds other layers."""
    if isinstance(spec, AttentionSpec):
        return _attention(spec, spec.head_dim or shape[-1] // spec.heads)
    if isinstance(spec, SequentialSpec):
        named = {name: layer for name, layer in spec.layers.items() if spec.repeat == 1 and not name.isdigit()}
        weightless = {name: dict_of(_plain(layer)) for name, layer in named.items() if _is_weightless(layer)}
        return {"kind": "sequential", "weightless": dict_of(weightless)} if weightless else {}
    if isinstance(spec, Conv2dSpec):
        sides = tuple(side for sweep in sweeps(spec, shape) for side in (sweep.before, sweep.after))
        return {**_plain(spec), "padding": sides}
    if spec.kind == "vae_attention":
        return {"kind": "attention", "heads": 1}
    return _plain(spec) if spec.kind in _FIELDS else {}


def _plain(spec: LayerSpec) -> dict[str, Expression]:
    return {name: value for name in ("kind", *_FIELDS[spec.kind]) if (value := getattr(spec, name)) is not None}


def _is_weightless(spec: LayerSpec) -> bool:
    return spec.kind in ("activation", "upsample") or not getattr(spec, "affine", True)


def _attention(spec: AttentionSpec, head_dim: int) -> dict[str, Expression]:
    settings: dict[str, Expression] = {"kind": "attention", "heads": spec.heads, "head_dim": head_dim}
    settings |= {"scale": spec.scale or head_dim**-0.5, "causal": spec.causal}
    if spec.qk_norm:
        settings["qk_norm"] = dict_of(dict(spec.qk_norm if isinstance(spec.qk_norm, QkNorm) else QkNorm()))
    if spec.rope is None:
        settings["rope_theta"] = None
    elif not spec.rope.tables:
        scaling = spec.rope.scaling
        rope = {"theta": spec.rope.theta, "dims": spec.rope.dims or head_dim, "type": "default"}
        if scaling:
            rope |= dict(scaling) if scaling.rope_type == "llama3" else {"factor": scaling.factor}
            rope["type"] = rope.pop("rope_type", scaling.rope_type)
        settings |= {f"rope_{name}": value for name, value in rope.items()}
    return settings
