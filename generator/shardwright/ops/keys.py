"""Checks a layer's `keys`, and adds them to what it declares of its checkpoint."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.manifest.keys import KeyForm
from shardwright.manifest.scalars import did_you_mean
from shardwright.steps.builder import Builder
from shardwright_templates.package._checkpoint import Entry, Source, Stored, Table, ask_for_order, covering

# What a fused tensor's name says of its order. Its shape says nothing, and a wrong order gives no error.
_GATE_SECOND = r"net\.0\.proj"  # diffusers' GEGLU and SwiGLU
_GATE_FIRST = r"gate_up(_proj)?|w1[23]|weights_in"  # transformers, xformers and DINOv2
_EITHER_WAY = r"query_key_value"  # by head in GPT-NeoX, BLOOM and Falcon, and stacked in ChatGLM

_OUR_FUSED = r"(qkv|gate_up)_proj\.(weight|bias)$"


def declare_keys(b: Builder, written: Mapping[str, str | KeyForm], *, only_renames: str | None) -> None:
    """`only_renames` is the layer's kind, if it only holds layers that have `keys` of their own."""
    keys = {ours: _stored(ours, theirs) for ours, theirs in written.items()}
    if not keys:
        return
    before = b.table()
    written_as: dict[str, str] = {}
    for fused, parts in b.checkpoint.fused.items():
        for suffix in ("", ".weight", ".bias"):
            ours, shared = fused + suffix, {keys.get(part + suffix) for part in parts}
            if ours not in keys and len(shared) == 1 and (key := shared.pop()) and not key.rows:
                keys = {name: its for name, its in keys.items() if name not in [part + suffix for part in parts]}
                keys[ours], written_as[ours] = key, parts[0] + suffix
            if ours in keys:
                keys[ours] = _ordered(b, keys[ours], fused, parts, written_as.get(ours, ours))
    _check_names(b, keys, only_renames)
    plain = {ours: key.name if key == Stored(key.name) else key for ours, key in keys.items()}
    b.declare(keys=plain)
    unrenamed = replace(b.checkpoint, keys={ours: ours for ours in keys}).table(b.child_tables())
    for entry in unrenamed.entries.values():
        for source in entry.sources:
            if name := covering(source.name, keys):
                _check_form(keys[name], source, written_as.get(name, name))
    _check_distinct(b.table(), before, may_tie=only_renames == "graph")


def _stored(ours: str, theirs: str | KeyForm) -> Stored:
    if isinstance(theirs, str):
        return Stored(theirs)
    return Stored(**{**dict(theirs), "name": theirs.name or ours})


def _check_names(b: Builder, keys: Mapping[str, Stored], only_renames: str | None) -> None:
    sources = (source for entry in b.table().entries.values() for source in entry.sources)
    names = [source.name for source in sources if source.standing == "listed" or _is_named_fused(source)]
    names += (f"{fused}.{leaf}" for fused in b.checkpoint.fused for leaf in ("weight", "bias"))
    paths = [name.split(".") for name in names]
    ours = {".".join(path[:length]) for path in paths for length in range(1, len(path) + 1)}
    for name, key in keys.items():
        if name not in ours:
            known = ", ".join(sorted({path[0] for path in paths})[:12]) or "no weights"
            advice = did_you_mean(name, sorted(ours)) or f" It has {known}."
            message = f"`keys` maps our names to the checkpoint's, and this layer has no `{name}`.{advice}"
            raise PlanError(message, "keys", name)
        if only_renames and key != Stored(key.name):
            message = f"a `{only_renames}`'s `keys` only rename."
            raise PlanError(f"{message} Say how a tensor is stored in the `keys` of its own layer.", "keys", name)


def _is_named_fused(source: Source) -> bool:
    """By the `keys` of its own layer, which settle its order. A `sequential` may then rename it."""
    return bool(source.parts) and source.standing == "known" and not re.search(_OUR_FUSED, source.name)


