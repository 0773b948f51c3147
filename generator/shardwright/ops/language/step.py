"""Attention in a decode step. Heads are [1, users, heads, size], and each user's lie on a core of their own."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from functools import partial

from shardwright.errors import DoesNotFit
from shardwright.graph.library.language_parts import STEP_ROWS, CachedAttentionSpec
from shardwright.manifest.kinds.transformer import Rope
from shardwright.manifest.layer import Compute
from shardwright.ops import matmul
from shardwright.ops.attention import frequencies
from shardwright.ops.attention.rotary import plain_name, quarter_turn
from shardwright.ops.attention.stream import SPLIT_L1_BYTES
from shardwright.ops.language import cores, row_matmul
from shardwright.ops.language.cache import STEP_HEADS, Cache, add_step, open_cache
from shardwright.ops.language.projections import CachedStream
from shardwright.ops.language.rotary_rows import rows_spec
from shardwright.ops.projection import project_columns
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.compute import compute_defaults
from shardwright.steps.context import FEATURES, SEQUENCE
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import Value
from shardwright.target.expressions import DRAM, Expression, call
from shardwright.target.hardware import TILE, TILE_BYTES, div_up
from shardwright.target.placement import L1Shards, TensorSpec, with_size
from shardwright.target.sizes import FREE_L1_ADVICE, size_text

_KEY_CHUNKS = (256, 128, 64, 32)
_CORES_PER_HEAD = 16  # at most, that share the keys of one user's KV head
_TILE = TILE_BYTES["bfloat16"]


def attend_step(
    b: Builder, spec: CachedAttentionSpec, plan: HeadPlan, x: Value, options: Mapping[str, Expression]
) -> Value:
    assert spec.rope
    stream = CachedStream(b, spec, plan, x.spec, product=row_matmul.multiply)
    cos, sin = (
        b.extra_input(name, rows_spec(b.types[name].device_shape, spec.rope, b.context, is_step=True))
        for name in ("cos", "sin")
    )
    qkv = project_columns(b, x, replace(stream.qkv(), product=partial(row_matmul.multiply, into_l1=True)), "qkv")
    users = cos.spec.shape[1]
    is_apart = _can_lie_apart(b, plan, qkv.spec, users)
    q, v, k = _split_heads(b, plan, qkv, users, is_apart)
    q = _for_exact_softmax(b, plan, q)
    if spec.qk_norm:
        q, k = (stream.normalise(_in_dram(b, its), f"{its.name}_norm") for its in (q, k))
    q, k = (_rotate(b, its, cos, sin, spec.rope, plan) for its in (q, k))
    cache = open_cache(b, spec, plan)
    add_step(b, cache, k, v, is_apart=is_apart)
    attended = _join_heads(b, _attend(b, spec, plan, q, cache, options), plan.heads_per_chip)
    y = stream.output(attended)
    stream.allow_checkpoint_forms()
    return y


def _in_dram(b: Builder, x: Value) -> Value:
    return b.rename(on_chip.to_memory(b, x, None), x.name) if x.spec.l1 else x


def _can_lie_apart(b: Builder, plan: HeadPlan, qkv: TensorSpec, users: int) -> bool:
    """Whether ttnn can give the values other cores than the keys, so that one program can store both."""
    is_cut_by_heads = qkv.l1 is not None and plan.padded_head_dim % qkv.l1.shard[1] == 0
    return is_cut_by_heads and plan.heads_per_chip <= TILE and 2 * cores.rectangle(users)[1] <= b.mesh.chip.rows


def _split_heads(b: Builder, plan: HeadPlan, qkv: Value, users: int, is_apart: bool) -> tuple[Value, ...]:
    if users < STEP_ROWS:
        shape = with_size(qkv.spec.local, SEQUENCE, users)
        expression, why = call("ttnn.reshape", qkv, shape, qkv.spec.local), "The other rows become the tile's padding."
        fewer = replace(qkv.spec.per_chip(shape), l1=qkv.spec.l1)
        qkv = b.emit("view", expression, fewer, "qkv", shares=qkv, programs=0, comment=why)

    def heads(count: int) -> TensorSpec:
        spec = qkv.spec.per_chip((1, users, count, plan.padded_head_dim))
        return replace(spec, l1=cores.by_user(spec))

    results = {"q": heads(plan.heads_per_chip), "v": heads(plan.kv_heads_per_chip), "k": heads(plan.kv_heads_per_chip)}
    if is_apart:
        (columns, rows), shard = astuple(cores.by_user(results["k"]))
        config = b.constant("twice_by_user", call("language.height_sharded", grid=(columns, 2 * rows), shard=shard))
        placing: dict[str, Expression] = {"overlap_qk_coregrid": False, "memory_config": config}
    else:
        placing = {"memory_config": cores.by_user_config(b, results["k"])}
    expression = call(
        "ttnn.experimental.nlp_create_qkv_heads_decode",
        qkv,
        num_heads=plan.heads_per_chip,
        num_kv_heads=plan.kv_heads_per_chip,
        **placing,
    )
    return b.emit_many("split_heads", expression, results, l1_bytes=SPLIT_L1_BYTES)


def _for_exact_softmax(b: Builder, plan: HeadPlan, q: Value) -> Value:
    """ttnn approximates the exponentials of up to half a tile of heads, whatever it is told.

    It then errs four times as much. The tile's other rows can pass for heads only where all share their keys.
    """
    if plan.heads_per_chip > TILE // 2 or b.compute(_attention_defaults(b)).approximate:
        return q
    if plan.kv_heads_per_chip > 1:
        b.decide("step_softmax", "approximate", f"ttnn has no other for up to {TILE // 2} heads with several KV heads")
        return q
    b.decide("step_softmax", "exact", f"ttnn approximates it for up to {TILE // 2} heads, so it is shown {TILE}")
    return _with_heads(b, q, TILE, "The tile's padding passes for more heads, which get ttnn's exact softmax.")


def _with_heads(b: Builder, x: Value, heads: int, why: str | None = None) -> Value:
    """A view of one tile of heads."""
    shape, whole = (with_size(x.spec.local, STEP_HEADS, count) for count in (heads, TILE))
    spec = replace(x.spec.per_chip(shape), l1=x.spec.l1)
    return b.emit("view", call("ttnn.reshape", x, shape, whole), spec, x.name, shares=x, programs=0, comment=why)


def _attention_defaults(b: Builder) -> Compute:
    """The cache's traffic bounds a step's attention, so fewer bits would save no time."""
    return compute_defaults(b.context, "attention").model_copy(update={"fp32_accumulation": True, "approximate": False})


def _rotate(b: Builder, x: Value, cos: Value, sin: Value, rope: Rope, plan: HeadPlan) -> Value:
    name = f"rotated_{plain_name(x)}"
    if cos.spec.l1:
        b.decide("rope_form", "halves", "one program turns the two halves of each head, in L1")
        x = cores.to_users(b, x)
        expression = call("ttnn.experimental.rotary_embedding_hf", x, cos, sin, is_decode_mode=True)
        return b.emit("rotary", expression, x.spec, name, l1_bytes=4 * x.spec.l1_bytes)
    b.decide("rope_form", "matrix", "ttnn's rotary op cannot take these pairs, so a matrix finds each value's partner")
    x = _in_dram(b, x)
    turn = quarter_turn(b, rope, frequencies.turned_dims(rope, plan.head_dim), plan.padded_head_dim)
    turned = matmul.multiply(b, x, matmul.Operands(turn, "bfloat16"), x.spec, "turned", config=f"{name}_config")
    scaled = on_chip.elementwise(b, "multiply", x, cos, name="scaled", spec=x.spec)
    return on_chip.elementwise(b, "addcmul", scaled, turned, sin, name=name, spec=x.spec)


def _attend(
    b: Builder, spec: CachedAttentionSpec, plan: HeadPlan, q: Value, cache: Cache, options: Mapping[str, Expression]
) -> Value:
    users = q.spec.local[1]
    grid, kv_heads = (cores.COLUMNS, b.mesh.chip.rows), cache.keys.spec.local[1]
    sharing = min(max(grid[0] * grid[1] // (users * kv_heads), 1), _CORES_PER_HEAD)
    chunk, l1_bytes = _key_chunk(b, spec, q.spec, cache, sharing)
    defaults, heads = _attention_defaults(b), q.spec.per_chip()
    if kv_heads == 1 and _joins_in_l1(b, plan.heads_per_chip):  # ttnn shards the result of no other
        heads = replace(heads, l1=cores.by_user(heads))
    config = call(
        "ttnn.SDPAProgramConfig",
        compute_with_storage_grid_size=grid,
        q_chunk_size=0,
        k_chunk_size=chunk,
        exp_approx_mode=bool(b.compute(defaults).approximate),
    )
    expression = call(
        "ttnn.transformer.paged_scaled_dot_product_attention_decode",
        q,
        cache.keys,
        cache.values,
        cache.pages,
        cur_pos_tensor=cache.offsets,
        **options,
        program_config=b.constant("step_config", config),
        memory_config=cores.by_user_config(b, heads) if heads.l1 else DRAM,
        compute_kernel_config=b.compute_config(defaults, of="step"),
    )
    return b.emit("attention", expression, heads, "heads", l1_bytes=l1_bytes)


def _key_chunk(b: Builder, spec: CachedAttentionSpec, q: TensorSpec, cache: Cache, sharing: int) -> tuple[int, int]:
    """How many keys a core takes at a time, and the L1 that it needs for them."""
    down, depth = div_up(q.local[2], TILE), q.local[FEATURES] // TILE

    def l1_bytes(chunk: int) -> int:
        across = chunk // TILE
        stored = 4 * across * depth * TILE_BYTES[spec.cache_dtype]
        return stored + down * (4 * across + 8 * depth + 12 + (depth + 2) * sharing) * _TILE + cache.pages.spec.bytes

    budget = 3 * b.mesh.l1_budget // 4  # the rest is for the step's activations
    # ttnn broadcasts over the scores in runs of up to eight tiles, and a run must be a power of two.
    possible = [chunk for chunk in _KEY_CHUNKS if min(down * chunk // TILE, 8).bit_count() == 1]
    if not (fitting := [chunk for chunk in possible if l1_bytes(chunk) <= budget]):
        needs = f"{size_text(l1_bytes(possible[-1]))} of L1, and {size_text(max(budget, 0))} is free for it"
        raise DoesNotFit(f"a decode step's attention needs {needs}. {FREE_L1_ADVICE}")
    b.decide("step_keys", fitting[0], f"the most at a time that fit L1, on up to {sharing} cores for each KV head")
    return fitting[0], l1_bytes(fitting[0])


def _joins_in_l1(b: Builder, heads: int) -> bool:
    """ttnn's op leaves each head on a core of the whole grid, where a matmul must find it."""
    chip = b.mesh.matmul_chip
    return heads <= (chip.cores if chip == b.mesh.chip else chip.columns)


def _join_heads(b: Builder, y: Value, heads: int) -> Value:
    """The first `heads`, into one tile of rows."""
    _, users, given, size = y.spec.local
    chip, joined = b.mesh.matmul_chip, y.spec.per_chip((1, 1, STEP_ROWS, heads * size))
    if not _joins_in_l1(b, heads):
        rows = on_chip.to_layout(b, y if given == heads else _with_heads(b, y, heads), "row_major")
        rows = on_chip.reshape(b, rows, rows.spec.per_chip((1, 1, users, heads * size)))
        return b.rename(
            on_chip.to_layout(b, on_chip.pad_zeros(b, rows, SEQUENCE, 0, STEP_ROWS - users), "tile"), "attended"
        )
    shards = L1Shards((min(heads, chip.columns), div_up(heads, chip.columns)), (TILE, size))
    expression = call("ttnn.experimental.nlp_concat_heads_decode", cores.to_users(b, y), num_heads=heads)
    return b.emit("concat_heads", expression, replace(joined, l1=shards), "attended")
