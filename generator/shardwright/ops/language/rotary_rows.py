"""Looks up each token's rotary cosines and sines by its position, once for all layers."""

from collections.abc import Iterable
from dataclasses import replace

from shardwright.graph.library.language_parts import RotaryRowsSpec
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.transformer import Rope
from shardwright.ops.attention import frequencies
from shardwright.ops.kind import Kind, Strategy
from shardwright.ops.language import cores
from shardwright.ops.language.stream import look_up
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, Context
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Expression, Name, call
from shardwright.target.hardware import TILE, round_up
from shardwright.target.placement import Shape, TensorSpec


def turns_in_l1(rope: Rope, head_dim: int) -> bool:
    """Whether ttnn's op for a decode step's heads takes them."""
    is_whole = (rope.dims or head_dim) == head_dim
    return is_whole and rope.pairs == "halves" and (head_dim == TILE or head_dim % (2 * TILE) == 0)


def rows_spec(shape: Shape, rope: Rope, context: Context, *, is_step: bool) -> TensorSpec:
    rows = context.whole(shape).resized(FEATURES, shape[FEATURES], round_up(shape[FEATURES], TILE))
    return replace(rows, l1=cores.by_user(rows)) if is_step and turns_in_l1(rope, shape[FEATURES]) else rows


class RotaryRows(Kind[RotaryRowsSpec]):
    purpose = "The rotary cosines and sines of each token's position."
    input_dtype = "ids"

    def infer(self, spec: RotaryRowsSpec, inputs: Types, context: Context) -> Types:
        users, tokens = inputs["x"].shape
        rows = TensorType.of((1, tokens, spec.head_dim))
        if tokens == 1:  # a step, in which each user's row is broadcast over its heads
            rows = TensorType(("batch", "users", "heads", "features"), (1, users, 1, spec.head_dim))
        return {"cos": rows, "sin": rows}

    def strategies(self, spec: RotaryRowsSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        return [Strategy()]

    def settings(self, spec: RotaryRowsSpec, inputs: Types) -> dict[str, Expression]:
        return {}

    def lower(self, b: Builder, spec: RotaryRowsSpec, x: Value) -> tuple[Value, ...]:
        is_step = x.spec.shape[FEATURES] == 1
        b.describe("Rotary", self.purpose, mode="decode" if is_step else "prefill")
        cores.require_cores(b.mesh, x.spec.shape[0])
        result = rows_spec(
            self.infer(spec, b.types, b.context)["cos"].device_shape, spec.rope, b.context, is_step=is_step
        )
        found = []
        for function in ("cos", "sin"):
            rows = look_up(b, x, _table(b, spec, function), replace(result, l1=None), function)
            found.append(cores.to_users(b, rows) if result.l1 else rows)
        return tuple(found)


def _table(b: Builder, spec: RotaryRowsSpec, function: str) -> Expression:
    """A row for each position. With LongRoPE, those of short sequences come first, and then those of long ones."""
    rope, width = spec.rope, round_up(spec.head_dim, TILE)
    dims = frequencies.turned_dims(rope, spec.head_dim)
    lengths = {"frequencies": spec.context}
    if short := rope.short_context(spec.context):
        lengths = {"short_frequencies": short, **lengths}
    parts = [(b.constant(name, frequencies.of(rope, dims, length)), length) for name, length in lengths.items()]
    options: dict[str, Expression] = {"pairs": rope.pairs} if rope.pairs != "halves" else {}
    make = call(
        "positions.rotary_rows",
        MESH_DEVICE,
        Name(f"torch.{function}"),
        *parts,
        width=width,
        **options,
        **frequencies.magnitude(rope),
    )
    size = b.context.whole((1, 1, sum(lengths.values()), width), "row_major").dram_bytes(b.mesh.chip.arch)
    return call(b.resident(f"{function}_table", make, dram_bytes=size))
