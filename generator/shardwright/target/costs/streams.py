"""Kernels that pass over their tensors once: elementwise ops, layout changes and copies."""

from collections.abc import Iterable
from typing import NamedTuple

from shardwright.target.costs.cost import Cost, in_dram, on_cores, slowest, stream_start
from shardwright.target.costs.rates import rates_of
from shardwright.target.hardware import TILE_BYTES, Chip, div_up

# The ops whose kernels are among the published times. Others are priced alike, for want of any.
MEASURED_OPS = frozenset(
    """
    add addcmul concat conv2d cos div divide exp gelu interleaved_to_sharded multiply multiply_ mul nlp_concat_heads
    nlp_create_qkv_heads relu rotary_embedding_llama rsqrt sharded_to_interleaved sigmoid silu sin square sub subtract
    tanh tilize tilize_with_val_padding tilize_with_zero_padding to_layout to_memory_config typecast untilize
    untilize_with_unpadding upsample
    """.split()  # noqa: SIM905
)


class Operand(NamedTuple):
    """A tensor that is read or written, or the part of it that is."""

    pages: int
    page_bytes: int
    is_tiled: bool
    in_dram: bool = True
    shards: int = 0  # in L1: the cores that hold it. 0 is interleaved

    @property
    def dram_bytes(self) -> int:
        return self.pages * self.page_bytes if self.in_dram else 0


def stream(chip: Chip, operands: Iterable[Operand], cores: int | None = None) -> Cost:
    """A core waits for each page that is not in its own L1, so small pages are bound by the cores and not by DRAM."""
    rates, operands = rates_of(chip), list(operands)
    cores = cores or max((its.shards for its in operands), default=0) or chip.cores
    waits = (
        (
            div_up(its.pages * its.page_bytes, cores * TILE_BYTES["bfloat16"]) * rates.sharded_tile_cycles
            if its.shards
            else div_up(its.pages, cores) * (rates.tile_cycles if its.is_tiled else rates.row_cycles)
        )
        for its in operands
    )
    dram_bytes = sum(its.dram_bytes for its in operands)
    return slowest(in_dram(chip, dram_bytes), on_cores(chip, max(waits, default=0))).then(stream_start(chip))


def copy(chip: Chip, dram_bytes: float) -> Cost:
    """Where only the bytes that are read and written are known."""
    return in_dram(chip, dram_bytes).then(stream_start(chip))
