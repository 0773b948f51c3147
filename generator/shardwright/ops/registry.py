"""What lowers each primitive. `graph/library/` has the kinds that are made of these."""

from typing import Any

from shardwright.ops import language
from shardwright.ops.attention import Attention
from shardwright.ops.conv2d import Conv2d
from shardwright.ops.conv3d import Conv3d, UpsampleTime
from shardwright.ops.embedding import Embedding
from shardwright.ops.group_norm import GroupNorm
from shardwright.ops.kind import Kind
from shardwright.ops.layer_norm import LayerNorm
from shardwright.ops.linear import Linear
from shardwright.ops.movement import Halo, Reshard
from shardwright.ops.per_channel import BatchNorm, Snake
from shardwright.ops.pointwise import Activation, Upsample
from shardwright.ops.pooling import Pool
from shardwright.ops.position_tables import PositionTable, RelativeBias
from shardwright.ops.rms_norm import RmsNorm
from shardwright.ops.sinusoids import RotaryTables, Timesteps
from shardwright.ops.vae_attention import MidAttention

PRIMITIVES: dict[str, Kind[Any]] = {
    "activation": Activation(),
    "attention": Attention(),
    "batch_norm": BatchNorm(),
    **dict.fromkeys(("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d"), Conv2d()),
    **dict.fromkeys(("adaptive_avg_pool2d", "avg_pool2d"), Pool("add")),
    **dict.fromkeys(("adaptive_max_pool2d", "max_pool2d"), Pool("maximum")),
    "conv3d": Conv3d(),
    "embedding": Embedding(),
    "group_norm": GroupNorm(),
    "halo": Halo(),
    "layer_norm": LayerNorm(),
    "linear": Linear(),
    "position_table": PositionTable(),
    "relative_bias": RelativeBias(),
    "reshard": Reshard(),
    "rms_norm": RmsNorm(),
    "snake": Snake(),
    "rotary_tables": RotaryTables(),
    "timesteps": Timesteps(),
    "upsample": Upsample(),
    "upsample_time": UpsampleTime(),
    "vae_attention": MidAttention(),  # a part of the decoder, which no manifest names
    **language.PRIMITIVES,
}
