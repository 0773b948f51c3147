"""Norms and softmax, which are bound by their cores sooner than by DRAM."""

from shardwright.target.costs.cost import Cost, at_once, in_dram, kernel, on_cores, stream_start
from shardwright.target.costs.rates import rates_of
from shardwright.target.hardware import TILE, Chip, div_up


def row_norm(chip: Chip, rows: int, width: int, dram_bytes: float, shards: int = 0) -> Cost:
    """A core takes whole rows of tiles, unless the tensor is in `shards`. Sizes are in tiles."""
    busiest = div_up(rows * width, shards) if shards else div_up(rows, chip.cores) * width
    work = at_once(chip, on_cores(chip, busiest * rates_of(chip).row_norm_cycles), in_dram(chip, dram_bytes))
    return work.then(stream_start(chip))


def group_norm(chip: Chip, tiles: int, tile_bytes: int, cores: int) -> Cost:
    """From DRAM. It reads its input for the statistics, and again to normalise it."""
    passes = in_dram(chip, 3 * tiles * tile_bytes)
    return kernel(chip, on_cores(chip, div_up(tiles, cores) * rates_of(chip).group_norm_cycles), passes)


def sharded_group_norm(chip: Chip, pixels: int, channels: int, groups: int, grid: tuple[int, int]) -> Cost:
    """In L1, on a `grid` of cores that cuts the pixels and the channels. A core goes through its groups one by one."""
    rates = rates_of(chip)
    size = channels // groups
    span = max(div_up(start % TILE + size, TILE) for start in range(0, channels // grid[1], size))
    each = div_up(div_up(pixels, TILE), grid[0]) * span * rates.group_cycles + grid[0] * rates.group_exchange_cycles
    return kernel(chip, on_cores(chip, div_up(groups, grid[1]) * each))
