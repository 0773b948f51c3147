"""Finds the compiler and the simulator, which users get from Tenstorrent."""

import os
import platform
from pathlib import Path

from shardwright.errors import ShardwrightError

SFPI_RELEASES = "https://github.com/tenstorrent/sfpi/releases"
TTSIM_RELEASES = "https://github.com/tenstorrent/ttsim/releases"
USUAL_SFPI = Path("/opt/tenstorrent/sfpi")
COMPILER = "compiler/bin/riscv-tt-elf-g++"


class MissingTool(ShardwrightError):
    """The compiler or the simulator is not installed. The message says where to get it."""


def find_sfpi() -> Path:
    named = os.environ.get("SHARDWRIGHT_SFPI")
    folder = Path(named or USUAL_SFPI)
    if not os.access(folder / COMPILER, os.X_OK):
        where = f"SHARDWRIGHT_SFPI is {folder}, which has no {COMPILER}" if named else f"It is not in {folder}"
        raise MissingTool(
            f"real kernels need SFPI, Tenstorrent's kernel compiler. {where}. Install the version that ttnn's "
            f"`tt_metal/sfpi-version` names from {SFPI_RELEASES}, and set SHARDWRIGHT_SFPI to its folder."
        )
    return folder.resolve()


def find_simulator(folder: str | os.PathLike[str] | None = None) -> Path:
    """The folder of ttsim's libraries."""
    named = folder or os.environ.get("SHARDWRIGHT_SIMULATOR")
    if not named or not os.path.isdir(named):
        where = f"{os.fspath(named)} is not a folder" if named else "SHARDWRIGHT_SIMULATOR is not set"
        raise MissingTool(
            f"simulating needs ttsim, Tenstorrent's simulator, and {where}. Download its libraries, such as "
            f"{_library_name('wh')}, from {TTSIM_RELEASES}. Name their folder in SHARDWRIGHT_SIMULATOR, or after "
            "--simulator."
        )
    return Path(named).resolve()


def find_library(folder: Path, build: str) -> Path:
    """ttsim has a library for each build, such as `wh_x2`."""
    if not (library := folder / _library_name(build)).is_file():
        raise MissingTool(f"this mesh needs {library.name}, which is not in {folder}. Get it from {TTSIM_RELEASES}.")
    return library


def _library_name(build: str) -> str:
    return f"libttsim_{build}{'_aarch64' if platform.machine() == 'aarch64' else ''}.so"
