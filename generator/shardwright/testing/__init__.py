"""Real ttnn on a mock cluster or on the simulator. Importing this package loads neither ttnn nor torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardwright.testing.kernels.builds import NotSimulated
from shardwright.testing.kernels.mesh import simulated_mesh
from shardwright.testing.kernels.tools import MissingTool
from shardwright.testing.mock.errors import FreedTensor, Hazard, HazardWarning, MockError, UnknownValues, UnwrappedOp
from shardwright.testing.mock.mesh import mock_mesh
from shardwright.testing.mock.runtime_root import find_wheel, quieten_ttnn

if TYPE_CHECKING:
    from shardwright.testing.mock.measure import Measurement, allocated_bytes, measure, warm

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

_NEEDS_TTNN = dict.fromkeys(("Measurement", "allocated_bytes", "measure", "warm"), "mock.measure")


def __getattr__(name: str) -> Any:
    if name not in _NEEDS_TTNN:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    find_wheel()
    quieten_ttnn()
    return getattr(import_module(f"{__name__}.{_NEEDS_TTNN[name]}"), name)
