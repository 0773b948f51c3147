"""Attention over a split sequence that begins with each chip's own keys, while the others' are on their way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shardwright.ops.attention.chunks import AttentionProblem, ChunkPins, Chunks
from shardwright.ops.attention.sdpa import decide_chunks, program_config
from shardwright.ops.attention.stream import SPLIT_L1_BYTES, Heads
from shardwright.steps import collectives, overlap
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.context import FEATURES, SEQUENCE
from shardwright.steps.precision import Work
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Expression, call
from shardwright.target.hardware import TILE, TILE_BYTES, div_up

OP = "ring attention"
_TILE = TILE_BYTES["bfloat16"]
_CONSTANT_TILES = 8  # scales, and the tiles that stand for a padding mask


@dataclass(frozen=True)
class _RingProblem(AttentionProblem):
    """`keys` are those of one chip, and `chip` has only the cores that attend."""

    chips: int = 1
    prompt_queries: int = 0
    prompt_chips: int = 1

    def rounds(self, q_chunk: int) -> int:
        chunks = div_up(self.queries, q_chunk) + div_up(self.prompt_queries, q_chunk)
        return div_up(self.heads * chunks, self.chip.cores)

    def key_chunks(self, k_chunk: int) -> int:
        return self.chips * div_up(self.keys, k_chunk) + self.prompt_chips * div_up(self.prompt_queries, k_chunk)

    def l1_bytes(self, chunks: Chunks) -> int:
        """It also holds the results and statistics so far, which it reads back for each chip's keys."""
        down, across, depth = (size // TILE for size in (*chunks, self.head_dim))
        rows = (6 if self.rounds(chunks[0]) > 1 else 5) * down + 4 * across
        return (rows * depth + down * (across + 9) + _CONSTANT_TILES) * _TILE


def objection(b: Builder, streams: Sequence[Heads], work: Work, pins: ChunkPins) -> str | None:
    """Each of `streams` has a key for every query, and no mask."""
    (q, k, _), chip = streams[0], b.mesh.chip
    if found := overlap.objection(b.context, q.spec.axes(SEQUENCE)):
        return found
    if b.compute(compute_defaults(b.context, work)).fp32_accumulation:
        return "is planned only for the streaming kernel, which has no `fp32_accumulation`"
    if k.spec.local != q.spec.local:
        return "is planned only with a KV head for each query head"
    if k.spec.padded[SEQUENCE] - k.spec.shape[SEQUENCE] >= k.spec.local[SEQUENCE]:
        return "needs a real token on each chip"
    if any(SEQUENCE in its.k.spec.filled_dims for its in streams[1:]):
        return "can attend to the padding of a split prompt"
    if chip.rows < 2 or chip.columns < 2 * collectives.links(b.context):
        return "needs a spare row of cores, with two for each link"
    least = (pins[0] or TILE, pins[1] or TILE)
    return "does not fit L1" if _problem(b, streams).l1_bytes(least) > b.mesh.l1_budget else None


def _problem(b: Builder, streams: Sequence[Heads]) -> _RingProblem:
    q, *prompt = (its.q.spec for its in streams)
    batch, heads, tokens, size = q.local
    chip = replace(b.mesh.chip, rows=b.mesh.chip.rows - 1)
    problem = _RingProblem(batch * heads, tokens, tokens, size, False, False, _TILE, chip, chips=q.chips(SEQUENCE))
    for its in prompt:
        problem = replace(problem, prompt_queries=its.local[SEQUENCE], prompt_chips=its.chips(SEQUENCE))
    return problem


def attend(b: Builder, streams: Sequence[Heads], scale: float, work: Work, pins: ChunkPins) -> list[Value]:
    """`streams` are the split one, and any prompt. Gives the heads of each."""
    (image, *prompt), problem = streams, _problem(b, streams)
    (axis,), (batch, heads, tokens, _) = image.q.spec.axes(SEQUENCE), image.q.spec.local
    chunks = decide_chunks(b, problem, pins)
    sent, lengths = {"k": image.k, "v": image.v}, {"logical_n": image.k.spec.shape[SEQUENCE]}
    for its in prompt:
        if its.k.spec.axes(SEQUENCE):
            sent |= {"joint_k": its.k, "joint_v": its.v}
            lengths["logical_l"] = its.k.spec.shape[SEQUENCE]
    exchange, collective = overlap.exchange(
        b, "ring_attention", axis, SEQUENCE, sum(x.spec.bytes for x in sent.values())
    )
    buffers: dict[str, Expression] = {
        f"persistent_output_buffer_{use}": overlap.scratch(b, x, SEQUENCE, use) for use, x in sent.items()
    }
    expression = call(
        "ttnn.transformer.ring_joint_scaled_dot_product_attention",
        *(x for its in streams for x in its),
        joint_strategy="rear",
        **lengths,
        scale=scale,
        program_config=b.constant("attention_config", program_config(b, chunks, work, problem.chip)),
        compute_kernel_config=b.compute_config(compute_defaults(b.context, work), "attention"),
        dim=SEQUENCE,
        mesh_device=MESH_DEVICE,
        **exchange,
        ccl_core_grid_offset=(0, problem.chip.rows),
        **buffers,
    )
    own = image.q.spec.per_chip()
    statistics = own.per_chip((batch, heads, 2 * (tokens + TILE * div_up(problem.prompt_queries, TILE)), 1))
    added = own.resized(SEQUENCE, problem.prompt_queries)
    results = {"heads": own, "prompt_heads": added, "statistics": statistics}
    made = b.emit_many("attention", expression, results, l1_bytes=problem.l1_bytes(chunks), collective=collective)
    return list(made[: len(streams)])


def side_by_side(b: Builder, heads: Value, name: str) -> Value:
    batch, count, tokens, size = heads.spec.local
    spec = heads.spec.per_chip((batch, 1, tokens, count * size))
    l1_bytes = max(SPLIT_L1_BYTES, 2 * spec.local[FEATURES] // TILE * _TILE)
    return b.emit("join_heads", call("ttnn.experimental.nlp_concat_heads", heads), spec, name, l1_bytes=l1_bytes)
