"""How fast each pair of a rotary embedding turns, as calls of the package's `positions.py`."""

import math

from shardwright.errors import PlanError
from shardwright.manifest.kinds.transformer import Rope, RopeScaling
from shardwright.target.expressions import Expression, call


def turned_dims(rope: Rope, head_dim: int) -> int:
    dims = rope.dims or head_dim
    if dims % 2 or dims > head_dim:
        message = f"`rope` turns pairs, and cannot turn {dims} values of a head of {head_dim}."
        raise PlanError(f"{message} Give it an even `dims`, no more than the head's.", "rope")
    if rope.scaling and rope.scaling.long_factor and len(rope.scaling.long_factor) != dims // 2:
        message = f"`rope` turns {dims // 2} pairs, and has {len(rope.scaling.long_factor)} factors."
        raise PlanError(f"{message} Give `short_factor` and `long_factor` one for each pair.", "rope")
    return dims


def of(rope: Rope, dims: int, length: int) -> Expression:
    """For a sequence of `length` tokens."""
    scaling, theta = rope.scaling, rope.theta
    plain = call("positions.frequencies", dims, theta=theta)
    if scaling is None:
        return plain
    context = scaling.original_max_position_embeddings
    match scaling.rope_type:
        case "linear":
            return call("positions.frequencies", dims, theta=theta, factor=scaling.factor)
        case "llama3":
            low, high = scaling.low_freq_factor, scaling.high_freq_factor
            return call("positions.llama3_scaled", plain, factor=scaling.factor, low=low, high=high, context=context)
        case "yarn":
            assert theta
            first, last = _yarn_band(scaling, dims, theta)
            return call("positions.yarn_scaled", plain, factor=scaling.factor, first=first, last=last)
        case "longrope":
            return call("positions.slowed", plain, scaling.long_factor if length > context else scaling.short_factor)


def magnitude(rope: Rope) -> dict[str, Expression]:
    """The keyword that scales the tables, where one does."""
    return {"magnitude": rope.scaling.magnitude} if rope.scaling and rope.scaling.magnitude != 1 else {}


def _yarn_band(scaling: RopeScaling, dims: int, theta: float) -> tuple[float, float]:
    """The pairs that turn `beta_fast` and `beta_slow` times in the original context."""
    if theta == 1:
        raise PlanError("with a `theta` of 1 all pairs turn alike, and `yarn` cannot tell them apart.", "rope")
    first, last = (
        dims * math.log(scaling.original_max_position_embeddings / (2 * math.pi * turns)) / (2 * math.log(theta))
        for turns in (scaling.beta_fast, scaling.beta_slow)
    )
    if scaling.truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, dims - 1)
    return first, last + 0.001 if first == last else last
