"""What a module of torch, transformers or diffusers shows of its settings, in a manifest's words.

A setting that a module does not show is left out. What no manifest can say has its class's name as its `kind`.
"""

import copy
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

Settings = dict[str, Any]

# Settings that `attention` does not compute, each with the value that turns it off.
BEYOND_ATTENTION = {"attn_logit_softcapping": None, "clip_qkv": None, "add_zero_attn": False}

_ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "silu": F.silu,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "leaky_relu": F.leaky_relu,
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    **{name: getattr(F, name) for name in ("elu", "hardsigmoid", "hardswish", "mish", "relu6", "softplus")},
}
# diffusers' activations that hold their projection. The gated ones store the gate second.
_PROJECTING = {"GEGLU": "gelu", "SwiGLU": "silu", "ApproximateGELU": "quick_gelu"}
_PADS = {
    (nn.ZeroPad1d, nn.ZeroPad2d): "zeros",
    (nn.ReplicationPad1d, nn.ReplicationPad2d): "replicate",
    (nn.ReflectionPad1d, nn.ReflectionPad2d): "reflect",
    (nn.CircularPad1d, nn.CircularPad2d): "circular",
}
_NO_EFFECT = re.compile(r"Identity|\w*Dropout\w*|DropPath|StochasticDepth")  # in inference
_HEAD_NORM = re.compile(r"(q|k|v|qk)_(layer)?norm|norm_(added_)?[qk]")
_LIKE_AN_ACTIVATION = re.compile(r"(?i).*(elu\d?|silu|swish|mish|sigmoid|tanh|activation)")


def has_no_effect(module: nn.Module) -> bool:
    return bool(_NO_EFFECT.fullmatch(type(module).__name__))


def settings_of(module: nn.Module) -> Settings:
    """Of a module that is one op. Nothing, if it is not one that we know."""
    name = type(module).__name__
    if isinstance(module, nn.Conv1d | nn.Conv2d | nn.ConvTranspose1d | nn.ConvTranspose2d):
        return _conv(module)
    if isinstance(module, nn.modules.batchnorm._BatchNorm):
        return {"kind": "batch_norm", "eps": module.eps, "affine": module.affine}
    if isinstance(module, nn.AvgPool2d) and module.divisor_override:
        return {"kind": f"{name} with a `divisor_override`"}
    if isinstance(module, nn.MaxPool2d | nn.AvgPool2d):
        return _pool(module)
    if isinstance(module, nn.AdaptiveMaxPool2d | nn.AdaptiveAvgPool2d):
        size = {} if None in _pair(module.output_size) else {"output_size": _pair(module.output_size)}
        return {"kind": f"adaptive_{'max' if isinstance(module, nn.AdaptiveMaxPool2d) else 'avg'}_pool2d", **size}
    if "snake" in name.lower() and hasattr(module, "alpha"):
        return _snake(module)
    if isinstance(module, nn.Conv3d):
        return _conv3d(module)
    if isinstance(module, nn.Linear) or (name == "Conv1D" and hasattr(module, "nf")):  # the latter: GPT-2's
        return {"kind": "linear", "transposed": name == "Conv1D"}
    if isinstance(module, nn.Embedding):
        # A subclass may scale its result, as Gemma's does, or shift its ids.
        is_plain = module.max_norm is None and type(module).forward is nn.Embedding.forward
        return {"kind": "embedding" if is_plain or _number(module, "embed_scale") == 1 else name}
    if name == "Timesteps":
        fields = ("flip_sin_to_cos", "downscale_freq_shift", "scale")
        return {
            "kind": "timesteps",
            "channels": module.num_channels,
            "max_period": 10000,
            **{its: getattr(module, its) for its in fields},
        }
    if name == "FluxPosEmbed":
        return {"kind": "rotary_tables", "axes_dims": tuple(vars(module)["axes_dim"]), "theta": module.theta}
    if isinstance(module, nn.GroupNorm):
        return {"kind": "group_norm", "groups": module.num_groups, "eps": module.eps}
    if isinstance(module, nn.InstanceNorm2d) and not module.track_running_stats:
        return {"kind": "group_norm", "groups": module.num_features, "eps": module.eps}
    if isinstance(module, nn.Upsample):
        scale = module.scale_factor
        mode = module.mode.removesuffix("-exact")
        factors = {"scale_factor": _pair(scale)} if scale else {}
        return {"kind": "upsample", "mode": mode, "align_corners": bool(module.align_corners), **factors}
    if mode := next((mode for classes, mode in _PADS.items() if isinstance(module, classes)), ""):
        sides: Any = module.padding  # the last dim's come first
        return {"kind": name, "padding": (*sides[2:], *sides[:2]), "padding_mode": mode}
    if re.search("(?i)(rms|layer)_?norm", name) and not list(module.children()):
        return _row_norm(module)
    if not list(module.parameters()) and (function := activation_of(module)):
        return {"kind": "activation", "function": function}
    for base in type(module).__mro__:
        if re.fullmatch(r"torch\.nn\.modules\.(?!container|module|transformer|flatten)\w+", base.__module__):
            return {} if isinstance(module, nn.MultiheadAttention | nn.GLU) else {"kind": name}
    return {}


