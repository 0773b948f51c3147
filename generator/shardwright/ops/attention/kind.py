"""Routes attention's streams, gives each chip all the keys of its heads, and attends."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.blueprint import Split
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.transformer import AttentionSpec, Joint, QkNorm
from shardwright.ops.attention import ring, unprojected
from shardwright.ops.attention.inputs import key_inputs
from shardwright.ops.attention.offsets import score_offsets
from shardwright.ops.attention.rotary import plain_name
from shardwright.ops.attention.sdpa import attend
from shardwright.ops.attention.separate import SeparateStream
from shardwright.ops.attention.stream import Heads, Stream
from shardwright.ops.kind import Strategy, require_tokens
from shardwright.ops.linear import ProjectingKind
from shardwright.ops.projection import as_gathered, columns_input, for_columns, tiled_shares
from shardwright.steps import on_chip, overlap
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, FEATURES, SEQUENCE, Context
from shardwright.steps.heads import HeadPlan, plan_heads
from shardwright.steps.precision import Work
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import Expression, dict_of, list_of
from shardwright.target.hardware import TILE, round_up
from shardwright.target.placement import Replicate, Shard, TensorSpec, with_axes, with_size

LEAST_PROMPT_SHARD = 128  # tokens. Fewer take their time to read the weights, which every chip does anyway
_OUTPUT_SPLITS: dict[Split, str] = {
    "in": "each chip multiplies its own heads, and a reduce-scatter sums the results",
    "out": "the heads are gathered, and each chip computes its own output features",
}


class Attention(ProjectingKind[AttentionSpec]):
    purpose = "Multi-head attention, with its projections."

    def further_inputs(self, spec: AttentionSpec, given: Types) -> Types:
        batch, _, tokens, features = require_tokens(spec, given["x"]).device_shape
        lengths, inputs = {"": tokens}, dict(key_inputs(spec, given, _head_dim(spec, features)))
        if joint := spec.joint:
            passed = given["prompt"].device_shape[-2:] if "prompt" in given else (0, features)
            if not (length := joint.tokens or passed[0]):
                raise PlanError("`joint` needs the number of `tokens`, unless a graph passes it a prompt.", "joint")
            inputs["prompt"] = TensorType.of((batch, length, joint.features or passed[1]))
            lengths["prompt_"] = length
        for name in spec.signature.implied:
            inputs[name] = TensorType.of((1, lengths[name[:-3]], _head_dim(spec, features)))
        return inputs

    def infer(self, spec: AttentionSpec, inputs: Types, context: Context) -> Types:
        x = inputs["x"]
        features = spec.out_features or x.shape[-1] if spec.output else spec.heads * _head_dim(spec, x.shape[-1])
        return {name: x.resized(-1, features) if name == "x" else inputs[name] for name in spec.signature.results}

    def strategies(self, spec: AttentionSpec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        plan, whole = plan_heads(spec, given.shape[FEATURES], context), _queries(spec, given, context)
        inputs = [whole]
        if _has_fused_qkv(spec):
            takes, _ = columns_input(given, whole, plan.qkv_features, spec.matmul_blocks, context)
            inputs = [takes] if context.collectives.overlap else [takes, whole]
        if not (plan.axes and spec.has_output_projection and spec.output_split == "auto"):
            return map(Strategy, inputs)
        # A reduce-scatter sends as much as a gather, so `out` pays only by hiding its gather or by narrowing it.
        heads = whole.resized(FEATURES, plan.padded_heads * plan.padded_head_dim)
        shards = replace(heads, placement=with_axes(heads.placement, plan.axes, Shard(FEATURES)))
        takes, _ = columns_input(shards, heads, spec.out_features or given.shape[FEATURES], spec.matmul_blocks, context)
        pays = takes != heads or context.preset.gather_dtype is not None
        return [Strategy(x, its, is_for_weights=its == "out" and not pays) for its in _OUTPUT_SPLITS for x in inputs]

    def settings(self, spec: AttentionSpec, inputs: Types) -> Mapping[str, Expression]:
        head_dim = _head_dim(spec, inputs["x"].shape[-1])
        settings: dict[str, Expression] = {"kind": "attention", "heads": spec.heads, "head_dim": head_dim}
        settings |= {"scale": spec.scale or head_dim**-0.5, "causal": spec.causal}
        if spec.qk_norm:
            settings["qk_norm"] = dict_of(dict(spec.qk_norm if isinstance(spec.qk_norm, QkNorm) else QkNorm()))
        if spec.rope is None:
            settings["rope_theta"] = None
        elif not spec.rope.tables:
            scaling = spec.rope.scaling
            rope: dict[str, Expression] = {
                "theta": spec.rope.theta,
                "dims": spec.rope.dims or head_dim,
                "type": "default",
            }
            if spec.rope.pairs != "halves":
                rope["pairs"] = spec.rope.pairs
            if scaling:
                for name, value in (scaling.in_effect | {"type": scaling.rope_type}).items():
                    rope[name] = list_of(*value) if isinstance(value, tuple) else value
            settings |= {f"rope_{name}": value for name, value in rope.items()}
        return settings

    def lower(self, b: Builder, spec: AttentionSpec, x: Value) -> Value | tuple[Value, ...]:
        context = b.context
        plan = plan_heads(spec, x.spec.shape[FEATURES], context)
        _describe(b, spec, plan)
        whole, tokens = _queries(spec, x.spec, context), _in_whole_rows(x.spec, context)
        x = (
            for_columns(b, x, whole, plan.qkv_features, spec.matmul_blocks)
            if _has_fused_qkv(spec)
            else route(b, x, whole)
        )
        if x.spec.axes(SEQUENCE):
            reason = f"whole tiles on each of {x.spec.chips(SEQUENCE)} chips; no real token attends to the padding"
            b.decide("padded_tokens", x.spec.padded[SEQUENCE], reason)
        stream = (Stream if _has_fused_qkv(spec) else SeparateStream)(
            b,
            spec,
            plan,
            tokens,
            has_output=spec.has_output_projection,
            out_features=spec.out_features,
            output_split=_output_split(b, spec, plan),
        )
        if spec.joint:
            return _attend_jointly(stream, spec.joint, x)
        sources = stream.sources() if isinstance(stream, SeparateStream) else ()
        offsets = score_offsets(b, spec, plan, tokens)
        heads = stream.heads_from((x, *sources)) if isinstance(stream, SeparateStream) else stream.heads(x)
        (attended,) = _attended(b, [stream], [heads], offsets)
        y = stream.output(attended)
        stream.allow_checkpoint_forms()
        return y


def _head_dim(spec: AttentionSpec, features: int) -> int:
    return spec.head_dim or features // spec.heads


def _has_fused_qkv(spec: AttentionSpec) -> bool:
    return spec.projections and not spec.cross


def _output_split(b: Builder, spec: AttentionSpec, plan: HeadPlan) -> Split:
    """A module by itself takes `in` for every shape, so that all share their weights."""
    if not (plan.axes and spec.has_output_projection):
        return "in"
    split = b.context.chosen_split or "in" if spec.output_split == "auto" else spec.output_split
    b.decide("output_split", split, _OUTPUT_SPLITS[split], pinned=spec.output_split != "auto")
    return split


def _in_whole_rows(given: TensorSpec, context: Context) -> TensorSpec:
    rows = context.split(given, (BATCH, SEQUENCE))
    return replace(rows, padded=with_size(rows.padded, FEATURES, given.padded[FEATURES])).soiled()


def _queries(spec: AttentionSpec, given: TensorSpec, context: Context) -> TensorSpec:
    rows = _in_whole_rows(given, context)
    if spec.projections:
        return as_gathered(rows, given, context)
    plan = plan_heads(spec, given.shape[FEATURES], context)
    return unprojected.wanted_features(rows.made_whole(FEATURES), plan, plan.query_order)


def _attended(
    b: Builder, streams: Sequence[Stream], heads: Sequence[Heads], offsets: Value | None = None
) -> list[Value]:
    """Each chip's heads side by side, for the first stream, and for a second that has an output."""
    spec, wanted = streams[0].spec, [streams[0], *(its for its in streams[1:] if its.has_output)]
    scale, pins = spec.scale or streams[0].plan.head_dim ** -0.5, (spec.q_chunk, spec.k_chunk)
    work: Work = "normed_attention" if spec.qk_norm else "attention"

    def after_gathering(b: Builder) -> list[Value]:
        causal = spec.causal and offsets is None  # ttnn takes either, so the offsets hide the later keys too
        if len(heads) == 1:  # padding comes last, so a causal mask hides it from every real token
            k, v = (_all_tokens(b, x, with_padding=causal) for x in heads[0][1:])
        else:  # ttnn's plain joint attention takes neither a shard of the queries nor fewer KV heads
            k, v = _joined(b, heads[0].k, heads[1].k, "joint_k"), _joined(b, heads[0].v, heads[1].v, "joint_v")
        return [
            attend(b, its.q, k, v, scale=scale, causal=causal, mask=offsets, pins=pins, prefix=stream.prefix, work=work)
            for stream, its in zip(wanted, heads, strict=False)
        ]

    def in_ring(b: Builder) -> list[Value]:
        pairs = zip(wanted, ring.attend(b, heads, scale, work, pins), strict=False)
        return [ring.side_by_side(b, its, f"{stream.prefix}attended") for stream, its in pairs]

    if not heads[0].k.spec.axes(SEQUENCE):
        return after_gathering(b)
    if objection := "is not planned with a mask" if spec.causal or offsets else ring.objection(b, heads, work, pins):
        verdict = overlap.refused(ring.OP, objection)
    else:
        verdict = overlap.weighed(b.context, ring.OP, b.seconds_of(in_ring), b.seconds_of(after_gathering))
    overlap.decide(b, verdict)
    return in_ring(b) if verdict.overlaps else after_gathering(b)


