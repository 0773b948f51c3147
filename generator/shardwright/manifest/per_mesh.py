"""Applying `per_mesh`. It is done on the tree, so each value keeps the line that it came from."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from shardwright.errors import Problem
from shardwright.manifest.scalars import did_you_mean, either, show
from shardwright.manifest.tree import Node


def on_mesh(layer: Node, mesh: str | None) -> Node:
    """The layer as it is on a mesh, with no `per_mesh` left at any depth. An inner layer's own entry wins."""
    if not isinstance(layer.value, dict):
        return layer
    while "per_mesh" in layer.entries:
        fields = dict(layer.entries)
        per_mesh = fields.pop("per_mesh")
        override = per_mesh.entries.get(mesh) if mesh else None
        layer = replace(layer, value=fields)
        if override and override.entries:
            layer = merge(layer, override)
    children = layer.entries.get("layers")
    if children is None or not children.entries:
        return layer
    resolved = {name: on_mesh(child, mesh) for name, child in children.entries.items()}
    return replace(layer, value={**layer.entries, "layers": replace(children, value=resolved)})


def merge(base: Node | None, override: Node) -> Node:
    if base is None or not isinstance(base.value, dict) or not isinstance(override.value, dict):
        return override
    merged = {key: merge(base.value.get(key), node) for key, node in override.value.items()}
    return replace(base, value={**base.value, **merged})


def overrides(layer: Node) -> Iterator[Node]:
    """Every `per_mesh` in a layer, at any depth."""
    inner = list(layer.entries["layers"].entries.values()) if "layers" in layer.entries else []
    if per_mesh := layer.entries.get("per_mesh"):
        yield per_mesh
        inner += per_mesh.entries.values()
    for node in inner:
        yield from overrides(node)


def override_problems(per_mesh: Node, meshes: Collection[str]) -> Iterator[Problem]:
    if not isinstance(per_mesh.value, dict):
        message = f"`per_mesh` takes a mapping from mesh names to fields, not {show(per_mesh.value)}."
        yield Problem(message, per_mesh.locate(()))
    for name, fields in per_mesh.entries.items():
        if meshes and name not in meshes:
            advice = did_you_mean(name, meshes) or f" Use {either(map(show, meshes))}."
            yield Problem(f"there is no mesh {show(name)}.{advice}", fields.key_location)
        elif not isinstance(fields.value, dict):
            yield Problem(
                f"{show(name)} takes the fields that differ there, not {show(fields.value)}.", fields.locate(())
            )
