"""`language_model`. Its cases are one decode step for all users, and a prefill of one user for each bucket."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from shardwright.graph.blueprint import Blueprint
from shardwright.graph.library import language_parts as parts
from shardwright.graph.library.mlp import mlp
from shardwright.graph.types import TensorType
from shardwright.manifest.functions import Option
from shardwright.manifest.kinds.embeddings import EmbeddingSpec
from shardwright.manifest.kinds.language import INPUTS, RESULTS, LanguageModelSpec
from shardwright.manifest.kinds.transformer import Rope
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.wiring import Operation, Tensor, Wiring
from shardwright.target.expressions import Expression
from shardwright.target.placement import Shape
from shardwright_templates.package._checkpoint import Checkpoint


def input_types(spec: LanguageModelSpec) -> list[dict[str, TensorType]]:
    """Of each case. docs/language-models.md says what they hold."""

    users, rows = parts.step_users(spec), spec.context + (spec.rope.short_context(spec.context) or 0)

    def case(length: int, positions: Shape, users: int) -> dict[str, TensorType]:
        def ids(shape: Shape, limit: int) -> TensorType:
            return TensorType(("batch", "features"), shape, "ids", limit)

        table = TensorType(("users", "features"), (users, spec.table_width))
        tokens, picks = ids((1, length), spec.vocabulary), ids((1, parts.STEP_ROWS), length)
        return dict(
            zip(INPUTS, (tokens, ids(positions, rows), TensorType.of((1, users)), table, table, picks), strict=True)
        )

    prefills = (case(length, (1, length), 1) for length in spec.prefill_lengths)
    return [case(parts.STEP_ROWS, (users, 1), users), *prefills]


def model(spec: LanguageModelSpec, tokens: TensorType) -> Blueprint:
    is_step, w = tokens.shape[-1] == parts.STEP_ROWS, _Wires(INPUTS)
    embedding = EmbeddingSpec(kind="embedding", num_embeddings=spec.vocabulary, embedding_dim=spec.features)
    (x,) = w.layer("embed_tokens", embedding, [w.inputs["tokens"]])
    x = w.function("enter_stream", x, scale=spec.embedding_scale)

    ropes = [_rope(spec, layer) for layer in range(spec.depth)]
    tables = {}
    for rope in sorted(set(ropes), key=lambda rope: rope != spec.rope):
        prefix = "" if rope == spec.rope else "sliding_"
        rows = parts.RotaryRowsSpec(kind="rotary_rows", rope=rope, head_dim=spec.head_size, context=spec.context)
        tables[rope] = w.layer(f"{prefix}rotary", rows, [w.inputs["positions"]], f"{prefix}cos", f"{prefix}sin")
    slides = [spec.slides(layer) for layer in range(spec.depth)]
    layers = {does: _layer(spec, ropes[slides.index(does)], does) for does in set(slides)}
    cache = [w.inputs[name] for name in ("offsets", "pages", "new_pages")]
    for number, (rope, does) in enumerate(zip(ropes, slides, strict=True)):
        (x,) = w.layer(f"layers.{number}", layers[does], [x, *tables[rope], *cache])

    if not is_step:
        x = w.function("pick_rows", x, w.inputs["picks"])
    (x,) = w.layer("norm", _norm(spec), [x])
    head = parts.HeadSpec(kind="language_head", vocabulary=spec.vocabulary, tied=spec.tied)
    results = w.layer("lm_head", head, [x], *RESULTS)
    names = {name: f"model.{name}" for name in ("embed_tokens", "layers", "norm")}
    tied = Checkpoint(names={**names, "lm_head": names["embed_tokens"]}, ignored=("lm_head",))
    users = f"{spec.users} users" if spec.users > 1 else "one user"
    summary = f"A language model of {spec.depth} layers, with a KV cache for {users} of up to {spec.context} tokens."
    return Blueprint(
        "LanguageModel",
        summary,
        summary,
        w.wiring(dict(zip(RESULTS, results, strict=True))),
        w.layers,
        spec.keys,
        tied if spec.tied else Checkpoint(names=names),
        mode=_mode(tokens.shape[-1]),
        mixins=("language.LanguageModel",),
        settings=_settings(spec),
    )


def decoder_layer(spec: parts.DecoderLayerSpec, tokens: TensorType) -> Blueprint:
    w = _Wires(parts.ATTENTION_INPUTS)
    x, *others = w.inputs.values()
    before_mlp = "pre_feedforward_layernorm" if spec.post_norms else "post_attention_layernorm"
    halves: list[tuple[str, str, LayerSpec, Sequence[Tensor], str]] = [
        ("input_layernorm", "self_attn", spec.attention, others, "post_attention_layernorm"),
        (before_mlp, "mlp", spec.mlp, (), "post_feedforward_layernorm"),
    ]
    for norm, name, layer, operands, post_norm in halves:
        (y,) = w.layer(norm, spec.norm.model_copy(update={"feeds_projections": True}), [x], "normed")
        (y,) = w.layer(name, layer, [y, *operands], "update")
        if spec.post_norms:
            (y,) = w.layer(post_norm, spec.norm, [y], "update")
        x = w.function("add_to_stream", x, y)
    window = spec.attention.window
    summary = f"Attention to {f'the last {window}' if window else 'all'} tokens, then an MLP, each with a residual."
    return Blueprint(
        "DecoderLayer",
        summary,
        "Attention, then an MLP, each with a residual.",
        w.wiring({"x": x}),
        w.layers,
        {},
        mode=_mode(tokens.shape[1]),
    )


def decoder_mlp(spec: parts.DecoderMlpSpec, x: TensorType) -> Blueprint:
    """An `mlp` that keeps a decode step in L1."""
    plain = mlp(spec, x)
    layers = {
        name: parts.DecoderLinearSpec(**{**vars(layer), "kind": "decoder_linear", "split": plain.splits[name]})
        for name, layer in plain.layers.items()
    }
    operations = tuple(its if its.is_layer else replace(its, name="gate") for its in plain.wiring.operations)
    return replace(
        plain, layers=layers, wiring=replace(plain.wiring, operations=operations), splits={}, mode=_mode(x.shape[1])
    )


def _mode(rows: int) -> str:
    return "decode" if rows == parts.STEP_ROWS else "prefill"


def _rope(spec: LanguageModelSpec, layer: int) -> Rope:
    return spec.sliding.rope or spec.rope if spec.sliding and spec.slides(layer) else spec.rope


def _norm(spec: LanguageModelSpec) -> parts.StreamNormSpec:
    return parts.StreamNormSpec(kind="stream_norm", eps=spec.eps, unit_offset=spec.unit_offset)


def _layer(spec: LanguageModelSpec, rope: Rope, slides: bool) -> parts.DecoderLayerSpec:
    window = spec.sliding.window if spec.sliding and slides and spec.sliding.window < spec.context else None
    attention = parts.CachedAttentionSpec(
        kind="cached_attention",
        **{name: getattr(spec, name) for name in ("heads", "kv_heads", "scale", "context", "page_size", "cache_dtype")},
        head_dim=spec.head_size,
        causal=True,
        qk_norm=spec.head_norm,
        bias=spec.attention_bias,
        rope=rope,
        window=window,
        cache_pages=spec.cache_pages,
    )
    feed_forward = parts.DecoderMlpSpec(
        kind="decoder_mlp",
        hidden_features=spec.hidden_features,
        activation=spec.activation,
        gated=True,
        bias=spec.mlp_bias,
    )
    return parts.DecoderLayerSpec(
        kind="decoder_layer", norm=_norm(spec), attention=attention, mlp=feed_forward, post_norms=spec.post_norms
    )


def _settings(spec: LanguageModelSpec) -> dict[str, Expression]:
    """What the package's `language.py` reads."""
    names = ("kind", "vocabulary", "features", "context", "users", "page_size", "tied", "embedding_scale")
    settings = {name: getattr(spec, name) for name in (*names, "stop_tokens", "pad_token")}
    return settings | {
        "cache_pages": spec.cache_pages,
        "cache_dtype": spec.cache_dtype,
        "short_context": spec.rope.short_context(spec.context),
    }


