"""Bytes of L1 per core that ttnn's norm kernels take for their circular buffers, as found on the mock."""

from dataclasses import dataclass

from shardwright.ops.row_norm.norm import RowNorm, tile_columns
from shardwright.steps.context import FEATURES
from shardwright.target.hardware import TILE, TILE_BYTES, VALUE_BYTES, round_up
from shardwright.target.placement import L1Shards, TensorSpec

# Where whole rows do not fit what is free, ttnn's local norm streams them, and then needs at most this.
STREAMING_BYTES = 240 * 1024
# The fused op does not look at what is free. Past these sizes it streams its input, and then its results too.
FUSED_INPUT_LIMIT, FUSED_RESULT_LIMIT = 1_376_256, 1_275_000
FUSED_BLOCK = 4  # tiles
_SMALL = TILE_BYTES["bfloat16"]


@dataclass(frozen=True)
class Footprints:
    norm: RowNorm
    x: TensorSpec
    fp32_accumulation: bool

    def local(self) -> int:
        """With whole rows."""
        columns = round_up(tile_columns(self.x), 8)
        return columns * (self._tile + 2 * self._sum + self._weights) + STREAMING_BYTES // 2

    def before_gather(self) -> int:
        return 2 * tile_columns(self.x) * (self._tile + self._sum) + (1 + self.norm.statistics) * self._sum

    def after_gather(self) -> int:
        sums = self.norm.is_centred + len(self.norm.operands)
        statistics = self.norm.statistics * (self.x.chips(FEATURES) + 3) * self._sum
        return tile_columns(self.x) * (2 * self._tile + sums * self._sum + self._weights) + statistics + _SMALL

    def fused(self) -> int:
        columns = tile_columns(self.x)
        blocks = round_up(columns, FUSED_BLOCK)
        statistics = (1 + self.norm.statistics) * (self.x.chips(FEATURES) + 1) * self._sum
        reciprocals = self.norm.is_centred * columns * TILE * VALUE_BYTES["float32"]
        fixed = columns * self._weights + statistics + reciprocals + 24 * _SMALL
        held = blocks * (self.norm.statistics * self._sum + 2 * self._tile) + columns * self._weights
        return fixed + self._fused_rows(2 * FUSED_BLOCK if held > FUSED_RESULT_LIMIT else columns)

    def fused_streams(self) -> bool:
        columns = tile_columns(self.x)
        return self._fused_rows(columns) + columns * self._weights > FUSED_INPUT_LIMIT

    def sharded(self, shards: L1Shards) -> int:
        """Beside the input, the result and the statistics, which lie in L1 themselves."""
        rows, columns = (size // TILE for size in shards.shard)
        sums = 2 * rows * columns + 4 * rows + sum(shards.grid) + 2
        return sums * self._sum + columns * self._weights + 2 * _SMALL

    def _fused_rows(self, columns: int) -> int:
        return 2 * columns * self._tile + 2 * round_up(columns, FUSED_BLOCK) * (self._sum + self._tile)

    @property
    def _tile(self) -> int:
        return TILE_BYTES[self.x.dtype]

    @property
    def _sum(self) -> int:
        """A tile of intermediate results."""
        return TILE_BYTES["float32" if self.fp32_accumulation else "bfloat16"]

    @property
    def _weights(self) -> int:
        return sum(TILE_BYTES[dtype] for dtype in self.norm.operand_dtypes)
