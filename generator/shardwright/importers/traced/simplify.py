"""Rewrites a program into the layers that a person would write, and moves what belongs outside a block."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced.aten.cutting import slice_of
from shardwright.importers.traced.nodes import parent, relative
from shardwright.importers.traced.program import Op, Program, Value, needed
from shardwright.importers.traced.result_types import layer_spec, without_defaults
from shardwright.importers.traced.sources import Source, layer_path
from shardwright.manifest.layer import Activation

_PLAIN_LINEAR = {"kind", "out_features", "bias"}


def simplified(program: Program, results: Sequence[Value]) -> list[Op]:
    """Each rewrite turns the last op of its pattern into the new one, which keeps that op's results."""
    ops = needed(program.ops, results)
    for rewrite in (
        _activation,
        _cropped,
        _continued,
        _output_projection,
        _mlp,
        _position_table,
        _attention_fields,
        _outside_blocks,
        _ends,
    ):
        rewriter = _Rewriter(program, ops, results)
        for op in ops:
            rewrite(rewriter, op)
        ops = needed(ops, results)
    return ops


class _Rewriter:
    def __init__(self, program: Program, ops: Sequence[Op], results: Sequence[Value]) -> None:
        self.program, self.results = program, set(results)
        self.joins: list[Op] = []  # those seen so far
        self.users: dict[Value, list[Op]] = defaultdict(list)
        for op in ops:
            for value in op.operands:
                self.users[value].append(op)

    def only(self, value: Any, *names: str) -> Op | None:
        """Its op, if that is one of these, and nothing else reads the value."""
        is_private = isinstance(value, Value) and len(self.users[value]) == 1 and value not in self.results
        return value.made_by(*names) if is_private else None

    def linear(self, value: Any) -> Op | None:
        return op if (op := self.only(value, "linear")) and _is_plain_linear(op) else None

    def become(self, op: Op, fields: dict[str, Any], sources: dict[str, Source], arguments: dict[str, Any]) -> bool:
        """Unless the planner refuses that layer, or it would be named outside the op's block."""
        path = layer_path(sources)
        is_in_a_list = all(relative(its.prefix, path)[:1].isdigit() for its in sources.values())
        if is_in_a_list and parent(path) not in ("", *(call.path for call in op.members)):
            path = parent(path)  # `ff`, and not `ff.net`
        new = Op("layer", path, op.site, arguments, fields, sources)
        with suppress(Unsupported), self.program.at(op.site):
            types = self.program.result_types(new, len(layer_spec(fields).signature.results))
            if self.program.site_for(path).members == op.members and [*types] == [its.type for its in op.results]:
                op.sort, op.name, op.arguments, op.sources = "layer", path, arguments, sources
                op.fields = without_defaults(fields)
                return True
        return False


def _is_plain_linear(op: Op) -> bool:
    return op.fields.get("kind") == "linear" and op.fields.keys() <= _PLAIN_LINEAR and op.sources[""].module is None


def _activation(r: _Rewriter, op: Op) -> None:
    """`x * sigmoid(x)` and `x * sigmoid(1.702 * x)`."""
    for x, other in (op.operands, op.operands[::-1]) if op.name == "multiply" and len(op.operands) == 2 else ():
        if sigmoid := other.made_by("sigmoid"):
            scaled = sigmoid["x"].made_by("multiply")
            if sigmoid["x"] is x or (scaled and {*scaled.arguments.values()} == {x, 1.702}):
                op.name, op.arguments = "silu" if sigmoid["x"] is x else "quick_gelu", {"x": x}


def _cropped(r: _Rewriter, op: Op) -> None:
    """A cut of a 1-D transposed conv's result is that conv's `crop`, for which no shard has to move."""
    if op.sort != "function" or op.name != "slice" or not (cut := slice_of(op.results[0])) or cut[1] != 1:
        return
    (whole, _, kept), product = cut, r.only(op["x"], "multiply")
    product = product if product and len(product.operands) == 1 else None
    conv = r.only(product.operands[0] if product else whole, "conv_transpose1d")
    if conv and conv.members == op.members:
        before, after = conv.fields.get("crop", (0, 0))
        conv.fields = {**conv.fields, "crop": [before + kept.start, after + whole.shape[1] - kept.stop]}
        if product:
            conv.results[0].type, op.name, op.arguments = op.results[0].type, product.name, product.arguments
        else:
            conv.results, op.results[0].op = op.results, conv


