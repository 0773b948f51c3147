"""Layers that work on each row of features, and the calls of known classes."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, arranged, isolated, laid_out, tracked
from shardwright.importers.traced.aten.arithmetic import centred, combined, each, mean, operand
from shardwright.importers.traced.aten.cutting import joined
from shardwright.importers.traced.aten.products import product
from shardwright.importers.traced.aten.products import transposed as mirrored
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.program import Program, Value
from shardwright.importers.traced.sources import Source
from shardwright.importers.traced.stops import Stop
from shardwright.importers.traced.translator import Translator, before_copies, translates

_ROW_KINDS = ("linear", "mlp", "rms_norm", "layer_norm")


def stored_source(**tensors: Node | None) -> Source | None:
    """If each tensor is one of the checkpoint's, as it is stored."""
    nodes = {ours: before_copies(node) for ours, node in tensors.items() if node is not None}
    is_stored = all(node.op == "stored" for node in nodes.values())
    return Source({ours: node.target for ours, node in nodes.items()}) if is_stored else None


def required_source(**tensors: Node | None) -> dict[str, Source]:
    if (source := stored_source(**tensors)) is None:
        raise Unsupported("its weights are computed, and a layer loads them as they are. Fold that into the weights.")
    return {"": source}


def row_layer(t: Translator, x: Tracked, fields: Mapping[str, Any], sources: Mapping[str, Source] | str) -> Tracked:
    """The layer works on torch's last dim."""
    rows = isolated(t.program, x, [-1], as_features=True)
    (y,) = t.program.layer(fields, sources, rows.value)
    if (split := rows.value.made_by("split_features")) and split["x"] is x.value and y.shape == rows.value.shape:
        return x._replace(value=t.program.call("merge_features", x=y))  # a norm of each head
    return Tracked(y, (*rows.view[:-1], views.whole(len(y.shape) - 1, y.shape[-1])))


def _rows_of(node: Node | None) -> tuple[Node | None, tuple[int, int] | None]:
    """The tensor of which this is some rows, as in `nn.MultiheadAttention`."""
    node = before_copies(node)
    if node and node.op == "getitem" and node.first.op in ("chunk", "split", "split_with_sizes"):
        ends = [0, *accumulate(len(part) for part in node.first.example)]
        if node.first["dim"] == 0:
            return node.first.first, (ends[node.args[1]], ends[node.args[1] + 1])
    if node and node.op == "slice" and node["dim"] == 0 and node["step"] == 1:
        kept = range(node.first.shape[0])[node["start"] : node["end"]]
        return node.first, (kept.start, kept.stop)
    return node, None


def linear(t: Translator, x: Node, weight: Node, bias: Node | None, *, transposed: bool = False) -> Tracked:
    weight = before_copies(weight)
    if len(weight.shape) != 2:
        raise Unsupported("it multiplies by a tensor that is no matrix.")
    out_features = weight.shape[transposed]
    if weight.op in ("t", "numpy_T", "mT") or (weight.op == "transpose" and (weight["dim0"] - weight["dim1"]) % 2):
        weight, transposed = weight.first, not transposed
    (matrix, rows), (vector, bias_rows) = (weight, None) if transposed else _rows_of(weight), _rows_of(bias)
    is_loaded = bias and vector and bias.shape == (out_features,) and bias_rows == rows and vector.op == "stored"
    if source := stored_source(weight=matrix, bias=vector if is_loaded else None):
        fields = {"kind": "linear", "out_features": out_features, "bias": bool(is_loaded)}
        y = row_layer(t, t.tracked(x, -1), fields, {"": source._replace(transposed=transposed, rows=rows)})
    else:  # the weight is computed
        y, is_loaded = (
            product(t.program, t.tracked(x), t.tracked(weight) if transposed else mirrored(t.tracked(weight))),
            False,
        )
    return y if is_loaded or bias is None else combined(t.program, "add", y, operand(t, bias, y.shape))


@translates("linear")
def _linear(t: Translator, node: Node) -> Tracked:
    return linear(t, node.first, node["weight"], node["bias"])


@translates("addmm")
def _addmm(t: Translator, node: Node) -> Tracked:
    if (node["alpha"], node["beta"]) != (1, 1):
        raise Unsupported("it scales its terms.")
    return linear(t, node["mat1"], node["mat2"], node.first, transposed=True)


