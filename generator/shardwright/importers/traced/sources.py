"""Which tensors of the checkpoint a layer loads, and the `keys` that say so."""

from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from shardwright.importers.traced.nodes import join, parent, relative


class Source(NamedTuple):
    """Of a layer, or of one of its projections and norms."""

    tensors: Mapping[str, str]  # the checkpoint's full name for `weight`, `bias` and the like
    transposed: bool = False
    rows: tuple[int, int] | None = None
    order: tuple[str, ...] | None = None
    module: str | None = None  # for a registered class, whose own fields say how its tensors are named

    @property
    def prefix(self) -> str:
        return _common([parent(name) for name in self.tensors.values()]) if self.module is None else self.module

    @property
    def has_usual_names(self) -> bool:
        return self.module is not None or all(name == join(self.prefix, ours) for ours, name in self.tensors.items())


def layer_path(sources: Mapping[str, Source]) -> str:
    """The module that holds them all."""
    return _common(
        [parent(its.prefix) if part and its.has_usual_names else its.prefix for part, its in sources.items()]
    )


def keys_for(sources: Mapping[str, Source], path: str) -> dict[str, Any]:
    keys: dict[str, Any] = {}
    for part, source in sources.items():
        names = {part: source.prefix}
        if source.module is None and not (part and source.has_usual_names):
            names = {join(part, ours): name for ours, name in source.tensors.items()}
        for ours, name in names.items():
            is_turned = source.transposed and not ours.endswith("bias")
            stored = {"transposed": is_turned, "rows": source.rows, "order": source.order}
            if form := {key: value for key, value in stored.items() if value}:
                keys[ours] = {"name": relative(name, path), **form}
            elif relative(name, path) != ours:
                keys[ours] = relative(name, path)
    return keys


def _common(paths: list[str]) -> str:
    columns = zip(*(path.split(".") for path in paths), strict=False)
    return ".".join(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns))