def _continued(r: _Rewriter, conv: Op) -> None:
    """Replicate padding before a 1-D transposed conv is its `padding_mode`, if no output reads beyond that padding."""
    pad = r.only(conv["x"], "pad") if conv.sort == "layer" and conv.fields["kind"] == "conv_transpose1d" else None
    if not pad or pad["mode"] != "replicate" or pad["x"].type.index(pad["dim"]) != 1 or pad.members != conv.members:
        return
    spec: Any = layer_spec(conv.fields)
    sides = [crop - (pad[side] or 0) * spec.stride for crop, side in zip(spec.crop, ("before", "after"), strict=True)]
    reach = (spec.kernel_size - 1) * spec.dilation + 1 - spec.stride
    if min(sides) >= 0 and min(spec.crop[0], spec.crop[1] - spec.output_padding) >= reach and not any(spec.padding):
        conv.fields, conv.arguments = {**conv.fields, "crop": sides, "padding_mode": "replicate"}, {"x": pad["x"]}


def _output_projection(r: _Rewriter, op: Op) -> None:
    if op.sort != "layer" or op.fields["kind"] != "attention" or not {"q_proj", "qkv_proj"} & op.sources.keys():
        return
    fields, sources, results, linears = {**op.fields, "output": True}, dict(op.sources), list[Value](), list[Op]()
    for value, ours, given in zip(op.results, ("o_proj", "add_o_proj"), op.operands, strict=False):
        users = r.users[value]
        if ours == "add_o_proj" and not users and value not in r.results:
            fields["joint"] = {**(fields["joint"] if isinstance(fields["joint"], dict) else {}), "output": False}
            continue
        if not (r.only(value, "attention") and _is_plain_linear(users[0]) and users[0].members == op.members):
            return
        linears.append(users[0])
        results += users[0].results
        sources[ours] = users[0].sources[""]
        if results[-1].shape[-1] != given.shape[-1]:
            fields["out_features"] = results[-1].shape[-1]
    has_bias = {"bias" in its.sources[""].tensors for its in linears}
    fields["bias"] = [*op.fields.get("bias", []), *(["o_proj"] if True in has_bias else [])]
    before, op.results = op.results, tuple(results)
    if len(has_bias) == 1 and r.become(op, fields, sources, op.arguments):
        for value in results:
            value.op = op
    else:
        op.results = before


def _attention_fields(r: _Rewriter, op: Op) -> None:
    """Leaves out `head_dim` and `bias` where they have their defaults, and shortens a list of all biases to true."""
    if op.sort != "layer" or op.fields["kind"] != "attention" or "" in op.sources:
        return
    op.fields = fields = dict(op.fields)
    if fields["heads"] * fields["head_dim"] == op.operands[0].shape[-1]:
        del fields["head_dim"]
    if not (biases := fields.get("bias")):
        fields.pop("bias", None)
    elif len(biases) == (4 if "o_proj" in op.sources else 3):
        fields["bias"] = True


