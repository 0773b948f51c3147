"""What generated layers need beside ttnn and torch."""

from .._checkpoint import Checkpoint, Stored
from .calls import checked
from .conv import prepare_conv, prepare_conv3d
from .errors import LoadingError, OutOfMemory, Unplanned
from .layer import Case, Layer
from .members import Numbered
from .mesh import Mesh, choose_mesh
from .module import IncompatibleKeys, Module, ModuleList, Parameter
from .part import Config, Part, shard_forms
from .resident import allocate, real_mask
from .semaphores import Semaphores
from .slots import Conversion
from .state import fold, pad_to
from .tensors import Spread, upload, width_sharded
from .torch_settings import Settings
from .versions import warn_of_unchecked_ttnn

__all__ = [
    "Case",
    "Checkpoint",
    "Config",
    "Conversion",
    "IncompatibleKeys",
    "Layer",
    "LoadingError",
    "Mesh",
    "Module",
    "ModuleList",
    "Numbered",
    "OutOfMemory",
    "Parameter",
    "Part",
    "Semaphores",
    "Settings",
    "Spread",
    "Stored",
    "Unplanned",
    "allocate",
    "checked",
    "choose_mesh",
    "fold",
    "pad_to",
    "prepare_conv",
    "prepare_conv3d",
    "real_mask",
    "shard_forms",
    "upload",
    "width_sharded",
]

warn_of_unchecked_ttnn()
