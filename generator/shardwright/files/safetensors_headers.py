"""The names and shapes in a safetensors checkpoint, without torch and without reading any weights."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwright.files.text import file_error, parse_json, read_bytes

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_LENGTH_BYTES = 8
_INDEX = "*.safetensors.index*.json"


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    shape: tuple[int, ...]
    dtype: str


def read_headers(path: Path) -> dict[str, StoredTensor]:
    """`path` is a safetensors file, the JSON index of a sharded checkpoint, or a folder with one checkpoint."""
    if os.path.isdir(path):
        path = _checkpoint_in(path)
    files = _shards(path) if path.suffix == ".json" else [path]
    return {name: tensor for file in files for name, tensor in _read_header(file).items()}


def _checkpoint_in(folder: Path) -> Path:
    found = sorted(folder.glob(_INDEX)) or sorted(folder.glob("*.safetensors"))
    if len(found) != 1:
        held = f"several checkpoints: {', '.join(path.name for path in found[:8])}" if found else "no safetensors file"
        raise file_error(folder, f"this folder has {held}. Name the file to use.")
    return found[0]


def _shards(index: Path) -> list[Path]:
    files = parse_json(read_bytes(index, MAX_HEADER_BYTES), index).get("weight_map")
    if not isinstance(files, dict) or not all(isinstance(name, str) and "\0" not in name for name in files.values()):
        raise file_error(index, "this is no index of shards: it has no `weight_map`. Name a .safetensors file.")
    return [index.parent / name for name in sorted(set(files.values()))]


def _read_header(path: Path) -> dict[str, StoredTensor]:
    try:
        with path.open("rb") as file:
            start = file.read(_LENGTH_BYTES + 1)
            length = int.from_bytes(start[:_LENGTH_BYTES], "little")
            if start[_LENGTH_BYTES:] != b"{" or not 2 <= length <= MAX_HEADER_BYTES:
                raise file_error(path, f"this is not a safetensors file. {_advice(start)}")
            header = b"{" + file.read(length - 1)
            data_bytes = os.fstat(file.fileno()).st_size - _LENGTH_BYTES - length
    except OSError as error:
        raise file_error(path, f"cannot be read: {error.strerror}. Check the path and its permissions.") from None
    if len(header) < length:
        raise file_error(path, "the file ends within its header. Download it again.")
    entries = {name: entry for name, entry in parse_json(header, path).items() if name != "__metadata__"}
    tensors = {
        name: StoredTensor(path, _shape(entry, path), str(entry.get("dtype"))) for name, entry in entries.items()
    }
    if (needed := max((_end(entry, path) for entry in entries.values()), default=0)) > data_bytes:
        sizes = f"its tensors take {needed:,} bytes, and it has {data_bytes:,}"
        raise file_error(path, f"the file is cut short: {sizes}. Download it again.")
    return tensors


def _end(entry: dict[str, Any], path: Path) -> int:
    match entry.get("data_offsets"):
        case [int(), int(end)]:
            return end
    raise file_error(path, "its header is damaged: a tensor has no offsets. Download it again.")


def _shape(entry: Any, path: Path) -> tuple[int, ...]:
    shape = entry.get("shape") if isinstance(entry, dict) else None
    if not isinstance(shape, list) or not all(type(size) is int for size in shape):
        raise file_error(path, "its header is damaged: a tensor has no shape. Download it again.")
    return tuple(shape)


def _advice(start: bytes) -> str:
    if start.startswith(b"version "):
        return "It is a Git LFS pointer: run `git lfs pull`."
    if start.startswith((b"PK", b"\x80")):
        return "It looks like torch's own format: convert it with `safetensors.torch.save_file`."
    return "Check that it is the right file, and whole."
