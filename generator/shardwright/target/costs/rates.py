"""The constants of the estimate. `benchmarks/calibrate.py --write` fits them, and nothing else may change them."""

import json
from dataclasses import dataclass
from pathlib import Path

from shardwright.target.hardware import Chip

FITTED_FILE = Path(__file__).with_name("fitted.json")


@dataclass(frozen=True)
class Rates:
    """Cycles are of one core. Shares are of Tenstorrent's published peaks."""

    # Fitted for each architecture.
    dram_share: float
    operand_cycles: float  # beside the multiplier's own, to bring it two bfloat16 tiles
    feed_bytes_per_cycle: float  # that one core reads from DRAM and hands on to others
    softmax_cycles: float  # for a tile of attention scores
    group_norm_cycles: float  # for a tile, from DRAM
    gather_share: float  # of a link
    scatter_share: float
    # Fitted for both at once.
    overlap: float  # the norm that joins the times of units which work at once: 1 adds them, infinity takes the longest
    start_cycles: float  # of a kernel whose cores work together
    stream_start_cycles: float  # of one whose cores work alone
    tile_cycles: float  # for a core to read a tile and write one
    sharded_tile_cycles: float  # likewise in its own L1
    row_cycles: float  # likewise for a row
    row_norm_cycles: float  # for a tile
    group_cycles: float  # for a tile of one group, in L1
    group_exchange_cycles: float  # for each group, and each core that shares it
    patch_cycles: float  # for a conv to gather a tile of patches and tilize it
    window_cycles: float  # for conv3d to read one pixel of a block's window, or to copy a kernel's row from it
    older_conv3d_factor: float  # for judging only: times from before September 2026 are of a slower kernel
    pair_share: float  # of the link between only two chips
    collective_start_cycles: float


FITTED = {name: Rates(**fields) for name, fields in json.loads(FITTED_FILE.read_text()).items()}


def rates_of(chip: Chip) -> Rates:
    return FITTED[chip.arch.name]
