"""The residual stream. Prefill splits its features over the chips. A decode step has all on each chip, in L1."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.library.language_parts import StreamNormSpec
from shardwright.graph.nodes import Types
from shardwright.manifest.kinds.norms import RmsNormSpec
from shardwright.ops.kind import Strategy
from shardwright.ops.language import cores
from shardwright.ops.projection import Projection, project_rows, tiled_shares, whole_features
from shardwright.ops.rms_norm import RmsNorm
from shardwright.ops.row_norm.decode import USUAL_CORES
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, Context
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression, layout_name
from shardwright.target.expressions import call as ttnn_call
from shardwright.target.hardware import TILE, TILE_BYTES, DType
from shardwright.target.placement import REPLICATED, Shard, TensorSpec, with_axes


def placed(x: TensorSpec, context: Context) -> TensorSpec:
    """Both forms have the same padding, which is zero, so that the same weights multiply them."""
    if role := next((role for role in context.roles if role not in (None, "tensor")), None):
        raise PlanError(f"a language model has no use for the role `{role}`. Give its axes `tensor`.", "parallel")
    if context.dtype != "bfloat16":
        raise PlanError("ttnn's ops for decoding take bfloat16 activations. Leave `dtype` out.", "dtype")
    features = x.shape[FEATURES]
    whole = replace(
        context.whole(x.shape).resized(FEATURES, features, tiled_shares(features, context)), dirty=frozenset()
    )
    if not cores.is_step(x):
        return replace(whole, placement=with_axes(REPLICATED, context.axes(FEATURES), Shard(FEATURES)))
    return in_l1(whole, context)


def in_l1(whole: TensorSpec, context: Context) -> TensorSpec:
    """One tile of rows in equal shards, or in DRAM if there are none."""
    even = cores.even_shards(whole, context.mesh)
    return replace(whole, l1=min(even, key=lambda its: abs(USUAL_CORES - its.grid[0] * its.grid[1]), default=None))


def update_dtype(context: Context) -> DType:
    """Of what a layer adds to the stream, where that has yet to travel. The addition takes any."""
    return context.preset.gather_dtype or context.dtype if context.axes(FEATURES) else context.dtype


def project_update(b: Builder, x: Value, projection: Projection) -> Value:
    """A row-parallel projection whose sums travel, and stay, in `update_dtype`."""
    own, b.context = b.context, replace(b.context, dtype=update_dtype(b.context))
    y, b.context = project_rows(b, x, projection, "y"), own
    return y


def for_projections(normed: TensorSpec, context: Context) -> TensorSpec:
    """With all features on each chip. They travel in the dtype that the norm has written."""
    return normed if cores.is_step(normed) else replace(whole_features(normed, context), dtype=normed.dtype)


class StreamNorm(RmsNorm):
    def strategies(self, spec: RmsNormSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        return [Strategy(placed(given, context))]

    def settings(self, spec: RmsNormSpec, inputs: Types) -> Mapping[str, Expression]:
        return {**super().settings(spec, inputs), "kind": "rms_norm"}

    def result_dtype(self, spec: RmsNormSpec, x: TensorSpec, context: Context) -> DType | None:
        is_gathered = isinstance(spec, StreamNormSpec) and spec.feeds_projections and x.axes(FEATURES)
        return context.preset.gather_dtype if is_gathered else None

    def lower(self, b: Builder, spec: RmsNormSpec, x: Value) -> Value:
        if x.spec.l1:
            spec = spec.model_copy(update={"mode": ("decode",), "cores": x.spec.l1.grid, "output_memory": "sharded"})
        return super().lower(b, spec.model_copy(update={"form": None}) if cores.is_step(x.spec) else spec, x)


def look_up(
    b: Builder, ids: Value, table: Expression, result: TensorSpec, name: str, comment: str | None = None
) -> Value:
    """The rows of a row-major `table`, as tiles. ttnn tilizes in the same program only where those are whole."""
    batch, *_, count = ids.spec.local
    width = result.local[FEATURES]
    is_whole = count % TILE == width % TILE == 0
    found = result.per_chip((batch, count, width)).in_layout("tile" if is_whole else "row_major")
    y = b.emit(
        "embedding",
        ttnn_call("ttnn.embedding", ids, table, layout=layout_name(found.layout)),
        found,
        name,
        l1_bytes=min(4 * (width // TILE + 1) * TILE_BYTES[result.dtype], b.mesh.l1_budget // 2),
        comment=comment,
    )
    return b.rename(on_chip.to_layout(b, on_chip.reshape(b, y, result.in_layout(found.layout)), "tile"), name)
