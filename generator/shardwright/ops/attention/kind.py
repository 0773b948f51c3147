"""Routes attention's streams, gives each chip all the keys of its heads, and attends."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.transformer import AttentionSpec, Joint, QkNorm
from shardwright.ops.attention import unprojected
from shardwright.ops.attention.inputs import key_inputs
from shardwright.ops.attention.offsets import score_offsets
from shardwright.ops.attention.rotary import plain_name
from shardwright.ops.attention.sdpa import attend
from shardwright.ops.attention.separate import SeparateStream
from shardwright.ops.attention.stream import Stream
from shardwright.ops.kind import Strategy, require_tokens
from shardwright.ops.linear import ProjectingKind
from shardwright.ops.projection import tiled_shares
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, FEATURES, SEQUENCE, Context
from shardwright.steps.heads import HeadPlan, plan_heads
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import Expression, dict_of, list_of
from shardwright.target.hardware import TILE
from shardwright.target.placement import Replicate, Shard, TensorSpec, with_axes, with_size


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
        return [Strategy(_queries(spec, given, context))]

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
            if scaling:
                for name, value in (scaling.in_effect | {"type": scaling.rope_type}).items():
                    rope[name] = list_of(*value) if isinstance(value, tuple) else value
            settings |= {f"rope_{name}": value for name, value in rope.items()}
        return settings

    def lower(self, b: Builder, spec: AttentionSpec, x: Value) -> Value | tuple[Value, ...]:
        context = b.context
        plan = plan_heads(spec, x.spec.shape[FEATURES], context)
        _describe(b, spec, plan)
        x, tokens = route(b, x, _queries(spec, x.spec, context)), _in_whole_rows(x.spec, context)
        if x.spec.axes(SEQUENCE):
            reason = f"whole tiles on each of {x.spec.chips(SEQUENCE)} chips; no real token attends to the padding"
            b.decide("padded_tokens", x.spec.padded[SEQUENCE], reason)
        make = SeparateStream if spec.cross or not spec.projections else Stream
        stream = make(b, spec, plan, tokens, has_output=spec.has_output_projection, out_features=spec.out_features)
        if spec.joint:
            return _attend_jointly(stream, spec.joint, x)
        sources = stream.sources() if isinstance(stream, SeparateStream) else ()
        offsets = score_offsets(b, spec, plan, tokens)
        q, k, v = stream.heads_from((x, *sources)) if isinstance(stream, SeparateStream) else stream.heads(x)
        # Padding comes last, so a causal mask hides it from every real token. Otherwise it is cut off.
        k, v = (_all_tokens(b, heads, with_filler=spec.causal and not offsets) for heads in (k, v))
        y = _attend(stream, q, k, v, offsets)
        stream.allow_checkpoint_forms()
        return y


def _head_dim(spec: AttentionSpec, features: int) -> int:
    return spec.head_dim or features // spec.heads


def _in_whole_rows(given: TensorSpec, context: Context) -> TensorSpec:
    rows = context.split(given, (BATCH, SEQUENCE))
    return replace(rows, padded=with_size(rows.padded, FEATURES, given.padded[FEATURES])).soiled()


def _queries(spec: AttentionSpec, given: TensorSpec, context: Context) -> TensorSpec:
    rows = _in_whole_rows(given, context)
    if spec.projections:
        return rows
    plan = plan_heads(spec, given.shape[FEATURES], context)
    return unprojected.wanted_features(rows.made_whole(FEATURES), plan, plan.query_order)


def _attend(stream: Stream, q: Value, k: Value, v: Value, offsets: Value | None = None) -> Value:
    spec = stream.spec
    scale, pins = spec.scale or stream.plan.head_dim**-0.5, (spec.q_chunk, spec.k_chunk)
    causal = spec.causal and offsets is None  # ttnn takes either, so the offsets hide the later keys too
    return stream.output(
        attend(stream.b, q, k, v, scale=scale, causal=causal, mask=offsets, pins=pins, prefix=stream.prefix)
    )


def _all_tokens(b: Builder, heads: Value, *, with_filler: bool) -> Value:
    spec = heads.spec
    whole = replace(spec, placement=with_axes(spec.placement, spec.axes(SEQUENCE), Replicate()))
    routed = route(b, heads, whole if with_filler else whole.resized(SEQUENCE, spec.shape[SEQUENCE]))
    return routed if routed is heads else b.rename(routed, f"all_{plain_name(heads)}")


def _attend_jointly(image: Stream, joint: Joint, x: Value) -> Value | tuple[Value, ...]:
    """Joins the streams' keys, and lets each stream attend to them.

    ttnn's own joint attention takes neither a shard of the queries nor fewer KV heads.
    """
    b, spec = image.b, image.spec
    tokens = _prompt_tokens(b, spec, x.spec)
    # Rotary positions run through the prompt first, as in FLUX.
    image = replace(image, start=tokens.spec.shape[SEQUENCE] if joint.rope else 0)
    prompt = Stream(b, spec, image.plan, tokens.spec, "prompt_", "add_", 0 if joint.rope else None, joint.output)
    own, added = image.heads(x), prompt.heads(tokens)
    k, v = _joined(b, own.k, added.k, "joint_k"), _joined(b, own.v, added.v, "joint_v")
    y = _attend(image, own.q, k, v)
    results = (y, b.rename(_attend(prompt, added.q, k, v), "prompt")) if joint.output else y
    for stream in (image, prompt):
        stream.allow_checkpoint_forms()
    return results


def _prompt_tokens(b: Builder, spec: AttentionSpec, image: TensorSpec) -> Value:
    """The prompt is short, so the chips that split the sequence each hold all of it."""
    (*_, tokens, features), context = b.types["prompt"].device_shape, b.context
    placement = with_axes(image.placement, image.axes(SEQUENCE), Replicate())
    given = rows = replace(image.resized(SEQUENCE, tokens).resized(FEATURES, features), placement=placement)
    if spec.input_placement == "sharded":
        rows = rows.resized(FEATURES, features, tiled_shares(features, context))
        given = replace(rows, placement=with_axes(placement, context.axes(FEATURES), Shard(FEATURES)))
    elif spec.input_placement == "replicated":
        given = context.whole(rows.shape)
    return route(b, b.extra_input("prompt", given), rows)


def _joined(b: Builder, first: Value, second: Value, name: str) -> Value:
    """The real tokens of both."""
    parts = [_all_tokens(b, heads, with_filler=False) for heads in (first, second)]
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
