"""What lowers each function of a `forward`. `manifest/functions.py` has their parameters."""

from typing import get_args

from shardwright.manifest.functions import MATHEMATICS, MORE_ACTIVATIONS
from shardwright.manifest.layer import Activation
from shardwright.ops.functions import (
    arithmetic,
    cutting,
    frames,
    held,
    indexing,
    language,
    masking,
    matmul,
    maxima,
    mean,
    regrouping,
    resampling,
    reshaping,
    unary,
    volumes,
)
from shardwright.ops.functions.function import Function
from shardwright.ops.functions.rearranging import Rearrange

FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(get_args(Activation), arithmetic.Activate()),
    **dict.fromkeys(("add", "subtract", "multiply", "divide"), arithmetic.Arithmetic()),
    **dict.fromkeys((*MATHEMATICS, *MORE_ACTIVATIONS, "clamp", "pow"), unary.Unary()),
    **dict.fromkeys(("argmax", "find"), indexing.Position()),
    "amax": maxima.Largest(),
    "cast": unary.Cast(),
    "chunk": cutting.Chunk(),
    "concat": cutting.Concat(),
    "depth_to_space": resampling.DepthToSpace(),
    "depth_to_volume": volumes.DepthToVolume(),
    "expand": reshaping.Expand(),
    "masked_fill": masking.MaskedFill(),
    "matmul": matmul.Matmul(),
    "mean": mean.Mean(),
    "merge_features": reshaping.MergeFeatures(),
    "number_tokens": indexing.NumberTokens(),
    "pad": cutting.Pad(),
    "rearrange": Rearrange(),
    "rename": regrouping.Rename(),
    "select": reshaping.Select(),
    "slice": cutting.Slice(),
    "softmax": maxima.Softmax(),
    "space_to_depth": resampling.SpaceToDepth(),
    "split_features": reshaping.SplitFeatures(),
    "sum": mean.Mean(),
    "take": indexing.Take(),
    "to_image": regrouping.ToImage(),
    "to_tokens": regrouping.ToTokens(),
    "transpose": reshaping.Transpose(),
    "unpatchify": resampling.DepthToSpace(),
    "upsample": resampling.Upsample(),
    # No `forward` can name these.
    **dict.fromkeys(("constant", "parameter"), held.Held()),
    "addcmul": arithmetic.Arithmetic(),
    "from_frames": regrouping.FromFrames(),
    **language.FUNCTIONS,
    "residual": arithmetic.Residual(),
    "slice_frames": frames.SliceFrames(),
    "to_frames": regrouping.ToFrames(),
}
