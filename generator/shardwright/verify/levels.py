"""The levels of checking, from the mock to a card."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from shardwright.errors import ShardwrightError
from shardwright.mock.tools import find_sfpi, find_simulator

LevelName = Literal["mock", "compile", "simulator", "device"]


@dataclass(frozen=True)
class Level:
    name: LevelName
    simulator: Path | None = None  # the folder of ttsim's libraries

    @property
    def runs_kernels(self) -> bool:
        """Otherwise the mock's wrappers compute the values, and watch for hazards."""
        return self.name in ("simulator", "device")


MOCK, COMPILE, DEVICE = Level("mock"), Level("compile"), Level("device")


def choose_level(*, compile_kernels: bool, simulator: bool | str | os.PathLike[str], device: bool) -> Level:
    """Raises MissingTool at once, and not after the planning."""
    flags = {"--compile": compile_kernels, "--simulator": simulator, "--device": device}
    if len(given := [flag for flag, is_given in flags.items() if is_given]) > 1:
        raise ShardwrightError(f"{' and '.join(given)} are levels of checking, and a run has one. Leave one out.")
    if compile_kernels or simulator:
        find_sfpi()
    if simulator:
        return Level("simulator", find_simulator(None if isinstance(simulator, bool) else simulator))
    return COMPILE if compile_kernels else DEVICE if device else MOCK
