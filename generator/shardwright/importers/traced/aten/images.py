"""Layers for which torch has the channels at dim 1."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, laid_out, renamed, tracked, usual_names
from shardwright.importers.traced.aten.arithmetic import mean
from shardwright.importers.traced.aten.cutting import PAD_MODES
from shardwright.importers.traced.aten.layers import required_source, row_layer
from shardwright.importers.traced.aten.sampling import resized
from shardwright.importers.traced.nodes import Node, join
from shardwright.importers.traced.program import Value
from shardwright.importers.traced.sources import Source
from shardwright.importers.traced.translator import Translator, before_copies, translates
from shardwright.target.hardware import TILE

_FLATTENING = ("flatten", "view", "reshape", "squeeze")


def _input(t: Translator, node: Node, rank: int) -> Value:
    if len(node.shape) != rank:
        raise Unsupported(f"its input must have {rank} dims, with the batch.")
    return renamed(t.program, laid_out(t.program, t.tracked(node, 1), 1), usual_names(rank))  # roles go by these names


def _layer(t: Translator, fields: Mapping[str, Any], sources: Mapping[str, Source] | str, x: Value) -> Tracked:
    return tracked(t.program.layer(fields, sources, x)[0], 1)


def _sizes(sizes: Sequence[int]) -> int | list[int]:
    return sizes[0] if len(set(sizes)) == 1 else list(sizes)


@translates("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d")
def _conv(t: Translator, node: Node) -> Tracked:
    x, kernel = node.first, node["weight"].shape[2:]
    fields = {"kind": node.op, "out_channels": node.shape[1], "kernel_size": _sizes(kernel)}
    for name in (name for name in ("stride", "padding", "output_padding", "dilation") if name in node.named):
        fields[name] = node[name] if isinstance(node[name], str) else _sizes(node[name])
    if "transpose" not in node.op and fields["padding"] == 0 and (sides := _own_padding(node, len(kernel))):
        fields["padding"] = _sizes(sides[::2]) if sides[::2] == sides[1::2] else sides
        fields["padding_mode"], x = PAD_MODES[x["mode"]], x.first
    fields |= {"groups": node["groups"], "bias": node["bias"] is not None}
    is_plain = (fields["groups"], fields["stride"], fields["dilation"]) == (1, 1, 1) and max(kernel) > 1
    if node.op == "conv2d" and is_plain and not (node.shape[1] % TILE or x.shape[1] % TILE):
        fields["op"] = "auto"  # which lets the planner take conv3d
    form, sources = _kernel(node)
    return _layer(t, fields | form, sources, _input(t, x, len(kernel) + 2))


def _kernel(conv: Node) -> tuple[dict[str, bool], dict[str, Source]]:
    """A 1-D conv also loads a weight that is under weight norm, or is one filter for all channels."""
    weight, bias = before_copies(conv["weight"]), conv["bias"]
    if conv.op.endswith("1d") and weight.op == "_weight_norm" and weight["dim"] == 0:
        (source,) = required_source(weight_v=weight["v"], weight_g=weight["g"], bias=bias).values()
        is_own = re.fullmatch(r"(?:(.*)\.)?(weight_v|parametrizations\.weight\.original1)", source.tensors["weight_v"])
        return {"weight_norm": True}, {"": source._replace(module=is_own[1] or "") if is_own else source}
    is_shared = weight.op in ("expand", "repeat") and weight.first.shape == (1, 1, weight.shape[-1])
    if is_shared and conv.op.endswith("1d") and conv["groups"] == conv.shape[1] == conv.first.shape[1]:
        return {"shared_kernel": True}, required_source(weight=weight.first, bias=bias)
    return {}, required_source(weight=weight, bias=bias)


def _own_padding(conv: Node, rank: int) -> list[int] | None:
    """That of a `pad` just before it, if `from_torch` would take it as the conv's."""
    pad = conv.first
    if pad.op != "pad" or pad["value"] or len(pad["pad"]) > 2 * rank or min(pad["pad"]) < 0 or len(pad.users) > 1:
        return None
    amounts = [*pad["pad"], *[0] * (2 * rank - len(pad["pad"]))]
    sides = [side for dim in reversed(range(rank)) for side in amounts[2 * dim : 2 * dim + 2]]
    return sides if pad.site.scope == conv.site.scope or sides[::2] != sides[1::2] else None


@translates("batch_norm")
def _batch_norm(t: Translator, node: Node) -> Tracked:
    if node["training"]:
        raise Unsupported("it uses the statistics of the batch, and a manifest's only the running ones.")
    tensors = {name: node[name] for name in ("weight", "bias", "running_mean", "running_var")}
    if (node["weight"] is None) != (node["bias"] is None):
        raise Unsupported("it must have both a weight and a bias, or neither.")
    fields, x = (
        {"kind": "batch_norm", "eps": node["eps"], "affine": node["weight"] is not None},
        t.tracked(node.first, 1),
    )
    y = row_layer(t, x._replace(view=views.moved(x.view, 1, -1)), fields, required_source(**tensors))
    return y._replace(view=views.moved(y.view, -1, 1))


