"""Asks a ttsim library what it simulates. ttsim ends its process at any error, so a child process asks."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from shardwright.mock.tools import TTSIM_RELEASES, MissingTool

# A PCI device that is absent reads as all ones.
_COUNT_DEVICES = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
library.libttsim_init()
print(sum(library.libttsim_pci_config_rd32(device << 3, 0) != -1 for device in range(32)))
"""


@cache
def chips_on_pcie(library: Path) -> int:
    asked = subprocess.run([sys.executable, "-I", "-S", "-c", _COUNT_DEVICES, library], capture_output=True, text=True)
    if asked.returncode:
        cause = (asked.stderr or asked.stdout or f"exit status {asked.returncode}").splitlines()[-1]
        raise MissingTool(f"{library} does not load as a ttsim library ({cause}). Get it from {TTSIM_RELEASES}.")
    return int(asked.stdout.split()[-1])
