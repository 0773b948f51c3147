"""`linear`, `mlp` and `attention` in plain torch, at their true sizes."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.transformer import AttentionSpec, LinearSpec, MlpSpec, QkNorm, Rope, RopeScaling
from shardwright.verify.reference.pointwise import activate
from shardwright.verify.reference.scope import Reference, Results, Scope

# Sharper than even attention, so that a key in the wrong place changes the result.
QUERY_GAIN = 1.5
TABLE_THETA = 100.0  # for the tables that stand in for a caller's


def linear(spec: LinearSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    return activate(scope.linear("", x, spec.out_features, spec.bias), spec.activation)


def mlp(spec: MlpSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    width = spec.hidden_features
    if spec.gated:
        gate, up = _project(spec, x, scope, "", "gate_up_proj", {"gate_proj": width, "up_proj": width})
        hidden = activate(gate, spec.activation) * up
    else:
        hidden = activate(scope.linear("up_proj", x, width, _is_biased(spec, "up_proj")), spec.activation)
    return scope.linear("down_proj", hidden, spec.out_features or x.shape[-1], _is_biased(spec, "down_proj"))


def attention(spec: AttentionSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor | Results:
    if x.ndim == 4 and len(spec.signature.results) == 1:
        y = attention(spec, x.flatten(1, 2), scope)
        assert isinstance(y, torch.Tensor)
        return y.reshape(*x.shape[:3], -1)
    size, joint = spec.head_dim or x.shape[-1] // spec.heads, spec.joint
    passed = scope.passed.get("prompt") if joint else None
    tokens, features = (0, 0) if passed is None else passed.shape[-2:]
    q, k, v = heads_of(spec, x, scope, "", size)
    if spec.rope:
        first = joint.tokens or tokens if joint and joint.rope else 0
        q, k = (rotate(heads, spec.rope, scope, "", first) for heads in (q, k))
    if joint is None:
        return _output(spec, q, k, v, scope, "o_proj", spec.out_features or x.shape[-1])

    prompt = scope.input("prompt", (x.shape[0], joint.tokens or tokens, joint.features or features or x.shape[-1]))
    prompt_q, prompt_k, prompt_v = heads_of(spec, prompt, scope, "add_", size)
    if spec.rope and joint.rope:
        prompt_q, prompt_k = (rotate(heads, spec.rope, scope, "prompt_", 0) for heads in (prompt_q, prompt_k))
    k, v = torch.cat([prompt_k, k], 2), torch.cat([prompt_v, v], 2)
    y = _output(spec, q, k, v, scope, "o_proj", spec.out_features or x.shape[-1])
    if not joint.output:
        return y
    return {"x": y, "prompt": _output(spec, prompt_q, k, v, scope, "add_o_proj", prompt.shape[-1])}


def _is_biased(spec: MlpSpec | AttentionSpec, name: str) -> bool:
    return spec.bias is True or (spec.bias is not False and name.removeprefix("add_") in spec.bias)


def _project(
    spec: MlpSpec | AttentionSpec, x: torch.Tensor, scope: Scope, prefix: str, fused: str, widths: Mapping[str, int]
) -> list[torch.Tensor]:
    """By several projections, which the checkpoint may store as one."""
    rows = {prefix + name: width for name, width in widths.items()}

    def tensor(name: str, leaf: str) -> torch.Tensor:
        def read(key: str, count: int, gain: float = 1) -> torch.Tensor:
            return scope.weight(key, (count, x.shape[-1]), gain) if leaf == "weight" else scope.bias(key, count)

        if (key := _fused_key(spec, scope, prefix + fused, list(rows), leaf)) is None:
            return read(f"{name}.{leaf}", rows[name], QUERY_GAIN if name == "q_proj" else 1)
        form = scope.form(key)
        # diffusers' GEGLU computes `hidden, gate = proj(x).chunk(2)`.
        is_geglu = fused == "gate_up_proj" and f".{scope.checkpoint_name(key)}".endswith(f".net.0.proj.{leaf}")
        order = form.order or (["up_proj", "gate_proj"] if is_geglu else list(rows))
        owners = [part for _ in range(form.interleave) for part in order for _ in range(rows[part] // form.interleave)]
        return read(key, len(owners))[torch.tensor([owner == name for owner in owners])]

    return [
        F.linear(x, tensor(name, "weight"), tensor(name, "bias") if _is_biased(spec, name) else None) for name in rows
    ]


def _fused_key(spec: MlpSpec | AttentionSpec, scope: Scope, fused: str, names: list[str], leaf: str) -> str | None:
    keys, named = [f"{name}.{leaf}" for name in names], {key.partition(".")[0] for key in spec.keys}
    stored_as = {scope.checkpoint_name(key) for key in keys}
    if len(stored_as) == 1 and not scope.form(keys[0]).rows:
        return keys[0]
    is_there = scope.has(f"{fused}.{leaf}") and scope.checkpoint_name(f"{fused}.{leaf}") not in stored_as
    return f"{fused}.{leaf}" if is_there or (fused in named and named.isdisjoint(names)) else None


def heads_of(spec: AttentionSpec, x: torch.Tensor, scope: Scope, prefix: str, size: int) -> tuple[torch.Tensor, ...]:
    shared = (spec.kv_heads or spec.heads) * size
    widths = {"q_proj": spec.heads * size, "k_proj": shared, "v_proj": shared}
    if not spec.projections:
        parts = [x, *(_argument(scope, name, (*x.shape[:2], shared)) for name in "kv")]
    elif spec.cross:
        context = _argument(scope, "context", (len(x), spec.cross.tokens or 0, spec.cross.features or x.shape[-1]))
        parts = [scope.linear("q_proj", x, widths.pop("q_proj"), _is_biased(spec, "q_proj"), QUERY_GAIN)]
        parts += [scope.linear(name, context, shared, _is_biased(spec, name)) for name in widths]
    else:
        parts = _project(spec, x, scope, prefix, "qkv_proj", widths)
    q, k, v = (y.unflatten(-1, (-1, size)).transpose(1, 2) for y in parts)
    if spec.qk_norm:
        norm = QkNorm() if spec.qk_norm is True else spec.qk_norm

        def normalised(heads: torch.Tensor, name: str) -> torch.Tensor:
            gamma = scope.gamma(f"{prefix}{name}.weight", size, centre=1 - norm.unit_offset) + norm.unit_offset
            return heads * torch.rsqrt(heads.square().mean(-1, keepdim=True) + norm.eps) * gamma

        q, k = normalised(q, "q_norm"), normalised(k, "k_norm")
    return q, k, v


def _output(
    spec: AttentionSpec, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scope: Scope, name: str, features: int
) -> torch.Tensor:
    k, v = (heads.repeat_interleave(q.shape[1] // heads.shape[1], 1) for heads in (k, v))
    offsets = _offsets(spec, q, k.shape[2], scope) if spec.mask or spec.score_bias else None
    y = F.scaled_dot_product_attention(q, k, v, offsets, is_causal=spec.causal and offsets is None, scale=spec.scale)
    y = y.transpose(1, 2).flatten(2)
    is_projected = name == "add_o_proj" or (spec.output and spec.projections)
    return scope.linear(name, y, features, _is_biased(spec, name)) if is_projected else y


def _argument(scope: Scope, name: str, usual: tuple[int, ...]) -> torch.Tensor:
    """In the shape that a graph gives it. Tokens without a batch gain one."""
    given = scope.passed[name] if name in scope.passed else scope.input(name, usual)
    return given.reshape(usual[0], -1, given.shape[-1]) if len(usual) == 3 else given


def _offsets(spec: AttentionSpec, q: torch.Tensor, keys: int, scope: Scope) -> torch.Tensor:
    batch, heads, queries, _ = q.shape
    offsets = torch.zeros(1, 1, queries, keys)
    if spec.score_bias:
        bias = _argument(scope, "score_bias", (1, heads, queries, keys))
        offsets = offsets + (bias if bias.ndim == 4 else bias.reshape(len(bias) if bias.ndim > 1 else 1, 1, -1, keys))
    if spec.mask:
        if "mask" not in scope.passed:
            drawn = torch.rand(batch, keys, generator=scope.generator) < 0.6
            scope.inputs.setdefault("mask", drawn.float().index_fill(1, torch.tensor(0), 1))
        offsets = offsets.where(_argument(scope, "mask", (batch, keys)).reshape(-1, 1, 1, keys) != 0, -math.inf)
    return offsets.where(torch.ones(queries, keys).tril() > 0, -math.inf) if spec.causal else offsets


def rotate(heads: torch.Tensor, rope: Rope, scope: Scope, prefix: str, first: int) -> torch.Tensor:
    """Each pair is a complex number, and is multiplied by one of length 1."""
    tokens, dims = heads.shape[2], rope.dims or heads.shape[3]
    angles = torch.arange(first, first + tokens)[:, None] * torch.tensor(_speeds(rope, dims, first + tokens))
    cos, sin = angles.cos() * _radius(rope), angles.sin() * _radius(rope)
    is_halved = rope.pairs == "halves"
    real, imaginary = (
        (slice(dims // 2), slice(dims // 2, dims)) if is_halved else (slice(0, dims, 2), slice(1, dims, 2))
    )
    if rope.tables:

        def given(name: str, values: torch.Tensor) -> torch.Tensor:
            table = torch.stack([values, values], 1 if is_halved else 2).reshape(1, tokens, dims)
            return scope.input(prefix + name, table.shape, lambda: table.bfloat16().float())[..., real]

        cos, sin = given("cos", cos), given("sin", sin)
    turned = torch.complex(heads[..., real], heads[..., imaginary]) * torch.complex(cos, sin)
    result = heads.clone()
    result[..., real], result[..., imaginary] = turned.real, turned.imag
    return result


def _radius(rope: Rope) -> float:
    scaling = rope.scaling
    if scaling is None or scaling.rope_type not in ("yarn", "longrope"):
        return 1
    stretch = math.log(max(scaling.factor, 1))
    if scaling.rope_type == "yarn":
        return scaling.attention_factor or 1 + stretch / 10
    return scaling.attention_factor or (1 + stretch / math.log(scaling.original_max_position_embeddings)) ** 0.5


def _yarn(speeds: list[float], scaling: RopeScaling) -> list[float]:
    """Slows the pairs along a ramp. Their turns in the original context fall geometrically, from the first on."""
    turns = scaling.original_max_position_embeddings / (2 * math.pi)
    fall = speeds[0] / speeds[1] if speeds[1:] else math.inf
    begin, end = math.log(turns / scaling.beta_fast, fall), math.log(turns / scaling.beta_slow, fall)
    if scaling.truncate:
        begin, end = math.floor(begin), math.ceil(end)
    begin, end = max(begin, 0), min(end, 2 * len(speeds) - 1)
    slowed = (min(max((pair - begin) / (end - begin or 0.001), 0), 1) for pair in range(len(speeds)))
    return [speed * (1 - part + part / scaling.factor) for speed, part in zip(speeds, slowed, strict=True)]


def _speeds(rope: Rope, dims: int, length: int) -> list[float]:
    speeds = [(rope.theta or TABLE_THETA) ** (-index / dims) for index in range(0, dims, 2)]
    if (scaling := rope.scaling) is None:
        return speeds
    if scaling.rope_type == "yarn":
        return _yarn(speeds, scaling)
    if scaling.rope_type == "longrope":
        factors = scaling.short_factor if length <= scaling.original_max_position_embeddings else scaling.long_factor
        return [speed / factor for speed, factor in zip(speeds, factors, strict=True)]

    def scaled(speed: float) -> float:
        wavelength, context = 2 * math.pi / speed, scaling.original_max_position_embeddings
        if scaling.rope_type == "linear" or wavelength > context / scaling.low_freq_factor:
            return speed / scaling.factor
        if wavelength < context / scaling.high_freq_factor:
            return speed
        kept = (context / wavelength - scaling.low_freq_factor) / (scaling.high_freq_factor - scaling.low_freq_factor)
        return speed * (kept + (1 - kept) / scaling.factor)

    return [scaled(speed) for speed in speeds]


REFERENCES: dict[str, Reference] = {"linear": linear, "mlp": mlp, "attention": attention}
