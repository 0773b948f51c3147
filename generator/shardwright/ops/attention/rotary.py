"""Rotary embeddings of one stream's query and key heads.

Heads keep the checkpoint's order, with their padding at the end, so the caller's tables need no shuffling.
"""

from dataclasses import replace
from typing import Literal

from shardwright.manifest.kinds.transformer import Rope
from shardwright.ops import matmul
from shardwright.ops.attention import frequencies
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, SEQUENCE
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Expression, Name, call
from shardwright.target.hardware import TILE, TILE_BYTES
from shardwright.target.placement import REPLICATED, Shard, TensorSpec, with_axes

Form = Literal["halves", "adjacent", "matrix"]

_TILE = TILE_BYTES["bfloat16"]
_MAX_ADJACENT_HEAD = 256
_CACHED_ROWS = 8  # of tiles, that ttnn's op for adjacent pairs keeps of the input and of each table
_REASONS: dict[Form, str] = {
    "halves": "one program turns the two halves of each head",
    "adjacent": "one program turns neighbouring values",
    "matrix": "ttnn's rotary ops cannot take these pairs or do not fit L1, so a matrix finds each value's partner",
}


def plain_name(heads: Value) -> str:
    """`k` for `normed_k`, `rotated_k` and `all_k`."""
    return heads.name.removeprefix("all_").removeprefix("rotated_").removeprefix("normed_").removesuffix("_heads")


class Rotary:
    """`heads` is any head tensor of the stream, and `start` the position of the stream's first token."""

    def __init__(self, b: Builder, rope: Rope, plan: HeadPlan, heads: TensorSpec, prefix: str, start: int) -> None:
        self._b, self._rope, self._size = b, rope, plan.padded_head_dim
        self._dims = frequencies.turned_dims(rope, plan.head_dim)
        table = replace(
            heads,
            shape=(1, 1, heads.shape[SEQUENCE], plan.head_dim),
            padded=(1, 1, *heads.padded[SEQUENCE:]),
            placement=with_axes(REPLICATED, heads.axes(SEQUENCE), Shard(SEQUENCE)),
        ).soiled()
        self._cos, self._sin = (self._table(function, table, prefix, start) for function in ("cos", "sin"))
        self._form, self._l1_bytes = self._choose_form()
        b.decide("rope_form", self._form, _REASONS[self._form])

    def rotate(self, x: Value) -> Value:
        b, name = self._b, f"rotated_{plain_name(x)}"
        if self._form == "halves":
            expression = call("ttnn.experimental.rotary_embedding_hf", x, self._cos, self._sin)
        elif self._form == "adjacent":
            turn = quarter_turn(b, self._rope, TILE, TILE)
            expression = call("ttnn.experimental.rotary_embedding_llama", x, self._cos, self._sin, turn)
        else:
            operands = matmul.Operands(quarter_turn(b, self._rope, self._dims, self._size), "bfloat16")
            turned = matmul.multiply(b, x, operands, x.spec, "turned", config=f"{name}_config")
            scaled = on_chip.elementwise(b, "multiply", x, self._cos, name="scaled", spec=x.spec)
            return on_chip.elementwise(b, "addcmul", scaled, turned, self._sin, name=name, spec=x.spec)
        return b.emit("rotary", expression, x.spec, name, l1_bytes=self._l1_bytes)

    def fused_arguments(self) -> dict[str, Expression]:
        """For a norm that turns its result itself. It takes only adjacent pairs, so otherwise there are none."""
        if self._form != "adjacent":
            return {}
        turn = quarter_turn(self._b, self._rope, TILE, TILE)
        return {"transformation_mat": turn, "rope_cos": self._cos, "rope_sin": self._sin}

    def _choose_form(self) -> tuple[Form, int]:
        """With the L1 that ttnn's op takes."""
        depth, form = self._size // TILE, self._rope.pairs
        if form == "halves":  # the second half must begin on a tile, unless the head is a single one
            is_possible, l1_bytes = self._dims == self._size and (depth == 1 or depth % 2 == 0), 10 * depth + 4
        else:
            is_possible, l1_bytes = self._size <= _MAX_ADJACENT_HEAD, (6 * _CACHED_ROWS + 6) * depth + 1
        l1_bytes *= _TILE
        return (form, l1_bytes) if is_possible and l1_bytes <= self._b.mesh.l1_budget else ("matrix", 0)

    def _table(self, function: str, spec: TensorSpec, prefix: str, start: int) -> Expression:
        b = self._b
        if self._rope.tables:
            return b.extra_input(prefix + function, spec)
        options: dict[str, Expression] = {
            "pairs": self._rope.pairs if self._rope.pairs != "halves" else None,
            "start": start,
            "axes": spec.axes(SEQUENCE),
            **frequencies.magnitude(self._rope),
        }
        make = call(
            "positions.rotary_table",
            MESH_DEVICE,
            Name(f"torch.{function}"),
            b.constant("frequencies", frequencies.of(self._rope, self._dims, start + spec.shape[SEQUENCE])),
            shape=(spec.padded[SEQUENCE], spec.padded[FEATURES]),
            **{keyword: value for keyword, value in options.items() if value},
        )
        return call(b.resident(prefix + function, make, dram_bytes=spec.dram_bytes(b.mesh.chip.arch)))


def quarter_turn(b: Builder, rope: Rope, dims: int, size: int) -> Expression:
    matrix = replace(b.context.whole((1, 1, size, size)), dtype="bfloat16")
    make = call("positions.quarter_turn", MESH_DEVICE, dims=dims, size=size, pairs=rope.pairs)
    return call(b.resident("quarter_turn", make, dram_bytes=matrix.dram_bytes(b.mesh.chip.arch)))
