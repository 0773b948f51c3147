"""What generated layers need beside ttnn and torch."""

from .._checkpoint import Checkpoint, Stored
from .calls import checked
from .conv import prepare_conv, prepare_conv3d
from .errors import LoadingError, OutOfMemory, Unplanned
from .layer import Case, Layer, Stateful
from .members import Numbered
from .mesh import Mesh, choose_mesh
from .module import IncompatibleKeys, Module, ModuleList, Parameter
from .part import Config, Part, in_runs, shard_forms
from .pipelines import Turns, swap_into
from .resident import allocate, real_mask, zero_state
from .semaphores import Semaphores
from .slots import Conversion
from .state import deal_chunks, fold, pad_to
from .tensors import Spread, upload, width_sharded
from .torch_call import TorchCall
from .torch_module import TorchModule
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
    "Stateful",
    "Stored",
    "TorchCall",
    "TorchModule",
    "Turns",
    "Unplanned",
    "allocate",
    "checked",
    "choose_mesh",
    "deal_chunks",
    "fold",
    "in_runs",
    "pad_to",
    "prepare_conv",
    "prepare_conv3d",
    "real_mask",
    "shard_forms",
    "swap_into",
    "upload",
    "width_sharded",
    "zero_state",
]

warn_of_unchecked_ttnn()
