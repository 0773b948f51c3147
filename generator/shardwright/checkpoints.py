"""Finding a module's tensors in a checkpoint, by name and shape alone."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from shardwright.manifest.scalars import fold
from shardwright.planning.placement import Shape
from shardwright.planning.plan import ModulePlan
from shardwright.planning.steps import join_path
from shardwright.safetensors_headers import StoredTensor

_POST_QUANT = "post_quant_conv."  # diffusers keeps it beside the decoder, and not in it
_OLD_ATTENTION_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
_IGNORED = ("rotary_emb.inv_freq", "num_batches_tracked")  # buffers that hold nothing learnt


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
    shapes = {tensor.key: tensor.shape for tensor in module.checkpoint}
    prefix, *rivals = _best_prefixes(module.name, shapes, stored) if prefix is None else [prefix.strip(".")]
    found, missing = {}, {}
    for tensor in module.checkpoint:
        names = list(_names(tensor.key, prefix))
        if name := next((name for name in names if name in stored), None):
            found[tensor.key] = name
        elif not tensor.optional:
            missing[names[0]] = tensor.shape
    misshapen = {name: shapes[key] for key, name in found.items() if stored[name].shape != shapes[key]}
    scope, taken = join_path(prefix, _common_parent(shapes) if module.spec.keys else ""), set(found.values())
    within = (name for name in stored if not scope or name.startswith(f"{scope}."))
    extra = tuple(name for name in within if name not in taken and not name.endswith(_IGNORED))
    return Match(prefix, found, missing, misshapen, extra, tuple(rivals))


def _spellings(key: str) -> Iterator[str]:
    yield key
    for new, old in _OLD_ATTENTION_NAMES.items():
        if f".{new}." in key and "attentions" in key:
            yield key.replace(f".{new}.", f".{old}.")


def _names(key: str, prefix: str) -> Iterator[str]:
    parent, _, last = prefix.rpartition(".")
    if key.startswith(_POST_QUANT) and last == "decoder":
        yield join_path(parent, key)
    yield from (join_path(prefix, spelling) for spelling in _spellings(key))


def _best_prefixes(module: str, shapes: Mapping[str, Shape], stored: Mapping[str, StoredTensor]) -> list[str]:
    wanted = {name: shapes[key] for key in shapes if not key.startswith(_POST_QUANT) for name in _spellings(key)}
    agreements: dict[str, list[bool]] = defaultdict(list)
    for name, tensor in stored.items():
        parts = name.split(".")
        for cut in range(len(parts)):
            if (shape := wanted.get(".".join(parts[cut:]))) is not None:
                agreements[".".join(parts[:cut])].append(shape == tensor.shape)

    def merit(prefix: str) -> tuple[bool, bool, int, int]:
        parts = prefix.split(".")
        is_namesake = any(fold("".join(parts[cut:])) == fold(module) for cut in range(len(parts)))
        return is_namesake, not prefix, sum(agreements[prefix]), len(agreements[prefix])

    best = max(map(merit, agreements), default=None)
    return sorted((prefix for prefix in agreements if merit(prefix) == best), key=_in_number_order) or [""]


def _in_number_order(name: str) -> str:
    return re.sub("[0-9]+", lambda number: number.group().zfill(9), name)


def _common_parent(shapes: Mapping[str, Shape]) -> str:
    """`keys` can point into a large checkpoint, as `conv1.weight` does. The rest of that is not extra."""
    common = []
    for parts in zip(*(key.split(".")[:-1] for key in shapes), strict=False):
        if len(set(parts)) > 1:
            break
        common.append(parts[0])
    return ".".join(common)
