"""From the command line's PATH arguments to manifest files. Cheap to import, so that cached runs can use it."""

import difflib
import os
from collections.abc import Iterable
from pathlib import Path

from shardwright.errors import Location, Problem, ShardwrightError

SUFFIXES = (".yaml", ".yml")


def find_manifests(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Each file once, in the order given. A folder stands for the YAML files at any depth in it, hidden ones aside."""
    found: dict[str, Path] = {}
    problems = []
    for path in map(Path, paths):
        try:
            files = _files_at(path)
        except FileNotFoundError:
            problems.append(Problem(f"there is no such file or folder. {_advice(path)}", Location(str(path))))
            continue
        except OSError as error:
            message = f"cannot be read: {error.strerror}. Check the path and its permissions."
            problems.append(Problem(message, Location(str(error.filename or path))))
            continue
        if not files:
            message = "this folder has no manifest (*.yaml). Write one, or make one with `shardwright import`."
            problems.append(Problem(message, Location(str(path))))
        for file in files:
            found.setdefault(os.path.realpath(file), file)
    if problems:
        raise ShardwrightError(problems)
    return list(found.values())


def _files_at(path: Path) -> list[Path]:
    path.stat()
    if not path.is_dir():
        return [path]
    files = []
    for entry in sorted(entry for entry in path.iterdir() if not entry.name.startswith(".")):
        if entry.is_dir():
            files += [] if entry.is_symlink() else _files_at(entry)
        elif entry.suffix.lower() in SUFFIXES:
            files.append(entry)
    return files


def _advice(path: Path) -> str:
    try:
        near = difflib.get_close_matches(path.name, sorted(os.listdir(path.parent)), n=1, cutoff=0.7)
    except OSError:
        near = []
    if near and near[0] != path.name:
        return f"Did you mean {path.parent / near[0]}?"
    return "Name a manifest, or a folder of them."