@translates("group_norm", "instance_norm")
def _group_norm(t: Translator, node: Node) -> Tracked:
    if not node.named.get("use_input_stats", True) or (node["weight"] is None) != (node["bias"] is None):
        raise Unsupported("it must use its input's statistics, and have both a weight and a bias, or neither.")
    x, is_affine = t.tracked(node.first, 1), node["weight"] is not None
    fields = {"kind": "group_norm", "groups": node.named.get("num_groups", node.shape[1]), "eps": node["eps"]}
    sources = (
        required_source(weight=node["weight"], bias=node["bias"]) if is_affine else t.weightless_path(node, "norm")
    )
    own = views.plain(x.value.shape)
    if (
        x.is_unsettled
        or len(own) != 4
        or (x.view[0], x.view[1], views.flat(x.view[2:])) != (own[0], own[3], views.flat(own[1:3]))
    ):
        # Only the batch and the channels matter, so any other dims may pass as an image's.
        pixels = x.view[2:] if len(x.view) == 4 else ((), views.flat(x.view[2:]))
        value = laid_out(t.program, x._replace(view=(*x.view[:2], *pixels)), 1)
        x = Tracked(value, views.reshaped(views.plain(value.shape, 1), node.shape))
    return x._replace(value=t.program.layer(fields | {"affine": is_affine}, sources, x.value)[0], site=None)


@translates("max_pool2d", "avg_pool2d", "max_pool1d", "avg_pool1d")
def _pool(t: Translator, node: Node) -> Tracked:
    if node.named.get("divisor_override"):
        raise Unsupported("it has a `divisor_override`.")
    fields, is_row = {"kind": node.op.replace("1d", "2d")}, node.op.endswith("1d")  # which is an image of one row
    for name in ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "count_include_pad"):
        if (setting := node.named.get(name, [])) != []:
            down = [int(name != "padding")] if is_row else []
            fields[name] = setting if isinstance(setting, int) else _sizes([*down, *setting])  # type: ignore[assignment]
    if not is_row:
        return _layer(t, fields, t.weightless_path(node, "pool"), _input(t, node.first, 4))
    x = t.tracked(node.first, 1)
    row = x._replace(view=views.reshaped(x.view, (math.prod(x.shape[:-2]), x.shape[-2], 1, x.shape[-1])))
    y = _layer(t, fields, join(node.site.path, "as_row"), laid_out(t.program, row, 1))
    return y._replace(view=views.reshaped(y.view, node.shape))


@translates("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool2d")
def _adaptive_pool(t: Translator, node: Node) -> Any:
    size = node["output_size"]
    if node.op == "adaptive_max_pool2d":
        indices = t.missing(node.site, node.op, "a manifest's pooling gives no indices.")
    elif set(size) == {1} and (len(size) != 2 or all(user.op in _FLATTENING for user in node.users)):
        x = t.tracked(node.first, 1)
        return mean(t.program, x, range(len(x.view) - len(size), len(x.view)))
    fields = {"kind": node.op, "output_size": _sizes(size)}
    try:
        y = _layer(t, fields, t.weightless_path(node, "pool"), _input(t, node.first, 4))
    except Unsupported:
        if node.op == "adaptive_max_pool2d" or len(node.shape) != len(size) + 2:
            raise
        return resized(t, node, node.shape)
    return [y, indices] if node.op == "adaptive_max_pool2d" else y


@translates("upsample_nearest2d", "_upsample_nearest_exact2d", "upsample_bilinear2d")
def _upsample(t: Translator, node: Node) -> Tracked:
    before, after = node.first.shape[2:], node.shape[2:]
    factors = [new // old for new, old in zip(after, before, strict=True)]
    scales = node.named.get("scale_factors") or factors
    if any(new % old for new, old in zip(after, before, strict=True)) or list(scales) != factors:
        return resized(t, node, node.shape)
    if factors == [1, 1]:
        return t.tracked(node.first)
    x, is_aligned = _input(t, node.first, 4), node.named.get("align_corners", False)
    mode = "bilinear" if "bilinear" in node.op else "nearest"
    if factors[0] == factors[1]:
        return tracked(
            t.program.call("upsample", x=x, factor=factors[0], mode="bilinear_aligned" if is_aligned else mode), 1
        )
    fields = {
        "kind": "upsample",
        "scale_factor": factors,
        "mode": mode,
        **({"align_corners": True} if is_aligned else {}),
    }
    return _layer(t, fields, t.weightless_path(node, "resize"), x)


@translates("pixel_shuffle", "pixel_unshuffle")
def _shuffle(t: Translator, node: Node) -> Tracked:
    function = "depth_to_space" if node.op == "pixel_shuffle" else "space_to_depth"
    return tracked(t.program.call(function, x=_input(t, node.first, 4), factor=node.args[1]), 1)
