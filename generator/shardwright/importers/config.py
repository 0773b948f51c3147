"""A config.json, read with the same manners as a manifest."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shardwright.errors import Location, Problem, ShardwrightError
from shardwright.files.text import file_error, parse_json, read_bytes
from shardwright.manifest.scalars import show
from shardwright.manifest.validation import validate

_REQUIRED: Any = object()
_PLACES_IN_A_FOLDER = ("config.json", "vae/config.json")  # a model's, and a diffusers pipeline's


@dataclass(frozen=True)
class Config:
    """The file, or a mapping in it. It notes what is read, so that no field is dropped in silence."""

    path: Path
    entries: dict[str, Any]
    prefix: str = ""  # of its keys in messages, such as `text_config.`
    _known: set[str] = field(default_factory=set)
    _sections: "dict[str, Config]" = field(default_factory=dict)
    _warnings: list[str] = field(default_factory=list)

    def get(self, key: str, annotation: Any, default: Any = _REQUIRED) -> Any:
        self._known.add(key)
        if key not in self.entries:
            if default is _REQUIRED:
                raise self.refusal(f"it has no `{self.prefix}{key}`. Use the model's own, whole config.json.")
            return default
        written = self.entries[key]
        value, faults = validate(annotation, written, (f"{self.prefix}{key}",))
        if faults:
            raise self.refusal(faults[0].message)
        if isinstance(written, str) and (value is False or value is None):
            meant = "null" if value is None else "false"
            message = (
                f"is the text {show(written)}, which Python does not take as {meant}. Write {meant}, without quotes."
            )
            raise self.refusal(f"`{self.prefix}{key}` {message}")
        return value

    def section(self, key: str) -> "Config":
        """Empty if it is left out."""
        entries = self.get(key, dict[str, Any] | None, None) or {}
        return self._sections.setdefault(key, Config(self.path, entries, f"{self.prefix}{key}."))

    def ignore(self, *keys: str) -> None:
        """These cannot change the result."""
        self._known.update(keys)

    def refusal(self, message: str) -> ShardwrightError:
        return file_error(self.path, message)

    def warn(self, message: str) -> None:
        self._warnings.append(message)

    def warnings(self) -> list[Problem]:
        """Those given, and one that names every field that was neither read nor ignored."""
        messages = [message for part in self._parts() for message in part._warnings]
        unread = [show(part.prefix + key) for part in self._parts() for key in part.entries if key not in part._known]
        if unread:
            messages.append(
                f"ignored {', '.join(unread)}: unknown, or without effect in this model. If the code that runs your "
                "model reads any such field, the manifest may compute something else."
            )
        return [Problem(message, Location(str(self.path))) for message in dict.fromkeys(messages)]

    def _parts(self) -> "Iterator[Config]":
        yield self
        for section in self._sections.values():
            yield from section._parts()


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
