"""`linear`: column-parallel, row-parallel, or whole on each chip."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.blueprint import Split
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.transformer import LinearSpec
from shardwright.ops.kind import Kind, Spec, Strategy
from shardwright.ops.projection import (
    Projection,
    columns_input,
    for_columns,
    project_chunks,
    project_columns,
    project_rows,
    split_features,
    tiled_shares,
    whole_features,
)
from shardwright.steps import collectives, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults, math_fidelity
from shardwright.steps.context import FEATURES, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target import estimate
from shardwright.target.expressions import call
from shardwright.target.hardware import TILE, TILE_BYTES, round_up
from shardwright.target.placement import Shape, TensorSpec

_REASONS: dict[Split, str] = {
    "none": "every chip computes all features",
    "out": "each chip computes its own output features from all input features",
    "in": "each chip multiplies its own input features, and a reduce-scatter sums the results",
}


class ChunkedLinearSpec(LinearSpec):
    """`chunk(linear(x), chunks)`."""

    chunks: int


class ProjectingKind(Kind[Spec]):
    """A kind that begins by multiplying all of its input's features."""

    def wanted_input(self, spec: Spec, shape: Shape, context: Context) -> TensorSpec:
        """Shards are whole tiles, as those of the result are, so that one such module can feed another."""
        return (split_features if spec.input_placement == "sharded" else whole_features)(context.whole(shape), context)

    def alignment(self, spec: Spec, dim: int, after: int) -> int:
        return TILE if dim == FEATURES else after


