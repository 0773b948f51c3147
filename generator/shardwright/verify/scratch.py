"""Temporary folders, and what to say when their disk is full."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shardwright.errors import DISK_FULL, ShardwrightError

LEAST_FREE_BYTES = 256 * 1024  # more than ttnn frees as it gives up on a file

_WAY_OUT = "Free some space, or set TMPDIR to a folder on another disk."


@contextmanager
def scratch_folder(prefix: str) -> Iterator[Path]:
    try:
        parent = tempfile.gettempdir()
    except FileNotFoundError:  # Python could write in none of the folders that it tried
        raise ShardwrightError(f"no temporary folder can be written. The disk may be full. {_WAY_OUT}") from None
    try:
        with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise ShardwrightError(f"the disk of {parent} is full. {_WAY_OUT}") from None


def blame_full_disk(folder: Path, failure: str) -> None:
    """Raises if lack of space explains a child's failure, which is then not the layer's.

    ttnn does not always say so: it may crash, or read back a file that was cut short.
    """
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(os.urandom(LEAST_FREE_BYTES))  # which no file system can compress
    if any(os.strerror(number) in failure for number in DISK_FULL):
        raise ShardwrightError(f"a disk is full: {failure}. Free some space, and run again.")
