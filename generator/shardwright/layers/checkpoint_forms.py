"""The forms that a checkpoint may give a layer's projections in: with or without each bias, separate or fused."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from shardwright.manifest.layer import LayerSpec
from shardwright.planning.builder import STATE, Builder
from shardwright.planning.expressions import call, dict_of
from shardwright.planning.steps import CheckpointTensor


def has_bias(bias: bool | Collection[str], projection: str) -> bool:
    return bias if isinstance(bias, bool) else projection in bias


def allow_absent_biases(b: Builder, projections: Sequence[str]) -> None:
    """Call it once the tensors are declared, and before `allow_fused`."""
    keys = {f"{name}.bias" for name in projections}
    b.checkpoint = [replace(tensor, optional=True) if tensor.key in keys else tensor for tensor in b.checkpoint]
    b.state_edits.append(call("projections.zero_absent_biases", STATE, *projections))


def allow_fused(b: Builder, spec: LayerSpec, fused: str, rows: Mapping[str, int]) -> None:
    """Lets the projection `fused` stand for those in `rows`, stacked in that order.

    Either form loads. The plan lists the fused one if `keys` names it, or gives all the parts one name.
    """
    b.state_edits.insert(0, call("projections.split_fused", STATE, fused, dict_of(rows)))
    shared: dict[str, str] = {}
    for suffix in ("", ".weight", ".bias"):
        names = {spec.keys.get(part + suffix) for part in rows}
        if len(names) == 1 and (name := names.pop()):
            shared[fused + suffix] = name
            b.handled_keys |= {part + suffix for part in rows}
    named = {key.split(".")[0] for key in spec.keys}
    if not shared and fused not in named:
        return
    parts = [tensor for tensor in b.checkpoint if tensor.key.split(".")[0] in rows]
    lists_both = not shared and not named.isdisjoint(rows)  # as diffusers has them after `fuse_projections`
    if not lists_both:
        b.checkpoint = [tensor for tensor in b.checkpoint if tensor not in parts]
    for leaf, part in {part.key.split(".")[1]: part for part in parts}.items():
        shape = (sum(rows.values()), *part.shape[1:])
        b.checkpoint.append(CheckpointTensor(f"{fused}.{leaf}", shape, part.optional or lists_both))
    if shared:
        b.rename_keys(shared)