class Linear(ProjectingKind[LinearSpec]):
    purpose = "A linear map, and any activation that follows it."
    compared = ("activation",)
    applies_activation = True

    def infer(self, spec: LinearSpec, inputs: Types, context: Context) -> TensorType | Types:
        if isinstance(spec, ChunkedLinearSpec):
            chunk = inputs["x"].resized(-1, spec.out_features // spec.chunks)
            return {f"chunk{number}": chunk for number in range(1, spec.chunks + 1)}
        return inputs["x"].resized(-1, spec.out_features)

    def strategies(self, spec: LinearSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        splits: list[Split] = ["none"]
        if context.chips(FEATURES) > 1:
            alone = sorted(_REASONS, key=lambda split: _seconds_per_row(split, spec, given, context))
            splits = alone if spec.split == "auto" else [spec.split]
        whole = whole_features(given, context)
        for split in splits:
            if split == "out":
                takes, _ = columns_input(given, whole, _columns(spec, context), spec.matmul_blocks, context)
                yield Strategy(takes, split)
                if context.collectives.overlap:
                    continue
            # Even where the product could gather its input, one gather for several layers may be faster.
            yield Strategy(split_features(given, context) if split == "in" else whole, split)

    def wanted_input(self, spec: LinearSpec, shape: Shape, context: Context) -> TensorSpec:
        if spec.split == "in":
            return split_features(context.whole(shape), context)
        return super().wanted_input(spec, shape, context)

    def lower(self, b: Builder, spec: LinearSpec, x: Value) -> Value | tuple[Value, ...]:
        inputs, outputs = x.spec.shape[FEATURES], spec.out_features
        summary = f"Linear map from {inputs} to {outputs} features" + (
            f", then {spec.activation}" if spec.activation else ""
        )
        b.describe("Linear", f"{summary}.")
        weight = b.checkpoint_tensor("weight", (outputs, inputs))
        bias = b.checkpoint_tensor("bias", (outputs,)) if spec.bias else None
        projection = Projection(weight, bias, inputs, outputs, blocks=spec.matmul_blocks)
        split = _choose_split(b, spec, x.spec)
        takes = (split_features if split == "in" else whole_features)(x.spec, b.context)
        if split == "out":
            x = for_columns(b, x, takes, _columns(spec, b.context), spec.matmul_blocks)
        else:
            x = route(b, x, takes)
        if isinstance(spec, ChunkedLinearSpec):
            b.describe("ChunkedLinear", f"{summary}, in {spec.chunks} chunks.")
            return _in_chunks(b, spec, x, projection, split)
        if split == "in":
            return project_rows(b, x, projection, "y", activation=spec.activation)
        return project_columns(b, x, projection, "y", is_split=split == "out", activation=spec.activation)


def _columns(spec: LinearSpec, context: Context) -> int:
    """Of a column-parallel weight, with its padding."""
    chunks = spec.chunks if isinstance(spec, ChunkedLinearSpec) else 1
    return chunks * tiled_shares(spec.out_features // chunks, context)


def _in_chunks(b: Builder, spec: ChunkedLinearSpec, x: Value, plain: Projection, split: Split) -> tuple[Value, ...]:
    """Each chip's columns are its shard of the first chunk, then of the second, and so on, each in whole tiles."""
    chips, features = 1 if split == "none" else b.context.chips(FEATURES), spec.out_features // spec.chunks
    shard = round_up(features, TILE * chips) // chips
    projection = replace(plain, out_features=spec.chunks * chips * shard)
    if chips > 1 or shard > features:
        weight, bias = (
            its and call("runtime.deal_chunks", its, chunks=spec.chunks, chips=chips, shard=shard)
            for its in (plain.weight, plain.bias)
        )
        projection = replace(projection, weight=weight, bias=bias)
    chunks: Sequence[Value]
    if split == "in":
        y = project_rows(b, x, projection, "y", activation=spec.activation)
        chunks = [
            on_chip.cut(b, y, FEATURES, index * shard, (index + 1) * shard, "chunk") for index in range(spec.chunks)
        ]
        like = y.spec
    else:
        parts = [f"part{number}" for number in range(1, spec.chunks + 1)]
        like, chunks = project_chunks(b, x, projection, parts, is_split=split == "out", activation=spec.activation)
    result = like.resized(FEATURES, features, chips * shard)
    if spec.activation != "sigmoid":
        result = replace(result, dirty=result.dirty - {FEATURES})
    names = (f"chunk{number}" for number in range(1, spec.chunks + 1))
    return tuple(b.rename(on_chip.relabel(y, result), name, since=0) for y, name in zip(chunks, names, strict=True))


def _choose_split(b: Builder, spec: LinearSpec, given: TensorSpec) -> Split:
    """By itself, the choice does not depend on the number of rows, so that a module's shapes share their weights."""
    context = b.context
    if context.chips(FEATURES) == 1:
        if spec.split in ("in", "out") and context.roles_are_auto and b.mesh.chips > 1:
            raise PlanError(f"`split: {spec.split}` needs an axis with the `tensor` role.", "split")
        b.decide("split", "none", "no axis has the `tensor` role")
        return "none"
    if spec.split != "auto":
        b.decide("split", spec.split, _REASONS[spec.split], pinned=True)
        return spec.split
    if split := context.chosen_split:
        b.decide("split", split, f"{_REASONS[split]}, which suits the layers around it")
        return split
    split = min(_REASONS, key=lambda option: _seconds_per_row(option, spec, given, context))
    b.decide("split", split, f"{_REASONS[split]}, which is estimated to be fastest")
    return split


def _seconds_per_row(split: Split, spec: LinearSpec, given: TensorSpec, context: Context) -> float:
    chips, chip = context.chips(FEATURES), context.mesh.chip
    inputs = (split_features if split == "in" else whole_features)(given, context).local[FEATURES]
    shared = tiled_shares(spec.out_features, context)
    outputs = {"none": spec.out_features, "out": shared // chips, "in": shared}[split]
    inputs, outputs = round_up(inputs, TILE), round_up(outputs, TILE)

    gathers_input = split != "in" and bool(given.axes(FEATURES))
    gathers_output = split != "none" and spec.output_placement == "replicated"
    exchanges = ((inputs, gathers_input), (shared, split == "in"), (shared, gathers_output))
    exchanged = sum(features for features, happens in exchanges if happens)
    value_bytes = TILE_BYTES[context.dtype] / TILE**2
    received = exchanged * value_bytes * (chips - 1) / chips
    fidelity = math_fidelity(context, compute_defaults(context, "matmul"))
    traffic, flops = (inputs + outputs) * value_bytes, 2 * inputs * outputs
    work = estimate.work_seconds(chip, programs=0, dram_bytes=traffic, flops=flops, fidelity=fidelity)
    return work + estimate.link_seconds(chip, received_bytes=received, hops=0, links=collectives.links(context))
