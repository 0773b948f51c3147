"""Converted weights on disk.

A save puts its tensors in a new folder, and then names that folder in a record, in one step. Whenever it is cut
short, the record still names the last whole save, or is not there.
"""

import fcntl
import json
import os
import re
import shutil
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from . import format1, members
from .errors import LoadingError
from .reading import Found

FORMAT = 2  # format 1 has no tag, and its hashes do not cover `keys`
RECORD = "shardwright.json"

Transfer = Callable[..., None]  # a module's plain `save` or `load`, which calls its children's

_ADVICE = "Load the torch weights with `load_torch_state_dict`, and `save` them again."
_CHUNK_BYTES = 1 << 22

# The outermost module speaks for all those in it.
_is_nested: ContextVar[bool] = ContextVar("is_nested", default=False)
# The tensors of each layer, by its `id`, that a save of format 1 holds in another form than the layer takes.
_recovered: ContextVar[Mapping[int, Mapping[str, Found]]] = ContextVar("recovered")


def save(module: Any, directory: Path, prefix: str, write: Transfer, tag: str | None) -> None:
    if not isinstance(tag, str | None):
        raise TypeError(f"a `tag` is a string, such as a revision or a checksum, and not {type(tag).__name__}.")
    if _is_nested.get():
        _transfer(write, directory, prefix)
    elif directory.exists():
        _save_into(module, directory, prefix, write, tag)
    else:  # a pipeline takes a directory that exists for a cache that is whole
        draft = directory.with_name(f".{directory.name}.{_token()}")
        draft.mkdir(parents=True)
        try:
            _save_into(module, draft, prefix, write, tag)
            try:
                draft.rename(directory)
            except OSError:  # another process made it meanwhile
                _save_into(module, directory, prefix, write, tag)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def load(module: Any, directory: Path, prefix: str, read: Transfer, tag: str | None) -> None:
    """Reads nothing into `module` until all is known to be there, and to be its own."""
    if _is_nested.get():
        _read(module, read, directory, prefix)
        return
    with _outermost(directory, fcntl.LOCK_SH):
        folder, recovered = _checked(module, directory, prefix, tag)
        token = _recovered.set(recovered)
        try:
            _read(module, read, folder, prefix)
        finally:
            _recovered.reset(token)


def _read(module: Any, read: Transfer, directory: Path, prefix: str) -> None:
    if (found := _recovered.get().get(id(module))) is None:
        _transfer(read, directory, prefix)
    else:
        module._load_found(found)


def _transfer(method: Transfer, directory: Path, prefix: str) -> None:
    """A host that gives each child a folder of its own knows of no prefix."""
    method(directory, **({"prefix": prefix} if prefix else {}))


def _save_into(module: Any, directory: Path, prefix: str, write: Transfer, tag: str | None) -> None:
    record, folder = directory / f"{prefix}{RECORD}", directory / f"{prefix}weights-{_token()}"
    with _outermost(directory, fcntl.LOCK_EX):
        try:
            folder.mkdir()
            _transfer(write, folder, prefix)
            files = {str(path.relative_to(folder)): _digest(path) for path in folder.rglob("*") if path.is_file()}
            contents = {"format": FORMAT, "tag": tag, "layout": _layout(module), "folder": folder.name, "files": files}
            (folder / RECORD).write_text(json.dumps(contents, indent=1, sort_keys=True))
            for name in (*files, RECORD):
                _flush(folder / name)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        (folder / RECORD).replace(record)
        for old in directory.iterdir():
            if old != folder and re.fullmatch(f"{re.escape(prefix)}weights-[0-9a-f]{{16}}", old.name):
                shutil.rmtree(old, ignore_errors=True)


