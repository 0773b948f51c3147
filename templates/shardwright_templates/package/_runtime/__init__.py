"""What generated layers need beside ttnn and torch."""

from .calls import checked
from .conv import prepare_conv, prepare_conv3d
from .errors import LoadingError, OutOfMemory, Unplanned
from .layer import Case, Layer
from .members import Numbered
from .mesh import Mesh, choose_mesh
from .module import IncompatibleKeys, Module, ModuleList, Parameter
from .resident import allocate, real_mask
from .semaphores import Semaphores
from .state import fold, move_numbered, pad_to, rename, unwrap
from .tensors import Spread, upload, width_sharded
from .versions import warn_of_unchecked_ttnn

__all__ = [
    "Case",
    "IncompatibleKeys",
    "Layer",
    "LoadingError",
    "Mesh",
    "Module",
    "ModuleList",
    "Numbered",
    "OutOfMemory",
    "Parameter",
    "Semaphores",
    "Spread",
    "Unplanned",
    "allocate",
    "checked",
    "choose_mesh",
    "fold",
    "move_numbered",
    "pad_to",
    "prepare_conv",
    "prepare_conv3d",
    "real_mask",
    "rename",
    "unwrap",
    "upload",
    "width_sharded",
]

warn_of_unchecked_ttnn()
