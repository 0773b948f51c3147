"""Risky settings. Working pipelines use them, so the mock only warns."""

import warnings
from collections.abc import Sequence
from typing import Any

import ttnn

from shardwright.mock.call import Call
from shardwright.mock.errors import HazardWarning
from shardwright.target.hardware import BLACKHOLE, SYSTEMS, WORMHOLE

GALAXY = SYSTEMS["bh_galaxy"]
MATMULS = ("matmul", "linear", "minimal_matmul")


def warn_of_risks(call: Call, arguments: Sequence[Any]) -> None:
    if not call.device_operands:
        return
    arch = call.session.device.arch().name.lower()
    for argument in arguments:
        if arch == WORMHOLE.name and _is_hifi4_with_fp32(argument):
            warn(
                f"{call.op} uses HiFi4 with fp32 accumulation. Wormhole has a hardware fault there, which puts rare "
                "values off by a power of two: use HiFi3"
            )
        if arch == BLACKHOLE.name and call.event.op in MATMULS:
            _check_power(call, getattr(argument, "compute_with_storage_grid_size", argument))


def _is_hifi4_with_fp32(argument: Any) -> bool:
    return bool(getattr(argument, "math_fidelity", None) == ttnn.MathFidelity.HiFi4 and argument.fp32_dest_acc_en)


def _check_power(call: Call, grid: Any) -> None:
    assert GALAXY.matmul_grid
    columns, rows = GALAXY.matmul_grid
    is_too_large = isinstance(grid, ttnn.CoreCoord | ttnn.CoreGrid) and grid.x * grid.y > columns * rows
    if is_too_large and ttnn.GetNumAvailableDevices() >= GALAXY.chips:
        warn(
            f"{call.op} uses {grid.x}x{grid.y} cores of a Blackhole Galaxy. Tenstorrent's models keep matmuls to "
            f"{columns}x{rows} there, to limit its power"
        )


def warn(message: str) -> None:
    warnings.warn(message, HazardWarning, stacklevel=1)  # from one place, so that Python shows each message once
