"""`embedding`. Each chip looks up its own tokens, in its own columns of the table."""

from collections.abc import Iterable
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.embeddings import EmbeddingSpec
from shardwright.ops.kind import Kind, Strategy
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, FEATURES, SEQUENCE, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import call, layout_name
from shardwright.target.hardware import TILE, TILE_BYTES, Layout
from shardwright.target.placement import REPLICATED, Shard, TensorSpec, with_axes

# ttnn's embedding makes tiles itself, through buffers that hold whole rows and that its graph capture does not show.
# On the mock, rows of up to this many tiles fit in 1 MiB, and one tile more does not.
_MOST_FUSED_TILES = 256
_IDS_BYTES = 4096


class Embedding(Kind[EmbeddingSpec]):
    purpose = "Looks up a row of a table for each id."
    input_dtype = "ids"

    def taken(self, spec: EmbeddingSpec, name: str, given: TensorType) -> TensorType:
        if len(given.shape) != 2:
            raise PlanError(f"`embedding` takes ids of [B, S], and its input is {given}.", "input")
        return replace(super().taken(spec, name, given), limit=spec.num_embeddings)

    def infer(self, spec: EmbeddingSpec, inputs: Types, context: Context) -> TensorType:
        return TensorType.of((*inputs["x"].shape, spec.embedding_dim))

    def strategies(self, spec: EmbeddingSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        return [Strategy()]

    def wanted_layout(self, spec: EmbeddingSpec, context: Context) -> Layout | None:
        return "row_major"

    def alignment(self, spec: EmbeddingSpec, dim: int, after: int) -> int:
        return 1

    def lower(self, b: Builder, spec: EmbeddingSpec, x: Value) -> Value:
        rows, features = spec.num_embeddings, spec.embedding_dim
        b.describe("Embedding", f"Looks up {features} features for each of {rows} ids.")
        its_type = self.infer(spec, b.types, b.context)
        context = b.context.for_type(its_type)
        result = context.split(context.whole(its_type.device_shape), context.all_dims, {FEATURES: TILE})
        result = replace(result, dtype="bfloat16", dirty=result.dirty - {FEATURES})
        if context.weight_dtype != "bfloat16":
            b.decide("table_dtype", "bfloat16", "the only one that ttnn's embedding takes")
        shape = (rows, result.padded[FEATURES])
        weight = call("runtime.pad_to", b.checkpoint_tensor("weight", (rows, features)), shape)
        table = b.parameter(
            "weight", weight, shape, split={1: result.axes(FEATURES)}, dtype="bfloat16", layout="row_major"
        )

        ids = route(b, x, _ids_for(result, x.spec))
        batch, _, tokens, width = result.local
        fused_bytes = min(4 * width // TILE, 2 * _MOST_FUSED_TILES) * TILE_BYTES["bfloat16"] + _IDS_BYTES
        fits = width <= _MOST_FUSED_TILES * TILE and fused_bytes <= b.mesh.l1_budget
        makes_tiles = fits and tokens % TILE == width % TILE == 0
        found = result.per_chip((batch, tokens, width)).in_layout("tile" if makes_tiles else "row_major")
        y = b.emit(
            "embedding",
            call("ttnn.embedding", ids, table.data, layout=layout_name(found.layout)),
            found,
            "embedded",
            l1_bytes=fused_bytes if makes_tiles else on_chip.stream_l1_bytes(found),
        )
        y = on_chip.to_layout(b, on_chip.reshape(b, y, result.in_layout(found.layout)), "tile")
        return on_chip.typecast(b, y, context.dtype)


def _ids_for(result: TensorSpec, ids: TensorSpec) -> TensorSpec:
    """Their padding is zero, which every table has a row for."""
    placement = with_axes(REPLICATED, result.axes(BATCH), Shard(BATCH))
    placement = with_axes(placement, result.axes(SEQUENCE), Shard(FEATURES))
    padded = (result.padded[BATCH], 1, 1, result.padded[SEQUENCE])
    return replace(ids, padded=padded, placement=placement, dirty=frozenset())