def alters_its_weight(module: nn.Module) -> bool:
    """Whether a subclass of a conv or a linear layer multiplies by something else than it stores, as BiT's do."""
    if not isinstance(module, nn.Linear | nn.modules.conv._ConvNd) or module.weight.is_meta:
        return False
    if getattr(type(module).forward, "__module__", "").startswith("torch."):
        return False
    if isinstance(module, nn.Linear):
        sizes = [1, module.in_features]
    else:
        spans = (step * size for step, size in zip(module.dilation, module.kernel_size, strict=True))
        sizes = [module.in_channels, *spans]
    weight, watch = module.weight, _FirstProduct()
    with suppress(Exception), torch.no_grad(), watch:  # one that takes something else than a tensor shows nothing
        copy.copy(module).forward(weight.new_zeros(1, *sizes))
    used = watch.weight
    return used is not None and used.shape == weight.shape and not torch.equal(used.to(weight), weight)


class _FirstProduct(TorchFunctionMode):
    """Notes the weight of the first conv or linear, and ends the call there."""

    weight: torch.Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not re.fullmatch(r"linear|conv(_transpose)?\dd", getattr(func, "__name__", "")):
            return func(*args, **(kwargs or {}))
        self.weight = args[1] if len(args) > 1 else kwargs["weight"]
        raise InterruptedError


def activation_of(function: Any) -> str | None:
    """Ours that computes the same, or else its own name. None, if it is no activation."""
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(function, nn.Module) and list(function.parameters()):
        if not hasattr(function, "proj"):
            return name if isinstance(function, nn.PReLU) else None
        if name == "GELU":
            return "gelu" if getattr(function, "approximate", "none") == "none" else "gelu_tanh"
        return _PROJECTING.get(name)
    if isinstance(function, nn.LeakyReLU) and function.negative_slope != 0.01:
        return f"leaky_relu({function.negative_slope:g})"
    if not _LIKE_AN_ACTIVATION.fullmatch(name) and not re.search("(?i)softplus|softsign|shrink|threshold", name):
        return None
    # Libraries have many classes for each function, so it is told by its values.
    x = torch.linspace(-12, 12, 97, device="cpu")
    try:
        y = (function.forward if isinstance(function, nn.Module) else function)(x.clone())
        if torch.equal(y, x):
            return None
        return next((ours for ours, f in _ACTIVATIONS.items() if torch.allclose(y, f(x), atol=2e-5)), name)
    except Exception:  # it takes something else than one tensor, and so shows nothing
        return None


def activations_in(module: nn.Module) -> dict[str, str]:
    """By the attribute that holds each. The module itself has no name."""
    plain = {name: value for name, value in vars(module).items() if "act" in name and callable(value)}
    return {name: its for name, function in {"": module, **plain}.items() if (its := activation_of(function))}