class _Wires:
    """Builds wiring that no `forward` could spell, since its functions are a language model's own."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.inputs = {name: Tensor(index, name) for index, name in enumerate(inputs)}
        self.layers: dict[str, LayerSpec] = {}
        self._operations: list[Operation] = []
        self._count = len(inputs)

    def layer(self, name: str, spec: LayerSpec, operands: Sequence[Tensor], *results: str) -> tuple[Tensor, ...]:
        self.layers[name] = spec
        return self._add(name, True, dict(zip(spec.signature.inputs, operands, strict=True)), {}, results or ("x",))

    def function(self, name: str, *operands: Tensor, **options: Option) -> Tensor:
        return self._add(name, False, dict(zip(("x", "y"), operands, strict=False)), options, ("x",))[0]

    def wiring(self, results: Mapping[str, Tensor]) -> Wiring:
        return Wiring(self.inputs, tuple(self._operations), results, {}, ())

    def _add(
        self,
        name: str,
        is_layer: bool,
        given: Mapping[str, Tensor],
        options: Mapping[str, Option],
        names: Sequence[str],
    ) -> tuple[Tensor, ...]:
        results = tuple(Tensor(self._count + place, variable) for place, variable in enumerate(names))
        self._count += len(results)
        self._operations.append(Operation(name, is_layer, given, options, results, (0, 0)))
        return results
