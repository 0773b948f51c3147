"""A config.json, read with the same manners as a manifest."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from shardwright.errors import ShardwrightError
from shardwright.manifest.conform import Conformer
from shardwright.text_files import file_error, parse_json, read_bytes

_REQUIRED: Any = object()
_PLACES_IN_A_FOLDER = ("config.json", "vae/config.json")  # a model's, and a diffusers pipeline's


@dataclass(frozen=True)
class Config:
    path: Path
    entries: dict[str, Any]

    def get(self, key: str, annotation: Any, default: Any = _REQUIRED) -> Any:
        if key not in self.entries:
            if default is _REQUIRED:
                raise self.refusal(f"it has no `{key}`. Use the model's own, whole config.json.")
            return default
        conformer = Conformer()
        value = conformer.value(annotation, self.entries[key], (key,))
        if conformer.faults:
            raise self.refusal(conformer.faults[0].message)
        return value

    def section(self, key: str) -> "Config":
        """Empty if it is left out."""
        return Config(self.path, self.get(key, dict[str, Any] | None, None) or {})

    def refusal(self, message: str) -> ShardwrightError:
        return file_error(self.path, message)


def read_config(path: Path) -> Config:
    if os.path.isdir(path):
        found = [path / place for place in _PLACES_IN_A_FOLDER if os.path.exists(path / place)]
        if not found:
            raise file_error(path, "this folder has no config.json. Name the model's config file.")
        path = found[0]
    elif re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)", str(path)) and not os.path.exists(path.parent):
        download = f"hf download {path} config.json --local-dir {path.name}"
        raise file_error(
            path, f"there is no such file. If it is a model on the Hub, run `{download}` and name that folder."
        )
    return Config(path, parse_json(read_bytes(path), path))


def flow(value: list[Any] | dict[str, Any]) -> str:
    """As YAML on one line."""
    return yaml.safe_dump(value, default_flow_style=True, sort_keys=False, width=10**6).strip()


def input_lines(shapes: list[list[int]], notes: list[str]) -> list[str]:
    """The `input` field, as a list that is easy to add to."""
    return ["input:", *(f"  - {flow(shape)}  # {note}" for shape, note in zip(shapes, notes, strict=True))]
