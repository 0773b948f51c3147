"""Reading a user's text file, however an editor saved it. Cheap to import, so that cached runs can use it."""

import json
from pathlib import Path
from typing import Any

from shardwright.errors import Location, Problem, ShardwrightError

MAX_FILE_BYTES = 4 * 2**20


def file_error(path: Path | str, message: str) -> ShardwrightError:
    return ShardwrightError(Problem(message, Location(str(path))))


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise file_error(path, f"cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > limit:
        raise file_error(path, f"is larger than the limit of {limit >> 20} MiB. Is it the right file?")
    return data


def decode(data: bytes, file: str) -> str:
    """The text, without a byte order mark and with `\\n` for every line end."""
    encoding = json.detect_encoding(data)  # YAML allows the same encodings as JSON
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        lines = data[: error.start].decode(encoding, "replace").split("\n")
        name = encoding.removesuffix("-sig").upper()
        message = f"this is not {name} text (byte 0x{data[error.start]:02x}). Save the file as UTF-8."
        raise ShardwrightError(Problem(message, Location(file, len(lines), len(lines[-1]) + 1))) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def parse_json(data: bytes, path: Path) -> dict[str, Any]:
    """A JSON object, in which no key has two values."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            if entries.setdefault(key, value) is not value and entries[key] != value:
                raise file_error(path, f"the key {key[:60]!a} is repeated with another value. Keep one of them.")
        return entries

    try:
        value = json.loads(decode(data, str(path)), object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        message = f"this is not valid JSON: {error.msg}. JSON has no comments, single quotes or closing commas."
        raise ShardwrightError(Problem(message, Location(str(path), error.lineno, error.colno))) from None
    except (RecursionError, ValueError):
        raise file_error(path, "its nesting is too deep, or a number too long. Is it the right file?") from None
    if not isinstance(value, dict):
        raise file_error(path, "this is not a JSON object ({...}). Is it the right file?")
    return value
