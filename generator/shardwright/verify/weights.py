"""Finds each module's weights in the file that `--checkpoint` names."""

from collections.abc import Mapping
from pathlib import Path

from shardwright.files.safetensors_headers import StoredTensor, read_headers
from shardwright.files.text import file_error
from shardwright.manifest.scalars import some
from shardwright.passes.plan import ModulePlan
from shardwright.verify.checkpoints import match_module, quantised, unchecked_ties
from shardwright_templates.package._prefixes import Match

NAMES_SHOWN = 3


class Checkpoint:
    def __init__(self, path: Path, prefix: str | None) -> None:
        self._path, self._prefix = path, prefix
        self._stored = read_headers(path)
        self.notes: list[str] = []

    def locate(self, module: ModulePlan) -> dict[str, tuple[Path, str] | None]:
        """The file and the name of each tensor that the module loads, or None for an optional one that is absent."""
        if not module.checkpoint:
            return {}
        match, others = match_module(module, self._stored, self._prefix)
        if faults := _faults(match, self._stored):
            raise file_error(
                self._path,
                f"does not have the weights of `{module.name}`: {some(faults, NAMES_SHOWN, '; ')}. "
                "Choose the layer with --checkpoint-prefix, or a module with --module. "
                "`shardwright check-weights` lists every difference.",
            )
        where = f"`{match.prefix}` in " if match.prefix else ""
        rivals = f" {some(others, NAMES_SHOWN)} would fit too: choose with --checkpoint-prefix." if others else ""
        self.notes.append(f"{module.name} has the weights of {where}{self._path}.{rivals}")
        if match.ties:
            self.notes.append(f"In {module.name}, {unchecked_ties(match)}")
        return self._places(module, match)

    def _places(self, module: ModulePlan, match: Match) -> dict[str, tuple[Path, str] | None]:
        """Tensors stay as they are stored. The reference cuts them by its own reading of `keys`, not the table's."""
        places: dict[str, tuple[Path, str] | None] = {}
        orders: dict[str, None] = {}
        for path, entry in module.cases[0].table.entries.items():
            if path not in match.found:
                places.setdefault(entry.listed.name, None)
                continue
            name, source = match.found[path]
            if source.question:
                raise file_error(self._path, f"for `{module.name}`, {source.question}")
            if entry.listed.parts and not source.parts:
                fault = f"has `{name}`, where `keys` names the fused `{entry.listed.name}`"
                raise file_error(self._path, f"{fault}. Take that out of the `keys` of `{module.name}`.")
            untied = next(its for its in entry.sources if its.parts == source.parts) if source.is_tie else source
            key = untied.name if source.parts else entry.listed.name
            places[key] = self._stored[name].file, name
            if source.parts and name.endswith("weight"):
                orders[f"`{name}` as {', '.join(part for part, _ in source.stored_parts)}"] = None
        if orders:
            self.notes.append(
                f"{module.name} reads {some(list(orders), NAMES_SHOWN, '; ')}. A checkpoint does not show the order, "
                "so this check cannot either: compare one result with the torch model's."
            )
        return places


def _faults(match: Match, stored: Mapping[str, StoredTensor]) -> tuple[str, ...]:
    return (
        *(f"`{name}` is quantised, as {stored[name].dtype}" for name in quantised(match, stored)),
        *(f"`{name}` is missing" for name in match.missing),
        *(f"`{name}` is {list(stored[name].shape)}, not {list(shape)}" for name, shape in match.misshapen.items()),
    )