def any_number(path: str) -> str:
    """The pattern that a module's path shares with the other members of its lists."""
    return ".".join("*" if part.isdigit() else part for part in path.split("."))


def stores_gate_second(module: nn.Module) -> bool:
    return type(module).__name__ in ("GEGLU", "SwiGLU") and type(module).__module__.startswith("diffusers.")


def attention_settings(module: nn.Module) -> Settings:
    config = getattr(module, "config", None)
    settings = {
        "heads": _number(module, "num_heads", "heads", "n_heads", "n_head", "num_attention_heads"),
        "head_dim": _number(module, "head_dim", "attention_head_size", "head_size"),
        "scale": _number(module, "scaling", "scale"),
        "sliding_window": _number(module, "sliding_window"),
        "attn_logit_softcapping": _number(module, "attn_logit_softcapping"),
        "clip_qkv": _number(module, "clip_qkv") or _number(config, "clip_qkv"),
        "add_zero_attn": getattr(module, "add_zero_attn", None),
        "rope_pairs": _rope_pairs(module),
    }
    if not hasattr(module, "sliding_window"):
        settings["sliding_window"] = _number(config, "sliding_window")
    # Where this is false, the caller may still pass a causal mask.
    if getattr(module, "is_causal", None) is True:
        settings["causal"] = getattr(config, "is_causal", True)
    if isinstance(rope := getattr(config, "rope_parameters", None), dict) and getattr(module, "use_rope", True):
        rope = rope.get(getattr(module, "layer_type", None), rope)
        settings |= {f"rope_{name.removeprefix('rope_')}": value for name, value in rope.items()}
        if head_dim := settings["head_dim"]:
            settings["rope_dims"] = int(head_dim * rope.get("partial_rotary_factor", 1))
    elif getattr(module, "use_rope", True):
        settings["rope_theta"] = _number(config, "rope_theta")
    shown = {name: value for name, value in settings.items() if value is not None}
    return shown if getattr(module, "use_rope", True) else shown | {"rope_theta": None}


def relative_bias_settings(attention: nn.Module) -> Settings:
    if (distance := _number(attention, "relative_attention_max_distance")) is None:
        return {}
    return {"max_distance": distance, "bidirectional": not getattr(attention, "is_decoder", False)}


def weightless_head_norms(attention: nn.Module) -> list[str]:
    """No state dict shows these."""
    norms = ((name, child) for name, child in attention.named_children() if _HEAD_NORM.fullmatch(name))
    return [name for name, norm in norms if not list(norm.parameters()) and not has_no_effect(norm)]


def output_factors(module: nn.Module) -> Settings:
    """By which a block scales its result or a residual branch."""
    names = ("rescale_output_factor", "output_scale_factor", "residual_multiplier")
    return {name: value for name in names if (value := _number(module, name)) is not None}


def _rope_pairs(attention: nn.Module) -> str | None:
    """Each model's file in transformers has a `rotate_half`, which in some turns neighbours. Some have a second."""
    file = type(attention).__module__
    names = vars(sys.modules[file]) if file.startswith("transformers.") and file in sys.modules else {}
    if [name for name in names if re.search("^rotate_|interleave", name)] != ["rotate_half"]:
        return None
    turned = names["rotate_half"](torch.arange(4.0, device="cpu").reshape(1, 1, 1, 4)).flatten().tolist()
    return {(-2, -3, 0, 1): "halves", (-1, 0, -3, 2): "adjacent"}.get(tuple(turned))


