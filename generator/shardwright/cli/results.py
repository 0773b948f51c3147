"""Writes a command's result to the file that the user named."""

from pathlib import Path

import click

from shardwright.files.atomic import write_file
from shardwright.files.text import file_error

_HEAD_BYTES = 200


def save(path: Path, text: str, *, mark: str | None = None, force: bool = False) -> None:
    """A file that is there is replaced only if it is empty, equal, or begins with our `mark`, or with `force`."""
    try:
        if path.is_file() and not force and not _may_replace(path, text, mark):
            advice = "Delete it, or name another file." if mark else "Name another file, or pass --force."
            raise file_error(path, f"already exists, and would be lost. {advice}")
        write_file(path, text)
    except OSError as error:
        raise file_error(path, f"cannot be written: {error.strerror}. Check the path and its permissions.") from None
    click.echo(f"Wrote {path}", err=True)


def _may_replace(path: Path, text: str, mark: str | None) -> bool:
    new = text.encode(errors="replace")
    with path.open("rb") as file:
        old = file.read(max(len(new) + 1, _HEAD_BYTES))
    return old in (b"", new) or (mark is not None and mark.encode() in old[:_HEAD_BYTES])