def _all_tokens(b: Builder, heads: Value, *, with_padding: bool) -> Value:
    spec = heads.spec
    whole = replace(spec, placement=with_axes(spec.placement, spec.axes(SEQUENCE), Replicate()))
    routed = route(b, heads, whole if with_padding else whole.resized(SEQUENCE, spec.shape[SEQUENCE]))
    return routed if routed is heads else b.rename(routed, f"all_{plain_name(heads)}")


def _attend_jointly(image: Stream, joint: Joint, x: Value) -> Value | tuple[Value, ...]:
    """Each stream attends to the keys of both."""
    b, spec = image.b, image.spec
    rows = _prompt_rows(b, joint, image.tokens)
    tokens = _prompt_tokens(image, rows, is_split=bool(x.spec.axes(FEATURES)))
    # Rotary positions run through the prompt first, as in FLUX.
    image = replace(image, start=rows.shape[SEQUENCE] if joint.rope else 0)
    prompt = Stream(b, spec, image.plan, rows, "prompt_", "add_", 0 if joint.rope else None, joint.output)
    prompt = replace(prompt, output_split=image.output_split)
    attended, *added = _attended(b, [image, prompt], [image.heads(x), prompt.heads(tokens)])
    y = image.output(attended)
    results = (y, b.rename(prompt.output(*added), "prompt")) if joint.output else y
    for stream in (image, prompt):
        stream.allow_checkpoint_forms()
    return results