def _checked(module: Any, directory: Path, prefix: str, tag: str | None) -> tuple[Path, dict[int, dict[str, Found]]]:
    """The folder of the weights, and those of them that had to be recovered."""
    record, owner = directory / f"{prefix}{RECORD}", type(module).__name__
    try:
        saved = json.loads(record.read_bytes())
        if saved["format"] not in (1, FORMAT):
            reason = f"they are in format {saved['format']}, and this code reads 1 and {FORMAT}"
            raise _refusal(owner, directory, reason)
        if tag is not None and saved.get("tag") != tag:
            has = "no tag" if saved.get("tag") is None else f"the tag {saved['tag']!r}"
            raise _refusal(owner, directory, f"they have {has}, and not {tag!r}")
        folder: Path = directory / saved["folder"]
        for name, digest in saved["files"].items():
            if _digest(folder / name) != digest:
                raise _refusal(owner, directory, f"{name} is cut short or damaged")
        layout, wanted = {part: str(form) for part, form in saved["layout"].items()}, _layout(module)
    except OSError as error:
        raise _refusal(owner, directory, f"{error.filename} cannot be read ({error.strerror})") from None
    except LoadingError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _refusal(owner, directory, f"{record.name} is damaged") from None
    recovered = {}
    if saved["format"] == 1:
        # A host may give each child a folder, where others give it a prefix.
        files = {name.replace("/", ".").removeprefix(prefix): folder / name for name in saved["files"]}
        for path, layer in _outermost_layers(module):
            own = {part: form for part, form in wanted.items() if part.startswith(path)}
            with suppress(format1.Unlike):
                if path + RECORD not in files and (found := _from_format_1(layer, path, layout, files, directory)):
                    recovered[id(layer)] = found
                layout = {part: form for part, form in layout.items() if not part.startswith(path)} | own
    for part in {**wanted, **layout}:
        if layout.get(part) != wanted.get(part):
            there, here = layout.get(part, "absent"), wanted.get(part, "absent")
            cause = "other `keys`" if there.partition("-")[0] == here.partition("-")[0] else "another layout"
            raise _refusal(
                owner, directory, f"they were saved under {cause} ({part} is {there} there, and {here} here)"
            )
    return folder, recovered


def _outermost_layers(module: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if hasattr(module, "LAYOUT_HASH"):
        yield path, module
        return
    for name, child in members.children(module).items():
        yield from _outermost_layers(child, f"{path}{name}.")


def _from_format_1(
    layer: Any, path: str, layout: Mapping[str, str], files: Mapping[str, Path], directory: Path
) -> dict[str, Found]:
    """Nothing, if the layer can read the files as they are. One of another package has a record of its own instead."""

    def below(entries: Mapping[str, Any], suffix: str) -> dict[str, Any]:
        names = (name for name in entries if name.startswith(path) and name.endswith(suffix))
        return {name[len(path) : -len(suffix)]: entries[name] for name in names}

    hashes, (forms, _, keys) = below(layout, "LAYOUT_HASH"), layer.LAYOUT_HASH.partition("-")
    if reordered := [entry.listed.name for entry in layer._table.entries.values() if entry.listed.is_reordered]:
        reason = f"they are in format 1, which took `{reordered[0]}` in another order than `keys` does now"
        raise _refusal(type(layer).__name__, directory, reason)
    found = {} if hashes.get("") == forms else format1.recover(layer, hashes, below(files, ".tensorbin"))
    if keys:
        warnings.warn(
            f"The weights in {directory} are in format 1, which does not record `keys`. If those of "
            f"{type(layer).__name__} have changed since, load its checkpoint instead. Otherwise `save` it again.",
            stacklevel=5,
        )
    return found


def _refusal(owner: str, directory: Path, reason: str) -> LoadingError:
    return LoadingError(f"{owner} cannot load weights from {directory}: {reason}. {_ADVICE}")


def _layout(module: Any) -> dict[str, str]:
    """Generated layers have a hash, which covers how each weight is converted. Others have only their shapes."""
    layout = {}
    for prefix, part in members.walk(module):
        if hasattr(part, "LAYOUT_HASH"):
            layout[f"{prefix}LAYOUT_HASH"] = part.LAYOUT_HASH
            continue
        for name, parameter in members.parameters(part).items():
            form = (parameter.total_shape, parameter.mesh_axes, parameter.dtype.name, parameter.layout.name)
            layout[prefix + name] = f"{form} on {tuple(parameter.device.shape)}"
    return layout


@contextmanager
def _outermost(directory: Path, lock: int) -> Iterator[None]:
    """The lock keeps another process's save from clearing away the folder that is in use."""
    descriptor = None
    with suppress(OSError):  # the directory may be absent, and some network file systems have no locks
        descriptor = os.open(directory, os.O_RDONLY)
        fcntl.flock(descriptor, lock)
    token = _is_nested.set(True)
    try:
        yield
    finally:
        _is_nested.reset(token)
        if descriptor is not None:
            os.close(descriptor)


def _digest(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
        return f"{file.tell()} bytes, CRC {checksum:08x}"


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _token() -> str:
    return os.urandom(8).hex()
