"""Converted weights on disk.

A save puts its tensors in a new folder, and then names that folder in a record, in one step. Whenever it is cut
short, the record still names the last whole save, or is not there.
"""

import fcntl
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from . import members
from .errors import LoadingError

FORMAT = 1
RECORD = "shardwright.json"

Transfer = Callable[..., None]  # a module's plain `save` or `load`, which calls its children's

_ADVICE = "Load the torch weights with `load_torch_state_dict`, and `save` them again."
_CHUNK_BYTES = 1 << 22

# The outermost module speaks for all those in it.
_is_nested: ContextVar[bool] = ContextVar("is_nested", default=False)


def walk(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    yield prefix, module
    for name, child in members.children(module).items():
        yield from walk(child, f"{prefix}{name}.")


def save(module: Any, directory: Path, prefix: str, write: Transfer) -> None:
    if _is_nested.get():
        _transfer(write, directory, prefix)
    elif directory.exists():
        _save_into(module, directory, prefix, write)
    else:  # a pipeline takes a directory that exists for a cache that is whole
        draft = directory.with_name(f".{directory.name}.{_token()}")
        draft.mkdir(parents=True)
        try:
            _save_into(module, draft, prefix, write)
            try:
                draft.rename(directory)
            except OSError:  # another process made it meanwhile
                _save_into(module, directory, prefix, write)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def load(module: Any, directory: Path, prefix: str, read: Transfer) -> None:
    """Reads nothing into `module` until all is known to be there, and to be its own."""
    if _is_nested.get():
        _transfer(read, directory, prefix)
        return
    with _outermost(directory, fcntl.LOCK_SH):
        _transfer(read, _checked_folder(module, directory, prefix), prefix)


def _transfer(method: Transfer, directory: Path, prefix: str) -> None:
    """A host that gives each child a folder of its own knows of no prefix."""
    method(directory, **({"prefix": prefix} if prefix else {}))


def _save_into(module: Any, directory: Path, prefix: str, write: Transfer) -> None:
    record, folder = directory / f"{prefix}{RECORD}", directory / f"{prefix}weights-{_token()}"
    with _outermost(directory, fcntl.LOCK_EX):
        try:
            folder.mkdir()
            _transfer(write, folder, prefix)
            files = {str(path.relative_to(folder)): _digest(path) for path in folder.rglob("*") if path.is_file()}
            contents = {"format": FORMAT, "layout": _layout(module), "folder": folder.name, "files": files}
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


def _checked_folder(module: Any, directory: Path, prefix: str) -> Path:
    record, owner = directory / f"{prefix}{RECORD}", type(module).__name__
    try:
        saved = json.loads(record.read_bytes())
        if saved["format"] != FORMAT:
            raise _refusal(owner, directory, f"they are in format {saved['format']}, and this code reads {FORMAT}")
        layout, wanted = dict(saved["layout"]), _layout(module)
        for part in (part for part in {**wanted, **layout} if layout.get(part) != wanted.get(part)):
            found = f"{part} is {layout.get(part, 'absent')} there, and {wanted.get(part, 'absent')} here"
            raise _refusal(owner, directory, f"they were saved under another layout ({found})")
        folder: Path = directory / saved["folder"]
        for name, digest in saved["files"].items():
            if _digest(folder / name) != digest:
                raise _refusal(owner, directory, f"{name} is cut short or damaged")
    except OSError as error:
        raise _refusal(owner, directory, f"{error.filename} cannot be read ({error.strerror})") from None
    except LoadingError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _refusal(owner, directory, f"{record.name} is damaged") from None
    return folder


def _refusal(owner: str, directory: Path, reason: str) -> LoadingError:
    return LoadingError(f"{owner} cannot load weights from {directory}: {reason}. {_ADVICE}")


def _layout(module: Any) -> dict[str, str]:
    """Generated layers have a hash, which covers how each weight is converted. Others have only their shapes."""
    layout = {}
    for prefix, part in walk(module):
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
