"""Points ttnn at a mock cluster, through a private runtime root whose kernel compiler does nothing."""

import atexit
import importlib.util
import os
import shutil
import struct
import tempfile
from pathlib import Path

import yaml

from shardwright.testing.mock.descriptor import describe_cluster, harvested_grid
from shardwright.testing.mock.errors import MockError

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

_mocked: tuple[str, tuple[int, int]] | None = None


def quieten_ttnn() -> None:
    """ttnn reads these as it is imported. Whoever wants its logs can set them first."""
    os.environ.setdefault("TT_LOGGER_LEVEL", "off")
    os.environ.setdefault("LOGURU_LEVEL", "ERROR")


def point_ttnn_at_mock(system: str, grid: tuple[int, int]) -> None:
    """ttnn reads its cluster once, so the first call decides for the whole process."""
    global _mocked
    if _mocked == (system, grid):
        return
    if _mocked is not None:
        first, (columns, rows) = _mocked
        raise MockError(
            f"this process already mocks a {first} with a grid of {columns}x{rows}, and ttnn reads its cluster only "
            f"once. Mock the {system} with a grid of {grid[0]}x{grid[1]} in another process."
        )
    cluster = describe_cluster(system, grid)
    root = _lay_out_root(_find_wheel())
    (root / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    quieten_ttnn()
    os.environ.update(
        TT_METAL_RUNTIME_ROOT=str(root),
        TT_METAL_MOCK_CLUSTER_DESC_PATH=str(root / "cluster.yaml"),
        TT_METAL_CACHE=str(root / "cache"),
        TT_METAL_LOGS_PATH=str(root),  # else ttnn writes into ./generated
        TT_METAL_INSPECTOR="0",
        TT_METAL_INSPECTOR_RPC="0",
        TT_METAL_DISABLE_BACKTRACE="1",
    )
    os.environ.pop("TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE", None)  # a parent process may have mocked another grid
    if harvested_grid(system, grid) != grid:
        os.environ["TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE"] = f"{grid[0] - 1},{grid[1] - 1}"
    _mocked = (system, grid)


def _find_wheel() -> Path:
    spec = importlib.util.find_spec("ttnn")
    if spec is None or spec.origin is None:
        raise MockError(
            "the mock cluster needs ttnn and torch: pip install 'shardwright[verify]', on Linux with Python 3.10 or 3.12"
        )
    return Path(spec.origin).parent


def _lay_out_root(wheel: Path) -> Path:
    root = Path(tempfile.mkdtemp(prefix="shardwright-mock-"))
    atexit.register(_remove_root, root, os.getpid())
    tools = root / "runtime/sfpi/compiler/bin"
    tools.mkdir(parents=True)
    for part in ("tt_metal", "ttnn", "runtime/hw"):
        (root / part).symlink_to(wheel / part)
    (tools / "inert.elf").write_bytes(_inert_elf())
    (tools / "riscv-tt-elf-g++").write_text(NO_OP_COMPILER)
    (tools / "riscv-tt-elf-g++").chmod(0o755)
    return root


def _remove_root(root: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child shares its parent's root
        shutil.rmtree(root, ignore_errors=True)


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
