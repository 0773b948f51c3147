"""The kinds that turn ids, times and positions into features."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.embeddings import (
    EmbeddingSpec,
    PositionTableSpec,
    RelativeBiasSpec,
    RotaryTablesSpec,
    TimestepsSpec,
)
from shardwright.verify.reference.scope import Reference, Results, Scope


def embedding(spec: EmbeddingSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    table = scope.tensor("weight", (spec.num_embeddings, spec.embedding_dim))
    return F.embedding(x.long(), table)


def timesteps(spec: TimestepsSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    half = spec.channels // 2
    periods = spec.max_period ** (torch.arange(half).double() / (half - spec.downscale_freq_shift))
    angles = spec.scale * x.double()[..., None] / periods
    waves = [angles.cos(), angles.sin()] if spec.flip_sin_to_cos else [angles.sin(), angles.cos()]
    return F.pad(torch.cat(waves, -1), (0, spec.channels % 2)).flatten(-2).float()


def rotary_tables(spec: RotaryTablesSpec, x: torch.Tensor, scope: Scope) -> Results:
    places = x.double().reshape(1, -1, len(spec.axes_dims))
    pairs = [
        places[..., axis] / spec.theta ** (index / dims)
        for axis, dims in enumerate(spec.axes_dims)
        for index in range(0, dims, 2)
    ]
    angles = torch.stack(pairs * 2 if spec.pairs == "halves" else [pair for pair in pairs for _ in range(2)], -1)
    return {"cos": angles.cos().float(), "sin": angles.sin().float()}


def position_table(spec: PositionTableSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    _, *size, features = x.shape
    if spec.sincos:
        periods = 10000 ** torch.linspace(0, 1, features // 4 + 1)[:-1]
        down, across = (
            torch.linspace(0, spec.sincos.base_size, side + 1)[:-1, None] / spec.sincos.interpolation_scale / periods
            for side in size
        )
        by_column, by_row = (torch.cat([angles.sin(), angles.cos()], -1) for angles in (across, down))
        return x + F.pad(by_column, (0, features // 2)) + F.pad(by_row, (features // 2, 0))[:, None]
    assert spec.size
    shape = (math.prod(spec.size), features)
    if spec.stored == "bare":
        bare = replace(scope, checkpoint_name=lambda key: scope.checkpoint_name(key).removesuffix("."))
        table = bare.tensor("", (1, *shape))
    else:
        table = scope.tensor("weight", shape)
    table = table.reshape(*spec.size, features)
    for dim, length in enumerate(size):
        table = table.narrow(dim, (table.shape[dim] - length) // 2 if spec.crop == "centre" else spec.offset, length)
    return x + table


def relative_bias(spec: RelativeBiasSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    count, tokens = spec.buckets // (1 + spec.bidirectional), x.shape[1]

    def bucket(ahead: int) -> int:
        distance, near = abs(ahead) if spec.bidirectional else max(-ahead, 0), count // 2
        if distance >= near:  # in float32, whose rounding decides where transformers' buckets begin
            share = torch.tensor(distance / near).log() / math.log(spec.max_distance / near)
            distance = min(near + int(share * (count - near)), count - 1)
        return distance + (count if spec.bidirectional and ahead > 0 else 0)

    by_offset = scope.tensor("weight", (spec.buckets, spec.heads))[list(map(bucket, range(1 - tokens, tokens)))]
    return by_offset.unfold(0, tokens, 1).flip(0).transpose(0, 1)[None]


# Of the kinds whose results have other dims than their input.
RESULT_DIMS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("embedding", "rotary_tables"), ("batch", "sequence", "features")
)
RESULT_DIMS["relative_bias"] = ("batch", "heads", "sequence", "features")
REFERENCES: dict[str, Reference] = {
    "embedding": embedding,
    "position_table": position_table,
    "relative_bias": relative_bias,
    "rotary_tables": rotary_tables,
    "timesteps": timesteps,
}
