"""Changing files so that a killed run, a full disk or a second run never leaves them half written."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_DRAFT = ".shardwright-draft-"
_AT_FDCWD = -100
_SWAP = 2  # Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits for other runs in `folder`. The system drops the lock of a run that dies, and no lock file is left."""
    descriptor = None
    if sys.platform != "win32":
        with suppress(OSError):  # the folder may not exist yet, and some network file systems have no locks
            descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if descriptor is not None:
            os.close(descriptor)


def write_file(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        path.write_text(text, encoding="utf-8")
        return
    path = Path(os.path.realpath(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_of(path)
    try:
        _write_new(draft, text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Clears away what killed runs left beside `folder`. Hold the lock."""
    for draft in folder.parent.glob(f".{folder.name}{_DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)


class FolderEdit:
    """Many changes to a folder that appear at once. `edits` maps a relative path to its text, or to None to remove it.

    `prepare` does all that needs space, in a hidden twin of the folder that is made of hard links. `commit` swaps the
    two in one system call.
    """

    def __init__(self, folder: Path, edits: Mapping[str, str | None]) -> None:
        self.folder = folder
        self.edits = edits
        self.draft = _draft_of(folder)

    def prepare(self) -> None:
        if self.folder.exists():
            shutil.copytree(self.folder, self.draft, symlinks=True, copy_function=_link_or_copy)
        self._apply(self.draft)

    def commit(self) -> None:
        if not self.folder.exists():
            self.draft.rename(self.folder)
        elif _swap(self.draft, self.folder):
            # The package is new and whole now. Bring the real folder up to date and put it back, since a shell or an
            # editor may be in it. If that fails, its twin serves as well.
            with suppress(OSError):
                self._apply(self.draft)
                _swap(self.draft, self.folder)
        else:
            self._move_files_in()

    def discard(self) -> None:
        shutil.rmtree(self.draft, ignore_errors=True)

    def _apply(self, folder: Path) -> None:
        for name, text in self.edits.items():
            path = folder / name
            path.unlink(missing_ok=True)  # writing in place would change the other link too
            if text is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                _write_new(path, text)

    def _move_files_in(self) -> None:
        """Where folders cannot be swapped, each file is still replaced whole, and nothing here needs space."""
        for name, text in self.edits.items():
            path = self.folder / name
            if text is None:
                path.unlink(missing_ok=True)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                (self.draft / name).replace(path)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{_DRAFT}{os.urandom(4).hex()}")


def _write_new(path: Path, text: str) -> None:
    with path.open("xb") as file:
        file.write(text.encode(errors="replace"))  # a file name may not be Unicode
        file.flush()
        os.fsync(file.fileno())


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _swap(first: Path, second: Path) -> bool:
    """Exchanges two paths atomically, if the system and the file system can."""
    if sys.platform == "win32":
        return False
    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(_AT_FDCWD, one, _AT_FDCWD, other, _SWAP) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(one, other, _SWAP) == 0
