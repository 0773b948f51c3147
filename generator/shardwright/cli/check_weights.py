"""`shardwright check-weights`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import click

from shardwright.cli.selection import plan_selected
from shardwright.files.safetensors_headers import StoredTensor, read_headers
from shardwright.manifest.scalars import printable, some
from shardwright.verify.checkpoints import match_module, quantised, unchecked_ties
from shardwright_templates.package._prefixes import Match

_NAMES_IN_A_NOTE = 4


def run_check_weights(
    manifest: Path, checkpoint: Path, *, modules: Sequence[str], checkpoint_prefix: str | None
) -> int:
    stored = read_headers(checkpoint)
    plan = plan_selected(manifest, modules=modules)
    matches: dict[tuple[str, object], tuple[Match, tuple[str, ...]]] = {}
    for module in (module for mesh in plan.meshes for module in mesh.modules):
        # `per_mesh` can give a module other tensors on some meshes.
        if module.checkpoint and (key := (module.name, frozenset(module.checkpoint))) not in matches:
            matches[key] = match_module(module, stored, checkpoint_prefix)
    taken = {name for match, _ in matches.values() for names in (match.names, *match.ties) for name in names}

    lines, failed = [], False
    for (name, _), (match, rivals) in matches.items():
        faults = list(_faults(match, stored, taken))
        failed |= bool(faults)
        place = f" under `{match.prefix}`" if match.prefix else ""
        unordered = (name for name, source in match.names.items() if source.question)
        fitting = len(match.names.keys() - {*match.misshapen, *quantised(match, stored), *unordered})
        lines += [f"{name}: {fitting} of {len(match.names) + len(match.missing)} tensors match{place}", *faults]
        if match.ties:
            lines.append(f"  Its {unchecked_ties(match)}")
        if rivals:
            lines.append(f"  It fits as well under {some(rivals, _NAMES_IN_A_NOTE)}. Choose with --prefix.")
        if checkpoint_prefix is None and (others := _unlike_neighbours(match, rivals, stored)):
            lines.append(f"  It fits less well under {some(others, _NAMES_IN_A_NOTE)}. See why with --prefix.")
    seen = taken.union(*(match.extra for match, _ in matches.values()))
    if not matches:
        lines.append("No module has weights.")
    elif elsewhere := [name for name in stored if name not in seen]:
        lines.append(f"Outside these modules, and not checked: {some(elsewhere, _NAMES_IN_A_NOTE)}.")
    if failed:
        lines.append("Mend the manifest's sizes, map other names with `keys`, or say where a module is with --prefix.")
    click.echo("\n".join(map(printable, lines)))
    return int(failed)


def _faults(match: Match, stored: Mapping[str, StoredTensor], taken: Collection[str]) -> Iterator[str]:
    for name, shape in match.missing.items():
        yield f"  missing    {name}: the manifest needs {list(shape)}"
    for name, shape in match.misshapen.items():
        yield f"  misshapen  {name}: the manifest needs {list(shape)}, and it is {list(stored[name].shape)}"
    for name in quantised(match, stored):
        yield f"  quantised  {name}: it is {stored[name].dtype}, so use the model's unquantised checkpoint"
    for name, source in match.names.items():
        if source.question and name.endswith("weight"):
            yield f"  unordered  {source.question}"
    for name in (name for name in match.extra if name not in taken):
        yield f"  extra      {name}: {list(stored[name].shape)}, which the manifest does not use"


def _unlike_neighbours(match: Match, rivals: Collection[str], stored: Mapping[str, StoredTensor]) -> list[str]:
    """If the module is an item of a list, the items that were passed over. One may be the layer that is wrong."""
    parent, dot, number = match.prefix.rpartition(".")
    item = re.compile(rf"{re.escape(parent + dot)}[0-9]+(?=\.)")
    items = dict.fromkeys(found.group() for name in stored if number.isdigit() and (found := item.match(name)))
    return [prefix for prefix in items if prefix not in (match.prefix, *rivals)]
