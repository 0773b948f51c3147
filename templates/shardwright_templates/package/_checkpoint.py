"""The table of a layer's tensors: their names, shapes and forms in a checkpoint.

The planner reads this same file, so it imports neither torch nor ttnn.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, filterfalse
from typing import Any, Literal

Shape = tuple[int, ...]

# listed: what the manifest says. known: another form that checkpoints commonly have, such as a fused projection.
# fallback: the name without `keys`, which a state dict may use too. It is too plain to search a checkpoint by.
# own, tied: where `keys` ties layers to one tensor, this layer's name for it and the others'. Any of them will do.
Standing = Literal["listed", "known", "fallback", "own", "tied"]

_UNLEARNT = ("rotary_emb.inv_freq", "num_batches_tracked")


@dataclass(frozen=True)
class Stored:
    """An entry of the manifest's `keys`. `rows` and `columns` count in [outputs, inputs], after any transposing."""

    name: str
    transposed: bool = False
    squeezed: bool = False
    rows: tuple[int, int] | None = None
    columns: tuple[int, int] | None = None
    order: tuple[str, ...] | None = None
    interleave: int = 1
    unknown_order: bool = False  # the manifest has yet to give `order`, so the tensor cannot be read


@dataclass(frozen=True)
class Source:
    """A tensor of the checkpoint, and how one of ours is cut from it."""

    name: str
    whole: Shape  # as torch would have it: ours, or ours with the other parts of a fused tensor
    standing: Standing = "listed"
    form: Stored = Stored("")
    parts: tuple[tuple[str, int], ...] = ()  # of a fused tensor, each with its rows, in our usual order
    part: str = ""

    @property
    def shape(self) -> Shape:
        """As stored. Where ours is a slice, the tensor may be longer."""
        return tuple(size for size, _ in self._stored_dims)

    @property
    def stored_parts(self) -> tuple[tuple[str, int], ...]:
        rows = dict(self.parts)
        return tuple((name, rows[name]) for name in self.form.order or rows) if rows else ()

    @property
    def is_slice(self) -> bool:
        return bool(self._slices)

    @property
    def is_tie(self) -> bool:
        return self.standing in ("own", "tied")

    @property
    def is_reordered(self) -> bool:
        return self.form.transposed or self.form.interleave > 1 or self.stored_parts != self.parts

    @property
    def question(self) -> str | None:
        """What the manifest must answer before this tensor can be read."""
        parts = [part for part, _ in self.parts]
        return ask_for_order(self.name, parts) if self.form.unknown_order else None

    def fits(self, shape: Sequence[int]) -> bool:
        sizes = [size for size in shape if size != 1 or not self.form.squeezed]
        return len(sizes) == len(self._stored_dims) and all(
            size >= wanted if is_sliced else size == wanted
            for size, (wanted, is_sliced) in zip(sizes, self._stored_dims, strict=True)
        )

    def cut(self, tensor: Any) -> Any:
        """Our tensor, from the checkpoint's."""
        if self.form.squeezed:
            tensor = tensor.reshape([-1 if is_sliced else size for size, is_sliced in self._dims])
        if self.form.transposed and tensor.ndim > 1:
            tensor = tensor.transpose(0, 1)
        for dim, (start, stop) in self._slices.items():
            tensor = tensor.narrow(dim, start, stop - start)
        if self.parts:
            runs, (names, rows) = self.form.interleave, zip(*self.stored_parts, strict=True)
            pieces = tensor.unflatten(0, (runs, -1)).split([count // runs for count in rows], 1)
            tensor = pieces[names.index(self.part)].flatten(0, 1)
        return tensor

    @property
    def _slices(self) -> dict[int, tuple[int, int]]:
        return {dim: span for dim, span in enumerate((self.form.rows, self.form.columns)[: len(self.whole)]) if span}

    @property
    def _dims(self) -> list[tuple[int, bool]]:
        """Each size, and whether it is only the least."""
        slices = self._slices
        dims = [(slices[dim][1], True) if dim in slices else (size, False) for dim, size in enumerate(self.whole)]
        return [*dims[1::-1], *dims[2:]] if self.form.transposed else dims

    @property
    def _stored_dims(self) -> list[tuple[int, bool]]:
        return [dim for dim in self._dims if dim[0] != 1 or not self.form.squeezed]


@dataclass(frozen=True)
class Entry:
    """One of our tensors. Its first source is the listed one."""

    shape: Shape
    sources: tuple[Source, ...]
    optional: bool = False  # a checkpoint may lack it, and it is then zero

    @property
    def listed(self) -> Source:
        return self.sources[0]

    @property
    def ties(self) -> list[tuple[str, ...]]:
        """The names of each form of a tied tensor. A checkpoint must hold the same values under all that it has."""
        forms = dict.fromkeys(source.parts for source in self.sources if source.is_tie)
        sources = [source for source in self.sources if source.standing != "fallback"]
        return [tuple(source.name for source in sources if source.parts == parts) for parts in forms]

    def renamed(self, keys: Mapping[str, Stored]) -> "Entry":
        moved, kept = [], []
        for source in self.sources:
            if (ours := covering(source.name, keys)) is None:
                moved.append(source)
                continue
            key = keys[ours]
            form = source.form if key == Stored(key.name) else replace(key, name="")
            moved.append(replace(source, name=join(key.name, source.name[len(ours) + 1 :]), form=form))
            if source.standing != "fallback" and source.form in (form, replace(form, unknown_order=False)):
                kept.append(replace(source, standing="fallback"))
        return replace(self, sources=(*moved, *kept))


def ask_for_order(name: str, parts: Sequence[str]) -> str:
    usual, backwards = (f"`order: [{', '.join(order)}]`" for order in (parts, parts[::-1]))
    if len(parts) == 2:
        fused, options = "gate_up_proj", f"{usual} if the first half is activated, or else {backwards}"
    else:
        fused, options = parts[0].replace("q_proj", "qkv_proj"), f"{usual} if they are stacked whole"
        options += ", or `interleave: <kv_heads>` if they are stored head by head"
    return (
        f"`{name}` holds {', '.join(parts)}, and nothing shows in which order. Look at the model's code. "
        f"In the layer's `keys`, give `{fused}` its `name`, and {options}."
    )


def choose(present: Sequence[Source]) -> Source:
    """After diffusers' `fuse_projections` a model holds both forms, and computes with the fused one."""
    return min(present, key=lambda source: (source.standing == "fallback", not source.parts, source.standing != "own"))


@dataclass(frozen=True)
class Table:
    entries: Mapping[str, Entry]  # by the path of the layer that takes it, and its key there
    ignored: tuple[str, ...] = ()  # other parts of the model, which a state dict may hold
    scope: str = ""  # `keys` can point into a large checkpoint, as `conv1.weight` does: only this part is the layer's

    def ignores(self, name: str) -> bool:
        return name.endswith(_UNLEARNT) or covering(name, self.ignored) is not None

    @cached_property
    def ties(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys(names for entry in self.entries.values() for names in entry.ties))

    @cached_property
    def listed(self) -> dict[str, tuple[Shape, bool]]:
        """The shape of each tensor that the manifest names, and whether it is optional."""
        tensors: dict[str, tuple[Shape, bool]] = {}
        for entry in self.entries.values():
            shape, optional = tensors.get(entry.listed.name, ((), True))
            tensors[entry.listed.name] = max(shape, entry.listed.shape), optional and entry.optional
        return tensors


@dataclass(frozen=True)
class Checkpoint:
    """What one class says of its tensors. With its children's tables, that gives its own."""

    tensors: Mapping[str, Shape] = field(default_factory=dict)  # its own, without its children's
    optional: tuple[str, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)  # of children whose attribute is named otherwise
    old_names: Mapping[str, str] = field(default_factory=dict)
    fused: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # projections that may be stored as one
    keys: Mapping[str, str | Stored] = field(default_factory=dict)
    part_of_model: str = ""  # the whole model's state dict serves too, which has the layer under this name
    ignored: tuple[str, ...] = ()

    def table(self, children: Mapping[str, Table]) -> Table:
        entries = {key: Entry(shape, (Source(key, shape),)) for key, shape in self.tensors.items()}
        ignored = list(self.ignored)
        for name, child in children.items():
            ignored += (join(name, part) for part in child.ignored)
            for path, entry in child.entries.items():
                entries[join(name, path)] = replace(entry, sources=tuple(_under(name, entry.sources)))
        for path in self.optional:
            entries[path] = replace(entries[path], optional=True)
        for fused, parts in self.fused.items():
            entries |= self._with_fused(entries, fused, parts)
        for path, entry in entries.items():
            if ours := covering(path, self.old_names):
                old = Source(self.old_names[ours] + path.removeprefix(ours), entry.shape, "known")
                entries[path] = replace(entry, sources=(*entry.sources, old))
        for names in filter(None, (self.names, self.keys)):
            keys = {ours: Stored(theirs) if isinstance(theirs, str) else theirs for ours, theirs in names.items()}
            renamed = {path: entry.renamed(keys) for path, entry in entries.items()}
            entries = _without_clashes(_with_ties(renamed, entries) if names is self.keys else renamed)
            ignored += [
                join(keys[ours].name, part[len(ours) + 1 :]) for part in ignored if (ours := covering(part, keys))
            ]
        entries = _without_taken_ties(entries, set(ignored))
        if self.part_of_model:
            for path, entry in entries.items():
                inner = (replace(source, standing="fallback") for source in _under(self.part_of_model, entry.sources))
                entries[path] = replace(entry, sources=(*entry.sources, *inner))
        scope = common_parent(entry.listed.name for entry in entries.values()) if self.keys else ""
        return Table(entries, tuple(ignored), scope)

    def _with_fused(self, entries: Mapping[str, Entry], fused: str, parts: Sequence[str]) -> dict[str, Entry]:
        named = {key.partition(".")[0] for key in self.keys}
        is_listed = fused in named and named.isdisjoint(parts)
        changed = {}
        for leaf in ("weight", "bias"):
            paths = {part: f"{part}.{leaf}" for part in parts}
            if not all(path in entries for path in paths.values()):  # the fused bias would hold one that we lack
                continue
            rows = tuple((part, entries[path].shape[0]) for part, path in paths.items())
            for part, path in paths.items():
                entry = entries[path]
                whole = (sum(count for _, count in rows), *entry.shape[1:])
                source = Source(f"{fused}.{leaf}", whole, "listed" if is_listed else "known", parts=rows, part=part)
                separate = (replace(source, standing="known") for source in entry.sources)
                changed[path] = replace(entry, sources=(source, *separate) if is_listed else (*entry.sources, source))
        return changed


def join(*parts: str) -> str:
    return ".".join(part for part in parts if part)


def covering(name: str, prefixes: Container[str]) -> str | None:
    """The longest of `prefixes` that `name` is at or under."""
    while name and name not in prefixes:
        name = name.rpartition(".")[0]
    return name or None


def common_parent(names: Iterable[str]) -> str:
    common = []
    for parts in zip(*(name.split(".")[:-1] for name in names), strict=False):
        if len(set(parts)) > 1:
            break
        common.append(parts[0])
    return ".".join(common)


def _under(prefix: str, sources: Iterable[Source]) -> Iterator[Source]:
    return (replace(source, name=join(prefix, source.name)) for source in sources)


def _with_ties(entries: Mapping[str, Entry], before: Mapping[str, Entry]) -> dict[str, Entry]:
    """torch's state dict has a tied tensor under each layer's name, and a file under any one of them."""
    groups, tied = defaultdict(list), dict(entries)
    for path, entry in entries.items():
        groups[entry.listed.name].append(path)
    for paths in groups.values():
        if len({before[path].listed.name for path in paths}) == 1 or all(entries[p].listed.is_slice for p in paths):
            continue
        # A fallback would reach one layer alone. Those that renaming adds come after the renamed sources.
        moves = {
            path: [
                (old.name, new)
                for old, new in zip(before[path].sources, entries[path].sources, strict=False)
                if new.standing != "fallback"
            ]
            for path in paths
        }
        old_names = defaultdict[str, dict[str, None]](dict)
        for old, new in chain.from_iterable(moves.values()):
            old_names[new.name][old] = None
        for path, its in moves.items():
            ties = (
                replace(new, name=name, standing="own" if name == old else "tied")
                for old, new in its
                for name in old_names[new.name]
                if name != new.name
            )
            tied[path] = replace(entries[path], sources=(*(new for _, new in its), *ties))
    return tied


def _without_taken_ties(entries: Mapping[str, Entry], ignored: Container[str]) -> dict[str, Entry]:
    """A tied layer's name may be that of another part of the model."""
    listed = {entry.listed.name for entry in entries.values()}

    def is_taken(source: Source) -> bool:
        return source.is_tie and (source.name in listed or covering(source.name, ignored) is not None)

    return {
        path: replace(entry, sources=tuple(filterfalse(is_taken, entry.sources))) if entry.ties else entry
        for path, entry in entries.items()
    }


def _without_clashes(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """A name that the manifest gives to one tensor, or that two might have, stands for no other."""
    listed = {entry.listed.name for entry in entries.values()}
    claims = defaultdict(set)
    for entry in entries.values():
        for source in entry.sources[1:]:
            claims[source.name, source.part].add((entry.listed.name, entry.listed.part))

    def is_free(source: Source) -> bool:
        return source.name not in listed and len(claims[source.name, source.part]) == 1

    return {
        path: replace(entry, sources=(entry.listed, *filter(is_free, entry.sources[1:])))
        for path, entry in entries.items()
    }
