"""Finds a module's tensors in a checkpoint, as `check-weights` does, for programs that want the names."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardwright.files.safetensors_headers import StoredTensor
from shardwright.passes.plan import ModulePlan
from shardwright.target.placement import Shape
from shardwright.verify import checkpoints


@dataclass(frozen=True)
class Match:
    """Every name is the checkpoint's whole name, except the keys of `found`."""

    prefix: str  # without a closing dot
    found: Mapping[str, str]  # the checkpoint's name for each key that the module loads
    missing: Mapping[str, Shape]
    misshapen: Mapping[str, Shape]  # with the shape that the module needs
    extra: tuple[str, ...]  # where the module's tensors are, and not among them
    rivals: tuple[str, ...]  # other prefixes that would do as well


def match_module(module: ModulePlan, stored: Mapping[str, StoredTensor], prefix: str | None = None) -> Match:
    """With no `prefix`, it takes the one that is named like the module, or else the one that fits best."""
    match, rivals = checkpoints.match_module(module, stored, prefix)
    found = {source.name: name for name, source in match.names.items()}
    return Match(match.prefix, found, match.missing, match.misshapen, match.extra, rivals)
