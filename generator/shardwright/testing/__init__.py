"""Real ttnn on a mock cluster or on the simulator. Importing this package loads neither ttnn nor torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardwright.mock.errors import FreedTensor, Hazard, HazardWarning, MockError, UnknownValues, UnwrappedOp
from shardwright.mock.mesh import mock_mesh
from shardwright.mock.runtime_root import find_wheel, quieten_ttnn
from shardwright.mock.tools import MissingTool
from shardwright.simulator.builds import NotSimulated
from shardwright.simulator.mesh import simulated_mesh

if TYPE_CHECKING:
    from shardwright.mock.measure import Measurement, allocated_bytes, measure, warm

__all__ = [
    "FreedTensor",
    "Hazard",
    "HazardWarning",
    "Measurement",
    "MissingTool",
    "MockError",
    "NotSimulated",
    "UnknownValues",
    "UnwrappedOp",
    "allocated_bytes",
    "measure",
    "mock_mesh",
    "simulated_mesh",
    "warm",
]

_NEEDS_TTNN = ("Measurement", "allocated_bytes", "measure", "warm")


def __getattr__(name: str) -> Any:
    if name not in _NEEDS_TTNN:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    find_wheel()
    quieten_ttnn()
    return getattr(import_module("shardwright.mock.measure"), name)
