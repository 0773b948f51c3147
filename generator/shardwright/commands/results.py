"""Giving a command's results to the user: in the file that they named, and as warnings."""

from collections.abc import Iterable
from pathlib import Path

import click

from shardwright.atomic import write_file
from shardwright.errors import Problem
from shardwright.text_files import file_error

_HEAD_BYTES = 200


def warn(warnings: Iterable[Problem]) -> None:
    for warning in warnings:
        place = f"{warning.location}: " if warning.location else ""
        click.echo(f"{place}{click.style('warning:', fg='yellow', bold=True)} {warning.message}", err=True)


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
