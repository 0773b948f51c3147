"""Finds each module's weights in the file that `--checkpoint` names."""

from collections.abc import Mapping
from pathlib import Path

from shardwright.checkpoints import Match, match_module
from shardwright.planning.plan import ModulePlan
from shardwright.safetensors_headers import StoredTensor, read_headers
from shardwright.text_files import file_error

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
        match = match_module(module, self._stored, self._prefix)
        if faults := _faults(match, self._stored):
            raise file_error(
                self._path,
                f"does not have the weights of `{module.name}`: {_some(faults, '; ')}. Choose the layer with "
                "--checkpoint-prefix, or a module with --module. `shardwright check-weights` lists every difference.",
            )
        where = f"`{match.prefix}` in " if match.prefix else ""
        rivals = f" {_some(match.rivals, ', ')} would fit too: choose with --checkpoint-prefix." if match.rivals else ""
        self.notes.append(f"{module.name} has the weights of {where}{self._path}.{rivals}")
        found = {key: (self._stored[name].file, name) for key, name in match.found.items()}
        return {tensor.key: found.get(tensor.key) for tensor in module.checkpoint}


def _faults(match: Match, stored: Mapping[str, StoredTensor]) -> tuple[str, ...]:
    return (
        *(f"`{name}` is missing" for name in match.missing),
        *(f"`{name}` is {list(stored[name].shape)}, not {list(shape)}" for name, shape in match.misshapen.items()),
    )


def _some(items: tuple[str, ...], separator: str) -> str:
    more = f" and {len(items) - NAMES_SHOWN} more" if len(items) > NAMES_SHOWN else ""
    return separator.join(items[:NAMES_SHOWN]) + more
