"""Keeps compiled kernels between runs."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from shardwright.errors import ShardwrightError
from shardwright.files.cache import cache_folder
from shardwright.mock.tools import COMPILER

WHEEL_PARTS = ("tt_metal", "ttnn", "runtime/hw")


def kernel_cache() -> Path:
    return Path(os.environ.get("SHARDWRIGHT_KERNEL_CACHE") or cache_folder() / "kernels").absolute()


def compiling_root(wheel: Path, sfpi: Path) -> Path:
    """A runtime root with the real compiler, and ttnn's kernel cache under `cache`.

    Its path must not change between runs: ttnn notes the path of every header that a kernel includes, and compiles
    again if one is gone. Another ttnn or SFPI gets another root.
    """
    tools = (wheel.resolve(), sfpi, (sfpi / COMPILER).stat().st_mtime_ns)
    root = kernel_cache() / hashlib.sha256(repr(tools).encode()).hexdigest()[:16]
    try:
        (root / "runtime").mkdir(parents=True, exist_ok=True)
        for part, target in {**{part: wheel.resolve() / part for part in WHEEL_PARTS}, "runtime/sfpi": sfpi}.items():
            with suppress(FileExistsError):
                (root / part).symlink_to(target)
    except OSError as error:
        raise ShardwrightError(
            f"compiled kernels cannot be kept in {kernel_cache()}: {error.strerror}. "
            "Set SHARDWRIGHT_KERNEL_CACHE to another folder."
        ) from None
    return root