def _ordered(b: Builder, key: Stored, fused: str, parts: tuple[str, ...], written: str) -> Stored:
    """With an `order` only where it is not the usual one."""

    def is_named(pattern: str) -> bool:
        return bool(re.fullmatch(rf"(.*\.)?({pattern})(\.weight|\.bias)?", key.name))

    if key.order:
        if sorted(key.order) != sorted(parts):
            raise PlanError(f"`order` must list each of {', '.join(parts)} once.", "keys", written, "order")
        return replace(key, order=None if key.order == parts else key.order)
    if fused != "gate_up_proj":
        is_known = key.interleave > 1 or not is_named(_EITHER_WAY)
    elif is_named(_GATE_SECOND):
        return replace(key, order=parts[::-1])
    else:
        is_known = written.startswith(fused) or is_named(_GATE_FIRST)
    if is_known:
        return key
    if key != Stored(key.name):
        raise PlanError(ask_for_order(key.name, parts), "keys", written)
    # Manifests from before `order` have plain names. They still generate, and their saved weights load.
    b.warn(f"{ask_for_order(key.name, parts)} Until then, loading it is refused.", "keys", written)
    return replace(key, unknown_order=True)


def _check_form(key: Stored, source: Source, written: str) -> None:
    if not source.parts and (key.order or key.interleave > 1):
        message = f"`order` and `interleave` are for a fused projection, and `{written}` is none. Leave them out."
        raise PlanError(message, "keys", written)
    for part, rows in source.parts:
        if rows % key.interleave:
            message = f"{key.interleave} runs do not divide the {rows} rows of {part}. Count one run for each KV head."
            raise PlanError(message, "keys", written, "interleave")
    for field, span, size in zip(("rows", "columns"), (key.rows, key.columns), source.whole, strict=False):
        if span and span[1] - span[0] != size:
            message = f"`{source.name}` has {size} {field}, and this slice {span[1] - span[0]}."
            raise PlanError(f"{message} Write [{span[0]}, {span[0] + size}].", "keys", written, field)


def _check_distinct(table: Table, before: Table, *, may_tie: bool) -> None:
    """Only slices, the parts of one fused projection, the calls of one layer and a graph's layers share a tensor."""
    firsts: dict[str, tuple[str, Source]] = {}
    for path, entry in table.entries.items():
        source = entry.listed
        first_path, first = firsts.setdefault(source.name, (path, source))
        are_parts = source.parts and first_path.replace(first.part, "") == path.replace(source.part, "")
        are_slices = source.is_slice and first.is_slice
        were_one = before.entries[path].listed.name == before.entries[first_path].listed.name
        if were_one or are_slices or (are_parts and first.parts == source.parts):
            continue
        advice = "Give each its own, or its `rows` of that one."
        if may_tie and _fused_names(before.entries[path]) & _fused_names(before.entries[first_path]):
            advice = "Name a fused projection in the `keys` of its own layer."
        elif may_tie and _have_one_shape(source, first):
            continue
        elif may_tie:
            advice = f"They cannot be tied, since one is {list(first.shape)} and the other {list(source.shape)}."
        raise PlanError(f"`keys` gives two tensors the name `{source.name}`. {advice}", "keys")


def check_parameters(b: Builder, names: Collection[str]) -> None:
    """A graph's parameter may read a tensor of one of its layers, if both take it to have one shape."""
    sources = [entry.listed for entry in b.table().entries.values()] if names else []
    firsts: dict[str, Source] = {}
    for source in (source for source in sources if source.name in names):
        first = firsts.setdefault(source.name, source)
        if not (_have_one_shape(source, first) or (source.is_slice and first.is_slice)):
            message = f"`{source.name}` is also a layer's tensor, and cannot be both {list(first.shape)} and "
            raise PlanError(f"{message}{list(source.shape)}. Correct its shape or its name.", "parameters", source.name)


def _have_one_shape(one: Source, other: Source) -> bool:
    """In the checkpoint. A slice knows only the least size, so either may be the one that fits."""
    return one.fits(other.shape) or other.fits(one.shape)


def _fused_names(entry: Entry) -> set[str]:
    return {source.name for source in entry.sources if source.parts}
