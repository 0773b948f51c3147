"""The kinds that turn ids, times and positions into features."""

import torch
import torch.nn.functional as F

from shardwright.manifest.kinds.embeddings import EmbeddingSpec, RotaryTablesSpec, TimestepsSpec
from shardwright.verify.reference.scope import Reference, Results, Scope


def embedding(spec: EmbeddingSpec, x: torch.Tensor, scope: Scope) -> torch.Tensor:
    table = scope.weight("weight", (spec.num_embeddings, spec.embedding_dim), gain=spec.embedding_dim**0.5)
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


# Of the kinds whose results have other dims than their input.
RESULT_DIMS = dict.fromkeys(("embedding", "rotary_tables"), ("batch", "sequence", "features"))
REFERENCES: dict[str, Reference] = {"embedding": embedding, "rotary_tables": rotary_tables, "timesteps": timesteps}