@translates("layer_norm", "rms_norm")
def _row_norm(t: Translator, node: Node) -> Tracked:
    weight, bias = node["weight"], node.named.get("bias")
    fields: dict[str, Any] = {
        "kind": node.op,
        "eps": torch.finfo(torch.float32).eps if node["eps"] is None else node["eps"],
    }
    if len(node["normalized_shape"]) > 1:
        y = normalised(
            t.program, t.tracked(node.first), len(node["normalized_shape"]), fields["eps"], node.op == "layer_norm"
        )
    elif weight and (source := stored_source(weight=weight, bias=bias)):
        fields |= {"bias": bias is not None} if node.op == "layer_norm" else {}
        return row_layer(t, t.tracked(node.first, -1), fields, {"": source})
    else:
        y = row_layer(t, t.tracked(node.first, -1), fields | {"affine": False}, t.weightless_path(node, "norm"))
    for function, tensor in (("multiply", weight), ("add", bias)):
        y = combined(t.program, function, y, operand(t, tensor, y.shape)) if tensor else y
    return y


def normalised(program: Program, x: Tracked, count: int, eps: float, is_centred: bool) -> Tracked:
    """Over its last `count` dims together."""
    dims = range(len(x.view) - count, len(x.view))
    x = centred(program, x, dims) if is_centred else x
    scale = each(program, "rsqrt", combined(program, "add", mean(program, each(program, "square", x), dims), eps))
    return combined(program, "multiply", x, scale._replace(view=views.expanded(scale.view, x.shape)))


@translates("known")
def _known(t: Translator, node: Node) -> list[Tracked]:
    stop: Stop = node.target
    if stop.refusal:
        raise Unsupported(stop.refusal)
    fields, channels, kind = stop.layer.fields, stop.layer.channels, stop.layer.fields.get("kind")
    source = Source({name: name for name in stop.tensors}, module=stop.path)
    sources = {"": source} if stop.tensors else stop.path or str(kind)
    inputs = [t.tracked(its, channels) for its in node.first]
    if not inputs:
        raise Unsupported("its rule gives the layer no input.")
    if kind == "activation" and fields.keys() == {"kind", "function"}:
        results = [each(t.program, fields["function"], inputs[0])]
    elif kind in _ROW_KINDS:
        x = inputs[0]
        y = row_layer(t, x._replace(view=views.moved(x.view, channels, -1)), fields, sources)
        results = [y._replace(view=views.moved(y.view, -1, channels))]
    elif kind == "timesteps":
        results = [_timesteps(t, inputs[0], fields, sources)]
    elif kind == "rotary_tables" and len(inputs[0].view) == 2:
        ids = arranged(t.program, inputs[0], ((), *inputs[0].view))
        results = [Tracked(its, views.plain(its.shape)[1:]) for its in _tables(t, ids, fields, sources)]
    else:
        values = [
            its.value
            if its.value.type.dtype in ("ids", "mask") and its == tracked(its.value)
            else laid_out(t.program, its, channels)
            for its in inputs
        ]
        results = [tracked(its, channels) for its in t.program.layer(fields, sources, *values)]
    theirs, ours = [list(its.shape) for its in node.example], [list(its.shape) for its in results]
    if ours != theirs:
        raise Unsupported(f"it gives {str(theirs)[1:-1]}, and the layer that is registered for it {str(ours)[1:-1]}.")
    return results


def _as_float32(t: Translator, value: Value) -> Value:
    return value if value.type.dtype == "float32" else t.program.call("cast", x=value, dtype="float32")


def _timesteps(t: Translator, x: Tracked, fields: Mapping[str, Any], sources: Any) -> Tracked:
    """Each value becomes a run of features, wherever it is."""
    if len(x.view) != 1:
        raise Unsupported("its input must have one dim.")
    if x.is_unsettled or len(x.value.shape) != 2:
        x = Tracked(value := arranged(t.program, x, (x.view[0], ())), views.plain(value.shape)[:1])
    (y,) = t.program.layer(fields, sources, _as_float32(t, x.value))
    width = fields["channels"]
    rows = tuple(run._replace(stride=run.stride * width) if run.dim == 1 else run for run in x.view[0])
    return Tracked(y, (rows, views.whole(1, width)))


def _tables(t: Translator, ids: Value, fields: Mapping[str, Any], sources: Any) -> list[Value]:
    """Those of joined ids are made for each stream, as joint attention takes them."""
    if not ((concat := ids.made_by("concat")) and concat["dim"] == 1):
        return list(t.program.layer(fields, sources, _as_float32(t, ids)))
    streams = [_tables(t, part, fields, sources) for part in concat["tensors"]]
    return [joined(t.program, parts, 1) for parts in zip(*streams, strict=True)]
