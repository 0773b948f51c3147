"""`position_table` and `relative_bias`. Their tables are made at load time, for each input's size and shards."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.embeddings import PositionTableSpec, RelativeBiasSpec, Sincos
from shardwright.ops.kind import Kind, Strategy, require_tokens
from shardwright.ops.numerics import binary, unblocked
from shardwright.ops.row_norm import tiled
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, FEATURES, SEQUENCE, Context
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Expression, call, dtype_name
from shardwright.target.hardware import Layout, round_up
from shardwright.target.placement import Shard, TensorSpec, shape_text, with_axes

_AS_EMBEDDING = {"kind": "embedding"}  # the torch module that holds such a table
_HEADS = 1


class PositionTable(Kind[PositionTableSpec]):
    purpose = "Adds a table with a row for each position."

    def infer(self, spec: PositionTableSpec, inputs: Types, context: Context) -> TensorType:
        x = inputs["x"]
        rank, wanted = (3, "[B, S, D]") if spec.size and len(spec.size) == 1 else (4, "[N, H, W, C]")
        if len(x.shape) != rank:
            raise PlanError(f"this `position_table` takes {wanted}, and its input is {x}.", "input")
        if spec.sincos and x.shape[-1] % 4:
            raise PlanError(f"`sincos` needs features that 4 divides, and there are {x.shape[-1]}.", "sincos")
        if any(size + spec.offset > most for size, most in zip(x.shape[1:], spec.size or (), strict=False)):
            sizes = f"{shape_text(x.shape[1:-1])} positions, and the table has {shape_text(spec.size or ())}"
            raise PlanError(f"the input has {sizes}{f', less {spec.offset}' if spec.offset else ''}.", "size")
        return x

    def settings(self, spec: PositionTableSpec, inputs: Types) -> Mapping[str, Expression]:
        return {} if spec.sincos else _AS_EMBEDDING

    def lower(self, b: Builder, spec: PositionTableSpec, x: Value) -> Value:
        b.describe("PositionTable", f"Adds {'sinusoids' if spec.sincos else 'a learned row'} for each position.")
        x = on_chip.to_memory(b, tiled(b, x), None)
        like = replace(x.spec.made_whole(BATCH).resized(BATCH, 1), dtype=unblocked(b.context.dtype))
        table = _sincos(b, spec.sincos, like) if spec.sincos else _learned(b, spec, like)
        return on_chip.typecast(b, binary(b, "add", x, table, "y", dtype=like.dtype), b.context.dtype)


def _learned(b: Builder, spec: PositionTableSpec, like: TensorSpec) -> Expression:
    assert spec.size
    _, *size, features = b.types["x"].shape
    rows = spec.size[0] * (spec.size[1] if len(spec.size) == 2 else 1)
    weight = b.checkpoint_tensor("weight", (1, rows, features) if spec.stored == "bare" else (rows, features))
    if spec.stored == "bare":
        if b.is_module:
            raise PlanError("a bare table has its layer's name, so it needs an enclosing graph.", "stored")
        b.declare(names={"weight": ""})
    spare = (most - length for most, length in zip(spec.size, size, strict=True))
    start = tuple(its // 2 if spec.crop == "centre" else spec.offset for its in spare)
    value = call("position_tables.cropped", weight, grid=spec.size, start=start, size=tuple(size), shape=like.padded)
    split = {dim: like.axes(dim) for dim in b.context.all_dims}
    return b.parameter("weight", value, like.padded, split=split, dtype=like.dtype).data


def _sincos(b: Builder, sincos: Sincos, like: TensorSpec) -> Expression:
    make = call(
        "position_tables.sincos",
        MESH_DEVICE,
        like.shape[1:],
        span=sincos.base_size / sincos.interpolation_scale,
        shape=like.padded,
        split=tuple(on.dim if isinstance(on, Shard) else None for on in like.placement),
        dtype=dtype_name(like.dtype),
    )
    return call(b.resident("table", make, dram_bytes=like.dram_bytes(b.mesh.chip.arch)))


class RelativeBias(Kind[RelativeBiasSpec]):
    purpose = "A bias for each head's scores, by how far a key is from its query."

    def infer(self, spec: RelativeBiasSpec, inputs: Types, context: Context) -> TensorType:
        tokens = require_tokens(spec, inputs["x"]).shape[1]
        return TensorType(("batch", "heads", "sequence", "features"), (1, spec.heads, tokens, tokens))

    def strategies(self, spec: RelativeBiasSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        return [Strategy()]

    def wanted_layout(self, spec: RelativeBiasSpec, context: Context) -> Layout | None:
        return None

    def settings(self, spec: RelativeBiasSpec, inputs: Types) -> Mapping[str, Expression]:
        return {**_AS_EMBEDDING, "max_distance": spec.max_distance, "bidirectional": spec.bidirectional}

    def lower(self, b: Builder, spec: RelativeBiasSpec, x: Value) -> Value:
        """It is split as attention splits the scores of `x`."""
        b.describe("RelativeBias", f"A bias for the scores of {spec.heads} heads, in {spec.buckets} buckets.")
        context, tokens = b.context, x.spec.shape[SEQUENCE]
        rows = context.split(x.spec, (SEQUENCE,)).resized(BATCH, 1).resized(FEATURES, tokens)
        result = rows.resized(_HEADS, spec.heads, round_up(spec.heads, context.chips(FEATURES)))
        placement = with_axes(rows.placement, context.axes(FEATURES), Shard(_HEADS))
        result = replace(result, placement=placement, dtype="bfloat16", dirty=frozenset())
        value = call(
            "attention_tables.relative_bias",
            b.checkpoint_tensor("weight", (spec.buckets, spec.heads)),
            tokens=tokens,
            max_distance=spec.max_distance,
            bidirectional=spec.bidirectional,
            shape=result.padded,
        )
        split = {dim: result.axes(dim) for dim in (_HEADS, SEQUENCE)}
        bias = b.parameter("weight", value, result.padded, split=split, dtype="bfloat16")
        return b.emit("parameter", bias.data, result, "bias", borrowed=True, programs=0)
