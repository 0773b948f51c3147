"""What lowers each function of a `forward`. `manifest/functions.py` has their parameters."""

from typing import get_args

from shardwright.manifest.layer import Activation
from shardwright.ops.functions import arithmetic, cutting, frames, language, mean, regrouping, resampling, volumes
from shardwright.ops.functions.function import Function
from shardwright.ops.functions.rearranging import Rearrange

FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(get_args(Activation), arithmetic.Activate()),
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), arithmetic.Arithmetic()),
    "chunk": cutting.Chunk(),
    "concat": cutting.Concat(),
    "depth_to_space": resampling.DepthToSpace(),
    "depth_to_volume": volumes.DepthToVolume(),
    "mean": mean.Mean(),
    "pad": cutting.Pad(),
    "rearrange": Rearrange(),
    "rename": regrouping.Rename(),
    "slice": cutting.Slice(),
    "space_to_depth": resampling.SpaceToDepth(),
    "to_image": regrouping.ToImage(),
    "to_tokens": regrouping.ToTokens(),
    "upsample": resampling.Upsample(),
    # No `forward` can name these.
    "addcmul": arithmetic.Arithmetic(),
    "from_frames": regrouping.FromFrames(),
    **language.FUNCTIONS,
    "residual": arithmetic.Residual(),
    "slice_frames": frames.SliceFrames(),
    "to_frames": regrouping.ToFrames(),
}
