"""Attention with a KV cache. Prefill adds a chunk of one user's tokens to the cache, and attends to all that it has."""

import struct
from collections.abc import Iterable, Mapping

from shardwright.errors import PlanError
from shardwright.graph.library.language_parts import ATTENTION_INPUTS, CachedAttentionSpec
from shardwright.graph.nodes import Types
from shardwright.ops.attention import Attention
from shardwright.ops.attention.chunks import FIELDS, AttentionProblem, plan_chunks
from shardwright.ops.attention.sdpa import program_config
from shardwright.ops.attention.stream import SPLIT_L1_BYTES
from shardwright.ops.kind import Kind, Strategy
from shardwright.ops.language import cores
from shardwright.ops.language.cache import Cache, open_cache
from shardwright.ops.language.projections import CachedStream
from shardwright.ops.language.step import attend_step
from shardwright.ops.language.stream import for_projections
from shardwright.ops.matmul import accumulator_bytes
from shardwright.ops.projection import columns_input
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.context import FEATURES, Context
from shardwright.steps.heads import HeadPlan, plan_heads
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression, call
from shardwright.target.placement import TensorSpec
from shardwright.target.sizes import size_text


class CachedAttention(Kind[CachedAttentionSpec]):
    purpose = "Causal attention with a paged KV cache, and its projections."

    def further_inputs(self, spec: CachedAttentionSpec, given: Types) -> Types:
        return {name: given[name] for name in ATTENTION_INPUTS[1:]}

    def strategies(self, spec: CachedAttentionSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        columns = plan_heads(spec, given.shape[FEATURES], context).qkv_features
        return [
            Strategy(columns_input(given, for_projections(given, context), columns, spec.matmul_blocks, context)[0])
        ]

    def settings(self, spec: CachedAttentionSpec, inputs: Types) -> Mapping[str, Expression]:
        reach = {"longest_input": spec.context, "sliding_window": spec.window}
        return {**Attention().settings(spec, inputs), **reach}

    def lower(self, b: Builder, spec: CachedAttentionSpec, x: Value) -> Value:
        plan = plan_heads(spec, x.spec.shape[FEATURES], b.context)
        reach = f", over the last {spec.window} tokens" if spec.window else ""
        summary = (
            f"Attention with {plan.heads} query and {plan.kv_heads} KV heads of {plan.head_dim} in a cache{reach}."
        )
        b.describe("CachedAttention", summary, mode=cores.mode(x.spec))
        b.record(*plan.decisions)
        b.note(plan)
        # ttnn's bindings for these ops refuse a number that float32 does not hold exactly.
        options: dict[str, Expression] = {"scale": _as_float32(spec.scale or plan.head_dim**-0.5)}
        if spec.window:
            options["sliding_window_size"] = spec.window
        return (attend_step if cores.is_step(x.spec) else _prefill)(b, spec, plan, x, options)


def _as_float32(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def _prefill(
    b: Builder, spec: CachedAttentionSpec, plan: HeadPlan, x: Value, options: Mapping[str, Expression]
) -> Value:
    assert spec.rope
    with_tables = spec.model_copy(update={"rope": spec.rope.model_copy(update={"tables": True})})
    stream = CachedStream(b, with_tables, plan, for_projections(x.spec, b.context))
    q, k, v = stream.heads(x)
    cache = open_cache(b, spec, plan)
    for stored, new in ((cache.keys, k), (cache.values, v)):
        new = on_chip.typecast(b, new, spec.cache_dtype)
        expression = call("ttnn.experimental.paged_fill_cache", stored, new, cache.new_pages)
        b.effect("fill_cache", expression, l1_bytes=SPLIT_L1_BYTES)
    y = _attend_chunk(b, spec, q, cache, options)
    _, heads, tokens, size = y.spec.local
    joined = y.spec.per_chip((1, 1, tokens, heads * size))
    l1_bytes = 2 * heads * size * on_chip.stream_l1_bytes(joined) // 64
    y = b.emit("concat_heads", call("ttnn.experimental.nlp_concat_heads", y), joined, "attended", l1_bytes=l1_bytes)
    y = stream.output(y)
    stream.allow_checkpoint_forms()
    return y


def _attend_chunk(
    b: Builder, spec: CachedAttentionSpec, q: Value, cache: Cache, options: Mapping[str, Expression]
) -> Value:
    """Its cost is that of a prompt's first chunk."""
    _, heads, tokens, size = q.spec.local
    pins = spec.q_chunk, spec.k_chunk
    for field, pin in zip(FIELDS, pins, strict=True):
        if pin and pin.bit_count() > 1:
            raise PlanError(f"`{field}` must be a power of two, so that a prompt's chunks begin on one.", field)
    problem = AttentionProblem(heads, tokens, tokens, size, True, False, accumulator_bytes(b, "attention"), b.mesh.chip)
    table_bytes = 4 * cache.pages.spec.bytes
    queries, keys = plan_chunks(problem, b.mesh.l1_budget - table_bytes, pins)
    chunks = min(queries, tokens), min(keys, tokens)
    l1_bytes = problem.l1_bytes(chunks) + table_bytes
    for field, chunk, pin in zip(FIELDS, chunks, pins, strict=True):
        reason = f"for a chunk of {tokens} tokens; they take {size_text(l1_bytes)} of L1"
        b.decide(field, chunk, reason, pinned=pin is not None)
    defaults = compute_defaults(b.context, "attention")
    expression = call(
        "ttnn.transformer.chunked_scaled_dot_product_attention",
        q,
        cache.keys,
        cache.values,
        cache.pages,
        chunk_start_idx_tensor=cache.offsets,
        **options,
        program_config=b.constant("chunk_config", program_config(b, chunks)),
        compute_kernel_config=b.compute_config(defaults, of="attention"),
    )
    return b.emit(
        "attention",
        expression,
        q.spec.per_chip(),
        "heads",
        l1_bytes=l1_bytes,
    )
