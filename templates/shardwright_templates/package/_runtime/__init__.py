"""What generated layers need beside ttnn and torch. `import x as x` tells linters that a name is exported."""

from .._checkpoint import Checkpoint as Checkpoint
from .._checkpoint import Stored as Stored
from .._torch_settings import Settings as Settings
from .calls import checked as checked
from .conv import CONV2D_DEFAULTS as CONV2D_DEFAULTS
from .conv import ROWS_ON_HOST as ROWS_ON_HOST
from .conv import prepare_conv as prepare_conv
from .conv import prepare_conv3d as prepare_conv3d
from .errors import LoadingError as LoadingError
from .errors import OutOfMemory as OutOfMemory
from .errors import Unplanned as Unplanned
from .layer import Case as Case
from .layer import Layer as Layer
from .layer import Stateful as Stateful
from .members import Numbered as Numbered
from .mesh import Mesh as Mesh
from .mesh import choose_mesh as choose_mesh
from .module import IncompatibleKeys as IncompatibleKeys
from .module import Module as Module
from .module import ModuleList as ModuleList
from .module import Parameter as Parameter
from .part import Config as Config
from .part import Part as Part
from .part import converted as converted
from .part import in_runs as in_runs
from .part import shard_forms as shard_forms
from .part_cases import PartCases as PartCases
from .pipelines import Turns as Turns
from .pipelines import swap_into as swap_into
from .resident import allocate as allocate
from .resident import real_mask as real_mask
from .resident import reciprocals as reciprocals
from .resident import repeated as repeated
from .resident import zero_state as zero_state
from .semaphores import Semaphores as Semaphores
from .slots import Conversion as Conversion
from .state import deal_chunks as deal_chunks
from .state import fold as fold
from .state import pad_to as pad_to
from .state_edits import move_numbered as move_numbered
from .state_edits import rename as rename
from .state_edits import unwrap as unwrap
from .tensors import Spread as Spread
from .tensors import upload as upload
from .tensors import width_sharded as width_sharded
from .torch_call import TorchCall as TorchCall
from .torch_module import TorchModule as TorchModule
from .versions import warn_of_unchecked_ttnn

warn_of_unchecked_ttnn()
