"""Finds a layer's tensors in a larger checkpoint, by name and shape alone. The planner reads this same file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ._checkpoint import Shape, Source, Table, choose, join

FLOATS = ("BF16", "F16", "F32", "F64")  # of safetensors' dtypes, those that are not quantised

_POST_QUANT = "post_quant_conv."  # diffusers keeps it beside the decoder, and not in it


@dataclass(frozen=True)
class Match:
    """Names are the checkpoint's whole names."""

    prefix: str  # without a closing dot
    found: Mapping[str, tuple[str, Source]]  # by the entry's path
    missing: Mapping[str, Shape]
    misshapen: Mapping[str, Shape]  # with the shape that the layer needs
    extra: tuple[str, ...]  # where the layer's tensors are, and not among them
    ties: tuple[tuple[str, ...], ...] = ()  # names that must hold the same values, which no header shows

    @property
    def names(self) -> dict[str, Source]:
        return dict(self.found.values())

    @property
    def is_complete(self) -> bool:
        return not self.missing and not self.misshapen


def match_under(prefix: str, table: Table, shapes: Mapping[str, Shape]) -> Match:
    found, missing, misshapen, used = {}, {}, {}, set[str]()
    for path, entry in table.entries.items():
        sources = (source for source in entry.sources if source.standing != "fallback")
        present = {source: name for source in sources for name in _names(source, prefix) if name in shapes}
        if present:
            source = choose(list(present))
            found[path] = present[source], source
            used.update(present.values())
            if not source.fits(shapes[present[source]]):
                misshapen[present[source]] = source.shape
        elif not entry.optional:
            missing[next(_names(entry.listed, prefix))] = entry.listed.shape
    scope = f"{join(prefix, table.scope)}.".lstrip(".")
    unused = (name for name in shapes if name.startswith(scope) and name not in used)
    extra = tuple(name for name in unused if not table.ignores(name.removeprefix(f"{prefix}.")))
    ties = (tuple(join(prefix, name) for name in names if join(prefix, name) in shapes) for names in table.ties)
    return Match(prefix, found, missing, misshapen, extra, tuple(names for names in ties if len(names) > 1))


def matches(table: Table, shapes: Mapping[str, Shape]) -> list[Match]:
    """Under each prefix that has any of the layer's names, in the order of their numbers."""
    sources = (source for entry in table.entries.values() for source in entry.sources)
    wanted = {source.name for source in sources if source.standing != "fallback"}
    wanted = {name for name in wanted if not name.startswith(_POST_QUANT)} or wanted
    prefixes, under = set(), defaultdict[str, dict[str, Shape]](dict)
    for name, shape in shapes.items():
        parts = name.split(".")
        for cut in range(len(parts)):
            under[".".join(parts[:cut])][name] = shape
            if ".".join(parts[cut:]) in wanted:
                prefixes.add(".".join(parts[:cut]))
    beside = {name: shape for name, shape in shapes.items() if _POST_QUANT in name}
    in_order = sorted(
        prefixes, key=lambda name: [part.zfill(9) if part.isdigit() else part for part in name.split(".")]
    )
    return [match_under(prefix, table, under[prefix] | beside) for prefix in in_order]


def _names(source: Source, prefix: str) -> Iterator[str]:
    parent, _, last = prefix.rpartition(".")
    if source.name.startswith(_POST_QUANT) and last == "decoder":
        yield join(parent, source.name)
    yield join(prefix, source.name)
