"""One chip's scaled dot product attention."""

from dataclasses import replace

from shardwright.ops.attention.chunks import FIELDS, AttentionProblem, ChunkPins, Chunks, plan_chunks
from shardwright.ops.matmul import accumulator_bytes, core_grid
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.context import FEATURES, SEQUENCE
from shardwright.steps.precision import Work
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Expression, call
from shardwright.target.hardware import TILE, Chip
from shardwright.target.sizes import size_text


def attend(
    b: Builder,
    q: Value,
    k: Value,
    v: Value,
    *,
    scale: float,
    causal: bool = False,
    mask: Value | None = None,
    pins: ChunkPins = (None, None),
    prefix: str = "",
    work: Work = "attention",
) -> Value:
    """Each chip's queries [B, heads, S, size] attend to all the keys that it holds, which may be of any length.

    The result is a per-chip temporary [B, 1, S, heads * size] of bfloat16 tiles. Only a single head may have a size
    that is no multiple of 32. With `causal`, the keys are the whole sequence, and the queries may be a shard of it.

    Args:
        mask: is added to the scaled scores. The padding of its tiles must hide keys.
        prefix: before the names of the result and of attributes, where a layer attends twice.
    """
    batch, heads, queries, size = q.spec.local
    assert size % TILE == 0 or heads == 1, q.spec
    offsets = _causal_offsets(b, q) if causal and q.spec.axes(SEQUENCE) else {}
    q, k, v = (_as_operand(b, x) for x in (q, k, v))
    keys, head_dim = k.spec.local[SEQUENCE:]
    problem = AttentionProblem(
        batch * heads,
        queries,
        keys,
        head_dim,
        causal,
        bool(offsets),
        accumulator_bytes(b, work),
        b.mesh.chip,
        bool(mask),
    )
    chunks = decide_chunks(b, problem, pins)
    expression = call(
        "ttnn.transformer.scaled_dot_product_attention",
        q,
        k,
        v,
        is_causal=causal,
        scale=scale,
        **({"attn_mask": mask} if mask else offsets),
        output_concat_heads=True,
        program_config=b.constant(f"{prefix}attention_config", program_config(b, chunks, work)),
        compute_kernel_config=b.compute_config(compute_defaults(b.context, work), "attention"),
    )
    scales_mask = bool(mask) and scale != 1  # the kernel scales after adding it, so ttnn first divides a copy
    y = b.emit(
        "attention",
        expression,
        q.spec.per_chip((batch, 1, queries, heads * head_dim)),
        f"{prefix}attended",
        programs=2 if scales_mask else 1,
        scratch_dram_bytes=mask.spec.dram_bytes(b.mesh.chip.arch) if mask and scales_mask else 0,
        l1_bytes=problem.l1_bytes(chunks),
        comment="The causal mask is made on the chip, from the position of its first query." if offsets else None,
    )
    return on_chip.cut(b, y, FEATURES, 0, heads * size, y.name)


def decide_chunks(b: Builder, problem: AttentionProblem, pins: ChunkPins) -> Chunks:
    chunks = plan_chunks(problem, b.mesh.l1_budget, pins)
    size = size_text(problem.l1_bytes(chunks))
    reason = f"for {problem.queries} queries and {problem.keys} keys; the chunks take {size} of L1"
    for field, chunk, pin in zip(FIELDS, chunks, pins, strict=True):
        b.decide(field, chunk, reason if pin else f"the least estimated work {reason}", pinned=pin is not None)
    return chunks


def program_config(b: Builder, chunks: Chunks, work: Work = "attention", cores: Chip | None = None) -> Expression:
    """With `chunks` of queries and of keys, and by default on all cores."""
    return call(
        "ttnn.SDPAProgramConfig",
        compute_with_storage_grid_size=core_grid(cores or b.mesh.chip),
        q_chunk_size=chunks[0],
        k_chunk_size=chunks[1],
        exp_approx_mode=bool(b.compute(compute_defaults(b.context, work)).approximate),
    )


def _as_operand(b: Builder, x: Value) -> Value:
    """ttnn's attention takes no float32, and only heads of whole tiles."""
    name = x.name
    if missing := -x.spec.local[FEATURES] % TILE:
        x = on_chip.pad_zeros(b, on_chip.to_layout(b, x, "row_major"), FEATURES, 0, missing)
    return replace(on_chip.typecast(b, on_chip.to_layout(b, x, "tile"), "bfloat16"), name=name)


def _causal_offsets(b: Builder, q: Value) -> dict[str, Expression]:
    """One window over the whole sequence. Padding comes last in it, so no real query sees any."""
    tokens, share, axes = q.spec.padded[SEQUENCE], q.spec.local[SEQUENCE], q.spec.axes(SEQUENCE)
    arch = b.mesh.chip.arch

    def indices(name: str, values: tuple[int, ...], **split: Expression) -> Expression:
        make = call("positions.token_indices", MESH_DEVICE, values, **split)
        return call(b.resident(name, make, dram_bytes=arch.dram_banks * arch.dram_alignment))

    return {
        "cu_window_seqlens": indices("window", (0, tokens)),
        "windowed_q_token_offset_tensor": indices("first_query", tuple(range(0, tokens, share)), axes=axes),
    }
