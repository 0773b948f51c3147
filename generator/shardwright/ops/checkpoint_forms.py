"""The forms that a checkpoint may give a layer's projections in: with or without each bias, separate or fused."""

from collections.abc import Collection, Iterable

from shardwright.steps.builder import Builder


def has_bias(bias: bool | Collection[str], projection: str) -> bool:
    return bias if isinstance(bias, bool) else projection in bias


def allow_absent_biases(b: Builder, projections: Iterable[str]) -> None:
    b.declare(optional=(*b.checkpoint.optional, *(f"{name}.bias" for name in projections)))


def allow_fused(b: Builder, fused: str, parts: Iterable[str]) -> None:
    """Lets the projection `fused` stand for `parts`, stacked in that order unless `keys` gives another."""
    b.declare(fused={**b.checkpoint.fused, fused: tuple(parts)})