def _prompt_rows(b: Builder, joint: Joint, image: TensorSpec) -> TensorSpec:
    """With all features. The layers around this one take the prompt as it is split here."""
    (*_, tokens, features), chips = b.types["prompt"].device_shape, image.chips(SEQUENCE)
    rows = image.made_whole(SEQUENCE).resized(SEQUENCE, tokens).resized(FEATURES, features)
    if chips == 1:
        return rows
    if b.is_module or not joint.output:
        splits, reason = False, "no layer after this one would gain by it"
    elif tokens < chips * LEAST_PROMPT_SHARD:
        splits, reason = False, f"a chip would have fewer than {LEAST_PROMPT_SHARD} of its tokens"
    elif tokens % (chips * TILE):
        splits, reason = False, f"its {tokens} tokens are no whole tiles on each of {chips} chips"
    else:
        splits, reason = True, "no chip repeats another's work on the prompt, here or in the layers around this one"
    if joint.split is not None:
        splits, reason = joint.split, "whether the `sequence` role splits the prompt too"
    b.decide("joint.split", splits, reason, pinned=joint.split is not None)
    if not splits:
        return rows
    return replace(rows.resized(SEQUENCE, tokens, round_up(tokens, TILE * chips)), placement=image.placement).soiled()


def _prompt_tokens(image: Stream, rows: TensorSpec, *, is_split: bool) -> Value:
    """`is_split`: the image's projection gathers its own input, so the prompt is asked for in shards too."""
    b, spec, context, features = image.b, image.spec, image.b.context, rows.shape[FEATURES]
    given = rows
    if spec.input_placement == "replicated":
        given = context.whole(rows.shape)
    elif spec.input_placement == "sharded" or is_split:
        rows = rows.resized(FEATURES, features, tiled_shares(features, context))
        given = replace(rows, placement=with_axes(rows.placement, context.axes(FEATURES), Shard(FEATURES)))
    whole = as_gathered(rows, given, context)
    return for_columns(b, b.extra_input("prompt", given), whole, image.plan.qkv_features, spec.matmul_blocks)


def _joined(b: Builder, first: Value, second: Value, name: str) -> Value:
    """The real tokens of both."""
    parts = [_all_tokens(b, heads, with_padding=False) for heads in (first, second)]
    if not any(heads.spec.shape[SEQUENCE] % TILE for heads in parts):
        return on_chip.concat(b, parts, SEQUENCE, name)
    rows = [b.rename(on_chip.to_layout(b, heads, "row_major"), f"{plain_name(heads)}_rows") for heads in parts]
    joined = on_chip.concat(b, rows, SEQUENCE, "joint_rows", comment="Tiles can only be joined whole.")
    return b.rename(on_chip.to_layout(b, joined, "tile"), name)


def _describe(b: Builder, spec: AttentionSpec, plan: HeadPlan) -> None:
    form = "Joint attention" if spec.joint else "Causal attention" if spec.causal else "Attention"
    form = "Cross attention" if spec.cross else form
    counts = f"{plan.heads} query and {plan.kv_heads} KV" if plan.kv_heads < plan.heads else plan.heads
    b.describe(
        "JointAttention" if spec.joint else "CrossAttention" if spec.cross else "Attention",
        f"{form} with {counts} heads of {plan.head_dim}.",
    )
    b.record(*plan.decisions)
    b.note(plan)
    if b.context.dtype != "bfloat16":
        b.decide("head_dtype", "bfloat16", "the one dtype that ttnn's attention and rotary ops all take")
