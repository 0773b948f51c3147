"""A cache of slow, pure results in the user's cache folder.

It never decides whether output is up to date: what it returns is compared with the files like any other result. An
entry that is missing, damaged or cannot be written only costs time.
"""

import functools
import hashlib
import json
import os
import sys
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import platformdirs

import shardwright
import shardwright_templates

MAX_ENTRIES = 512
_LIBRARIES = ("black", "jinja2", "pydantic", "pyyaml")


def cache_folder() -> Path:
    return Path(os.environ.get("SHARDWRIGHT_CACHE_DIR") or platformdirs.user_cache_dir("shardwright"))


def remember(inputs: Sequence[str], compute: Callable[[], str]) -> str:
    """`compute()`, which must depend only on `inputs`, our own source and the libraries that it uses."""
    if os.environ.get("SHARDWRIGHT_NO_CACHE"):
        return compute()
    key = hashlib.sha256(json.dumps([_generator_digest(), *inputs]).encode()).hexdigest()
    entry = cache_folder() / f"{key}.z"
    with suppress(OSError, zlib.error, UnicodeDecodeError):
        stored_key, _, text = zlib.decompress(entry.read_bytes()).decode().partition("\n")
        if stored_key == key:
            with suppress(OSError):
                os.utime(entry)
            return text
    text = compute()
    with suppress(OSError):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # zlib's checksum exposes a write that was cut short, so it need not be atomic.
        entry.write_bytes(zlib.compress(f"{key}\n{text}".encode()))
        _drop_oldest(entry.parent)
    return text


def _drop_oldest(folder: Path) -> None:
    entries = list(folder.glob("[0-9a-f]" * 64 + ".z"))
    if len(entries) > MAX_ENTRIES:
        for entry in sorted(entries, key=os.path.getmtime)[: len(entries) - MAX_ENTRIES // 2]:
            entry.unlink()


@functools.cache
def _generator_digest() -> str:
    digest = hashlib.sha256(repr((sys.version_info[:2], list(map(_version, _LIBRARIES)))).encode())
    for root in (*shardwright.__path__, *shardwright_templates.__path__):
        for folder, subfolders, files in os.walk(root):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            for path in (Path(folder, name) for name in sorted(files)):
                with suppress(OSError):  # an editor's lock file is a link to nowhere
                    digest.update(f"\0{path.name}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def _version(library: str) -> str | None:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return None