def _conv(conv: nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.ConvTranspose1d | nn.ConvTranspose2d) -> Settings:
    dims = len(conv.kernel_size)
    settings: Settings = {"kind": f"conv{'_transpose' if conv.transposed else ''}{dims}d", "groups": conv.groups}
    names = ["kernel_size", "stride", *(["output_padding"] if conv.transposed else [])]
    if max(conv.kernel_size) > 1:  # or else it changes nothing
        names.append("dilation")
    settings |= {name: getattr(conv, name)[0] if dims == 1 else getattr(conv, name) for name in names}
    if isinstance(conv.padding, str):
        spans = (step * (size - 1) for step, size in zip(conv.dilation, conv.kernel_size, strict=True))
        totals = list(spans) if conv.padding == "same" else [0] * dims
    else:
        totals = [2 * amount for amount in conv.padding]
    if any(totals) or type(conv).forward.__module__ == nn.Conv2d.__module__:  # a subclass may pad for itself
        settings["padding"] = tuple(side for total in totals for side in (total // 2, total - total // 2))
    if any(totals):
        settings["padding_mode"] = conv.padding_mode
    return settings


def _pool(pool: nn.MaxPool2d | nn.AvgPool2d) -> Settings:
    settings: Settings = {name: _pair(getattr(pool, name)) for name in ("kernel_size", "stride")}
    down, across = _pair(pool.padding)
    if type(pool).forward.__module__ == nn.MaxPool2d.__module__:  # a subclass may pad for itself
        settings |= {"padding": (down, down, across, across), "ceil_mode": pool.ceil_mode}
    if isinstance(pool, nn.MaxPool2d):
        return {"kind": "max_pool2d", **settings, "dilation": _pair(pool.dilation)}
    counting = {"count_include_pad": pool.count_include_pad} if down or across else {}
    return {"kind": "avg_pool2d", **settings, **counting}


def _snake(snake: nn.Module) -> Settings:
    settings = {
        "beta": isinstance(getattr(snake, "beta", None), torch.Tensor),
        "logscale": getattr(snake, "logscale", getattr(snake, "alpha_logscale", None)),
        "eps": _number(snake, "eps", "no_div_by_zero"),
    }
    return {"kind": "snake", **{name: value for name, value in settings.items() if value is not None}}


def _conv3d(conv: nn.Conv3d) -> Settings:
    settings = _conv(conv)
    if re.fullmatch(r"(Wan|QwenImage)CausalConv3d", type(conv).__name__):
        left, right, top, bottom, before, after = vars(conv)["_padding"]
        settings["padding"] = (before, after, top, bottom, left, right)
    sides = settings.get("padding", ())
    settings.pop("padding_mode", None)
    padded = {"time_padding_mode": sides[:2], "padding_mode": sides[2:]}
    return settings | {name: conv.padding_mode for name, amounts in padded.items() if any(amounts)}


def _row_norm(norm: nn.Module) -> Settings:
    """Names mislead: T5's `LayerNorm` is an RMS norm, and Gemma's adds 1 to its weight. Values do not."""
    settings: Settings = {}
    if (eps := _number(norm, "eps", "variance_epsilon", "epsilon")) is not None:
        settings["eps"] = eps
    elif isinstance(norm, nn.RMSNorm):
        settings["eps"] = torch.finfo(torch.float32).eps
    weight = getattr(norm, "weight", None)
    shape = weight.shape if isinstance(weight, torch.Tensor) else getattr(norm, "normalized_shape", ())
    if not isinstance(shape, tuple) or not shape:
        return settings
    if len(shape) > 1:
        return {"kind": f"{type(norm).__name__} over {len(shape)} dims"}

    def result(weight: float) -> torch.Tensor:
        values = {
            name: torch.full(tensor.shape, weight if name == "weight" else 0.0, device="cpu")
            for name, tensor in norm.named_parameters()
        }
        y: torch.Tensor = torch.func.functional_call(norm, values, torch.ones(1, 1, shape[0], device="cpu"))
        return y

    try:
        settings["kind"] = "rms_norm" if result(1.0).abs().max() > 1e-2 else "layer_norm"
        if settings["kind"] == "rms_norm":
            settings["unit_offset"] = bool(result(0.0).abs().max() > 1e-2)
    except Exception:  # it takes something else than tokens, and so shows no more
        pass
    return settings


def _number(holder: object, *names: str) -> float | None:
    values = (getattr(holder, name, None) for name in names)
    return next((value for value in values if isinstance(value, int | float) and not isinstance(value, bool)), None)


def _pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)