def _mlp(r: _Rewriter, down: Op) -> None:
    if down.sort != "layer" or not _is_plain_linear(down):
        return
    product = r.only(down["x"], "multiply")
    pairs = [product.operands, product.operands[::-1]] if product and len(product.operands) == 2 else [[down["x"]]]
    for activated, *others in pairs:
        if not (activation := r.only(activated, *get_args(Activation))) or activation["negative_slope"] is not None:
            continue
        if any(its.shape != activated.shape for its in others):  # one factor is broadcast, and an `mlp` has one width
            continue
        if found := _projections(r, activation["x"], others):
            x, sources = found
            sources["down_proj"] = down.sources[""]
            fields = {"kind": "mlp", "hidden_features": activated.shape[-1], "activation": activation.name}
            fields |= {} if down.results[0].shape == x.shape else {"out_features": down.results[0].shape[-1]}
            biases = [
                its for name, source in sources.items() if "bias" in source.tensors for its in source.order or [name]
            ]
            fields |= {"gated": bool(others), "bias": True if len(biases) == 2 + len(others) else biases or False}
            # One that would have to take its block's own name stays as it is.
            if layer_path(sources) not in ("", *(call.path for call in down.members)) and x.op.sort != "refused":
                r.become(down, fields, sources, {"x": x})
            return


def _projections(r: _Rewriter, activated: Value, others: Sequence[Value]) -> tuple[Value, dict[str, Source]] | None:
    """An MLP's input, and its first one or two projections."""
    linears = [r.linear(its) for its in (activated, *others)]
    if all(linears) and len({its["x"] for its in linears if its}) == 1:
        names = ("gate_proj", "up_proj") if others else ("up_proj",)
        return activated.op["x"], {name: its.sources[""] for name, its in zip(names, linears, strict=True) if its}
    chunk = r.only(activated, "chunk")
    if chunk and others and r.only(others[0], "chunk") is chunk and len(chunk.results) == 2 and chunk["dim"] is None:
        order = ("gate_proj", "up_proj") if chunk.results[0] is activated else ("up_proj", "gate_proj")
        if fused := r.linear(chunk["x"]):
            return fused["x"], {"gate_up_proj": fused.sources[""]._replace(order=order)}
    return None


def _position_table(r: _Rewriter, op: Op) -> None:
    """An embedding of 0, 1, 2 and so on that is added to tokens. As a table it serves every length."""
    for x, other in (op.operands, op.operands[::-1]) if op.name == "add" and len(op.operands) == 2 else ():
        embedding = r.only(other, "embedding")
        if embedding and (ids := embedding["x"].op).sort == "constant" and embedding.sources[""].module is None:
            first, length = int(ids.content[0]), x.shape[1] if len(x.shape) == 3 else 0
            if other.shape == (1, *x.shape[1:]) and ids.content.equal(
                torch.arange(first, first + length).to(ids.content)
            ):
                fields = {"kind": "position_table", "size": embedding.fields["num_embeddings"], "offset": first}
                r.become(op, fields, dict(embedding.sources), {"x": x})
                return


def _outside_blocks(r: _Rewriter, op: Op) -> None:
    """Moves a join or a cut of streams out of its block. FLUX's first and last single blocks then equal the rest."""
    if not op.members or op.sort != "function" or op.name not in ("concat", "slice"):
        return
    block = op.members[-1]

    def is_outside(other: Op) -> bool:
        return block not in other.site.scope

    if op.name == "concat":
        leaves = op["dim"] == 1 and all(is_outside(its.op) for its in op.operands)
    else:
        cut = slice_of(op.results[0])
        leaves = bool(cut and cut[1] == 1) and all(map(is_outside, r.users[op.results[0]]))
    if leaves and len(op.results[0].shape) == 3:
        op.site = op.site._replace(scope=op.site.scope[: op.site.scope.index(block)])


def _ends(r: _Rewriter, op: Op) -> None:
    """Writes a cut between two joined streams as the first one's length, so that `forward` serves every length."""
    if op.sort == "function" and op.name == "concat":
        r.joins.append(op)
    if op.sort != "function" or op.name != "slice" or op["dim"] != 1 or len(op["x"].shape) != 3:
        return
    for join in (its for its in reversed(r.joins) if its.members == op.members and its["dim"] == 1):
        first, whole = join.operands[0], join.results[0]
        if (whole.names, whole.shape[1]) == (op["x"].names, op["x"].shape[1]) and first.op.sort in (
            "layer",
            "function",
        ):
            if first.names[1] != whole.names[1]:
                op.arguments |= {end: first for end in ("start", "stop") if op[end] == first.shape[1]}
            return
