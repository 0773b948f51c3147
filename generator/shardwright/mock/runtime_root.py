"""Points ttnn at a cluster that is not there, through a runtime root of our own. ttnn reads all this only once."""

import importlib.metadata
import importlib.util
import os
import shutil
import struct
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.util import Finalize
from pathlib import Path

import yaml

from shardwright.mock.descriptor import describe_cluster, harvested_grid
from shardwright.mock.errors import MockError
from shardwright.mock.kernel_cache import WHEEL_PARTS, compiling_root

CHECKED_RELEASE = "0.81.1"
ROOT_PREFIX = "shardwright-mock-"

# ttnn compiles kernels even for a mock, and the wheel has no compiler. Kernels never run, so any ELF serves.
NO_OP_COMPILER = """#!/bin/sh
out= dep= prev= link=1
for arg; do
  case $prev in -o) out=$arg ;; -MF) dep=$arg ;; esac
  case $arg in --version) echo no-op; exit 0 ;; -c | c++-header) link= ;; esac
  prev=$arg
done
if [ "$link" ]; then cp "${0%/*}/inert.elf" "$out"; else : >"$out"; fi
[ -z "$dep" ] || echo "$out: $0" >"$dep"
"""

# What a parent process may have set for another cluster.
CLUSTER_VARIABLES = (
    "TT_METAL_MOCK_CLUSTER_DESC_PATH",
    "TT_METAL_SIMULATOR",
    "TT_METAL_SLOW_DISPATCH_MODE",
    "TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE",
)

_pointed_at: str | None = None


def quieten_ttnn() -> None:
    """Leaves ttnn's warnings and errors. It reads these as it is imported, so set them first for more or less."""
    os.environ.setdefault("TT_LOGGER_LEVEL", "warn")
    os.environ.setdefault("LOGURU_LEVEL", "WARNING")


def point_ttnn_at_mock(system: str, grid: tuple[int, int], sfpi: Path | None = None) -> None:
    def lay_out(folder: Path) -> dict[str, str]:
        (folder / "cluster.yaml").write_text(yaml.safe_dump(describe_cluster(system, grid)))
        return {"TT_METAL_MOCK_CLUSTER_DESC_PATH": str(folder / "cluster.yaml"), **override}

    override = {} if harvested_grid(system, grid) == grid else grid_override(grid)
    compiling = " and compiles its kernels" if sfpi else ""
    point_ttnn(f"mocks a {system} with a grid of {grid[0]}x{grid[1]}{compiling}", sfpi, lay_out)


def grid_override(grid: tuple[int, int]) -> dict[str, str]:
    return {"TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE": f"{grid[0] - 1},{grid[1] - 1}"}


def point_ttnn(cluster: str, sfpi: Path | None, lay_out: Callable[[Path], Mapping[str, str]]) -> None:
    """The first call decides for the whole process.

    Args:
        cluster: what the process does from now on, such as "mocks a t3k".
        sfpi: the kernel compiler, or None for one that does nothing.
        lay_out: writes the cluster's files into a private folder, and gives the variables that name them.
    """
    global _pointed_at
    if _pointed_at == cluster:
        return
    if _pointed_at is not None:
        raise MockError(
            f"this process already {_pointed_at}, and ttnn reads its cluster only once. "
            f"Start another process that {cluster}."
        )
    wheel = find_wheel()
    _remove_abandoned_roots()
    folder = _claim_root()
    root = compiling_root(wheel, sfpi) if sfpi else _inert_root(wheel, folder)
    variables = lay_out(folder)
    _warn_of_other_release()
    quieten_ttnn()
    for name in CLUSTER_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(
        variables,
        TT_METAL_RUNTIME_ROOT=str(root),
        TT_METAL_CACHE=str(root / "cache"),
        TT_METAL_LOGS_PATH=str(folder),  # else ttnn writes into ./generated
        TT_METAL_INSPECTOR="0",
        TT_METAL_INSPECTOR_RPC="0",
        TT_METAL_DISABLE_BACKTRACE="1",
        TT_METAL_SHM_TRACKING_DISABLED="1",  # else ttnn leaves a file in /dev/shm for each chip
        OMPI_MCA_btl_sm_backing_directory=str(folder),  # and MPI leaves one there if the process is killed
    )
    _pointed_at = cluster


