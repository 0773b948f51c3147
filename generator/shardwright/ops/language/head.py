"""The head: each chip computes the logits of its part of the vocabulary, and finds the largest among them."""

from collections.abc import Iterable
from dataclasses import replace

from shardwright.graph.library.language_parts import HeadSpec
from shardwright.graph.nodes import Types
from shardwright.ops.kind import Kind, Strategy
from shardwright.ops.language import row_matmul
from shardwright.ops.projection import Projection, project_columns
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, Context
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression, call, list_of
from shardwright.target.hardware import TILE, div_up, round_up
from shardwright.target.placement import TensorSpec, with_size
from shardwright_templates.package.candidates import CANDIDATES, NO_LOGIT, PIECE

_LEAST_SHARED_WIDTH = 1024  # ttnn's top-k shares out a power of two from here on, and gives any other to one core
_TOP_K_L1_BYTES = 512 * 1024


class Head(Kind[HeadSpec]):
    purpose = "The logits, and each chip's largest with their places."
    result_depends_on_roles = True

    def infer(self, spec: HeadSpec, inputs: Types, context: Context) -> Types:
        chips = context.chips(FEATURES)
        best = inputs["x"].resized(-1, chips * div_up(_columns(spec, context) // chips, PIECE) * CANDIDATES)
        return {"logits": inputs["x"].resized(-1, spec.vocabulary), "best": best, "best_ids": best}

    def strategies(self, spec: HeadSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        return [Strategy()]

    def settings(self, spec: HeadSpec, inputs: Types) -> dict[str, Expression]:
        return {"kind": "embedding" if spec.tied else "linear"}

    def lower(self, b: Builder, spec: HeadSpec, x: Value) -> tuple[Value, ...]:
        b.describe("Head", f"The logits of {spec.vocabulary} tokens, and each chip's largest with their places.")
        features, columns = x.spec.shape[FEATURES], _columns(spec, b.context)
        weight: Expression = b.checkpoint_tensor("weight", (spec.vocabulary, features))
        if columns > spec.vocabulary:
            weight = call("runtime.pad_to", weight, (columns, features))
        logits = project_columns(
            b, x, Projection(weight, None, features, columns, product=row_matmul.multiply), "logits"
        )
        logits = on_chip.relabel(logits, logits.spec.resized(FEATURES, spec.vocabulary, columns))
        if columns > spec.vocabulary:
            expression = call("ttnn.where", on_chip.real_mask(b, logits.spec, FEATURES), logits, NO_LOGIT)
            l1_bytes, why = on_chip.stream_l1_bytes(*[logits.spec] * 4), "Padding must never be the largest."
            logits = b.emit("where", expression, logits.spec, "logits", l1_bytes=l1_bytes, comment=why)

        share = logits.spec.local[FEATURES]
        pieces = [_largest(b, logits, start, min(start + PIECE, share)) for start in range(0, share, PIECE)]
        b.decide("pieces", len(pieces), f"top-k takes {PIECE} of a chip's {share} logits at a time")
        found = logits.spec.resized(FEATURES, logits.spec.chips(FEATURES) * len(pieces) * CANDIDATES)
        joined = (
            on_chip.concat(b, parts, FEATURES, name)
            for parts, name in zip(zip(*pieces, strict=True), ("best", "best_ids"), strict=True)
        )
        return logits, *(on_chip.relabel(its, replace(found, dtype=its.spec.dtype)) for its in joined)


def _columns(spec: HeadSpec, context: Context) -> int:
    """Of all chips. Each has whole tiles, and its last piece enough of them for top-k."""
    chips = context.chips(FEATURES)
    share = round_up(div_up(spec.vocabulary, chips), TILE)
    return chips * (share + TILE if share % PIECE == TILE else share)


def _largest(b: Builder, logits: Value, start: int, end: int) -> tuple[Value, ...]:
    piece, width = on_chip.cut(b, logits, FEATURES, start, end, "piece"), end - start
    if width > _LEAST_SHARED_WIDTH and (missing := (1 << (width - 1).bit_length()) - width):
        padded = piece.spec.per_chip(with_size(piece.spec.local, FEATURES, width + missing))
        expression = call("ttnn.pad", piece, list_of(*[(0, 0)] * FEATURES, (0, missing)), value=NO_LOGIT)
        l1_bytes, why = 16 * on_chip.stream_l1_bytes(padded), "Top-k runs on many cores only for a power of two."
        piece = b.emit("pad", expression, padded, "piece", l1_bytes=l1_bytes, comment=why)
    best = piece.spec.per_chip(with_size(piece.spec.local, FEATURES, CANDIDATES))
    results = {"best": best, "best_ids": replace(best, dtype="uint16")}
    return b.emit_many("top_k", call("ttnn.topk", piece, k=CANDIDATES), results, l1_bytes=_TOP_K_L1_BYTES)
