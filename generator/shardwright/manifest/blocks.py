"""Puts each block's definition where it is used. It is done on the tree, so each value keeps its line."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from shardwright.errors import Problem, ShardwrightError
from shardwright.manifest.per_mesh import merge
from shardwright.manifest.scalars import did_you_mean, fold, show
from shardwright.manifest.tree import Node

MAX_LAYERS = 20_000  # in one module, with every `repeat` unrolled
MAX_LAYER_DEPTH = 32


class _Expanded(NamedTuple):
    node: Node
    layers: int = 1
    depth: int = 1


class Blocks:
    def __init__(self, definitions: Mapping[str, Node], kinds: Collection[str]) -> None:
        """`kinds` are the built-in ones."""
        self._definitions, self._kinds = definitions, {fold(kind) for kind in kinds}
        self._expanded: dict[str, _Expanded] = {}
        self._entered: list[str] = []
        for name, node in definitions.items():
            if fold(name) in self._kinds:
                raise ShardwrightError(
                    Problem(f"{show(name)} is a built-in kind. Choose another name.", node.key_location)
                )
            if not node.entries or ("kind" in node.entries and node.entries["kind"].value != "graph"):
                message = f"the block {show(name)} is a graph: a mapping of `inputs`, `layers` and `forward`."
                raise ShardwrightError(Problem(message, node.locate(("kind",))))

    def expand(self, layer: Node) -> Node:
        """The layer with a `kind: graph` for each block in it."""
        return self._layer(layer).node

    def unused(self) -> dict[str, Node]:
        """Each as a graph, to be checked all the same."""
        names = [name for name in self._definitions if name not in self._expanded]
        return {name: self._block(name, self._definitions[name]).node for name in names}

    def _layer(self, layer: Node) -> _Expanded:
        own, kind = self._inside(layer), layer.entries.get("kind")
        if kind is None or not isinstance(kind.value, str):
            return own
        if kind.value not in self._definitions:
            if fold(kind.value) not in self._kinds and (advice := did_you_mean(kind.value, self._definitions)):
                raise ShardwrightError(Problem(f"there is no kind or block {show(kind.value)}.{advice}", kind.location))
            return own
        block = self._block(kind.value, kind)
        fields = {name: node for name, node in own.node.entries.items() if name != "kind"}
        if "forward" in fields:
            message = f"the block {show(kind.value)} has its own `forward`. Leave this out, or use `kind: graph`."
            raise ShardwrightError(Problem(message, fields["forward"].key_location))
        if "inputs" in fields:
            fields["inputs"] = _in_blocks_order(fields["inputs"], block.node, kind.value)
        merged = _changed(block.node, replace(layer, value=fields))
        return _Expanded(replace(layer, value=merged.value), own.layers + block.layers, max(own.depth, block.depth))

    def _block(self, name: str, use: Node) -> _Expanded:
        if name in self._entered:
            circle = " contains ".join(map(show, [*self._entered[self._entered.index(name) :], name]))
            raise ShardwrightError(Problem(f"a block cannot contain itself, and {circle}.", use.location))
        if len(self._entered) >= MAX_LAYER_DEPTH:
            raise _too_deep(use)
        if name not in self._expanded:
            self._entered.append(name)
            inside = self._inside(self._definitions[name])
            self._entered.pop()
            implied = {"kind": Node("graph", use.location), "name": Node(name, use.location)}
            self._expanded[name] = inside._replace(node=replace(inside.node, value={**implied, **inside.node.entries}))
        return self._expanded[name]

    def _inside(self, layer: Node) -> _Expanded:
        fields, layers, depth = dict(layer.entries), 1, 1
        for section in ("layers", "per_mesh"):
            if section in fields and fields[section].entries:
                inner = {name: self._layer(node) for name, node in fields[section].entries.items()}
                fields[section] = replace(fields[section], value={name: its.node for name, its in inner.items()})
                layers += sum(its.layers for its in inner.values())
                depth = max(depth, 1 + max(its.depth for its in inner.values()))
        if depth > MAX_LAYER_DEPTH:
            raise _too_deep(layer)
        if self._definitions and layers > 4 * MAX_LAYERS:  # it is counted exactly once it has been read
            message = f"with its blocks written out, this passes the limit of {MAX_LAYERS:,} layers."
            raise ShardwrightError(Problem(message, layer.locate(())))
        return _Expanded(replace(layer, value=fields) if fields else layer, layers, depth)


def _changed(layer: Node | None, use: Node) -> Node:
    """A layer of another kind or block replaces the definition's, and so gets none of its fields."""
    if layer is None or ("kind" in use.entries and _identity(use) != _identity(layer)):
        return use
    merged = merge(layer, use)
    if not all("layers" in its.entries and its.entries["layers"].entries for its in (layer, use)):
        return merged
    defined = layer.entries["layers"].entries
    inner = {name: _changed(defined.get(name), node) for name, node in use.entries["layers"].entries.items()}
    return replace(merged, value={**merged.entries, "layers": replace(merged.entries["layers"], value=defined | inner)})


def _identity(layer: Node) -> list[str]:
    return [fold(str(layer.entries[field].value)) for field in ("kind", "name") if field in layer.entries]


def _too_deep(node: Node) -> ShardwrightError:
    return ShardwrightError(Problem(f"layers are nested deeper than the limit of {MAX_LAYER_DEPTH}.", node.locate(())))


def _in_blocks_order(given: Node, block: Node, name: str) -> Node:
    """A module gives the shapes of a block's inputs."""
    declared = block.entries["inputs"].plain() if "inputs" in block.entries else ["x"]
    if not isinstance(declared, list | dict):
        return given
    names = list(map(str, declared))
    if sorted(given.entries) != sorted(names):
        message = f"`inputs` here gives a shape for each input of {show(name)}: {', '.join(names)}."
        raise ShardwrightError(Problem(message, given.locate(())))
    return replace(given, value={input_name: given.entries[input_name] for input_name in names})