@contextmanager
def temporary_files_in_root() -> Iterator[None]:
    """ttnn starts MPI as it first opens the cluster, and MPI leaves a folder behind in TMPDIR."""
    before = os.environ.get("TMPDIR")
    os.environ["TMPDIR"] = os.environ["TT_METAL_LOGS_PATH"]
    try:
        yield
    finally:
        del os.environ["TMPDIR"]
        if before is not None:
            os.environ["TMPDIR"] = before


def find_wheel() -> Path:
    spec = importlib.util.find_spec("ttnn")
    if spec is None or spec.origin is None or importlib.util.find_spec("torch") is None:
        raise MockError(
            "the mock cluster needs ttnn and torch: pip install 'shardwright[verify]', "
            "on Linux with Python 3.10 or 3.12"
        )
    return Path(spec.origin).parent


def _warn_of_other_release() -> None:
    try:
        release = importlib.metadata.version("ttnn")
    except importlib.metadata.PackageNotFoundError:
        release = "built from source"
    if release != CHECKED_RELEASE:
        message = f"the mock was checked with ttnn {CHECKED_RELEASE}, and this is ttnn {release}: results may differ"
        warnings.warn(message, stacklevel=6)


def _inert_root(wheel: Path, root: Path) -> Path:
    tools = root / "runtime/sfpi/compiler/bin"
    tools.mkdir(parents=True)
    for part in WHEEL_PARTS:
        (root / part).symlink_to(wheel / part)
    (tools / "inert.elf").write_bytes(_inert_elf())
    (tools / "riscv-tt-elf-g++").write_text(NO_OP_COMPILER)
    (tools / "riscv-tt-elf-g++").chmod(0o755)
    return root


def _claim_root() -> Path:
    """A folder that is locked for as long as this process lives, and removed as it ends."""
    import fcntl  # not on Windows, where this package is imported only to say that ttnn is missing

    root = Path(tempfile.mkdtemp(prefix=ROOT_PREFIX))
    # Unlike atexit, this also runs in a child of multiprocessing, and only in the process that asked for it.
    Finalize(None, shutil.rmtree, (root, True), exitpriority=0)
    fcntl.flock(os.open(root / "new.lock", os.O_CREAT), fcntl.LOCK_EX)
    (root / "new.lock").rename(root / "lock")  # so that nobody finds it before it is held
    return root


def _remove_abandoned_roots() -> None:
    """A process that crashed or was killed could not remove its own."""
    import fcntl

    for lock in Path(tempfile.gettempdir()).glob(f"{ROOT_PREFIX}*/lock"):
        with suppress(OSError), lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(lock.parent)


def _inert_elf() -> bytes:
    """The least RV32 executable that ttnn loads: one segment and one relocation section."""
    base, start = 0x10000, 0x60
    names = b"\0.text\0.rela.text\0.symtab\0.strtab\0.shstrtab\0"
    text = struct.pack("<4I", 0x13, 0x13, 0x13, 0x8067)  # nop, nop, nop, ret
    symbols = bytes(16) + struct.pack("<IIIBBH", 1, base, len(text), 0x12, 0, 1)
    sections = [  # name, content, type, flags, address, link, info, entry size
        (b".text", text, 1, 6, base, 0, 0, 0),
        (b".rela.text", struct.pack("<IIi", base, 1 << 8, 0), 4, 0x40, 0, 3, 1, 12),
        (b".symtab", symbols, 2, 0, 0, 4, 1, 16),
        (b".strtab", b"\0_start\0", 3, 0, 0, 0, 0, 0),
        (b".shstrtab", names, 3, 0, 0, 0, 0, 0),
    ]
    body, table = b"", bytes(40)
    for name, content, kind, flags, address, link, info, entry in sections:
        where = (names.index(name + b"\0"), kind, flags, address, start + len(body), len(content))
        table += struct.pack("<10I", *where, link, info, 4, entry)
        body += content + bytes(-len(content) % 4)
    fields = (2, 243, 1, base, 52, start + len(body), 0, 52, 32, 1, 40, 6, 5)
    header = b"\x7fELF\1\1\1" + bytes(9) + struct.pack("<HHIIIIIHHHHHH", *fields)
    segment = struct.pack("<8I", 1, start, base, base, len(text), len(text), 5, 4)
    return (header + segment).ljust(start, b"\0") + body + table
