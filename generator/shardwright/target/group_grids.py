"""How ttnn's group norm kernels share an image among cores."""

from shardwright.target.hardware import Chip


def channel_parts(channel_tiles: int, groups: int, most: int) -> int:
    """Over how many cores a kernel cuts the channels. Each takes whole groups and whole tiles."""
    return max(parts for parts in range(1, most + 1) if groups % parts == channel_tiles % parts == 0)


def fused_grid(chip: Chip, tile_rows: int, channel_tiles: int, groups: int, *, exchanges: bool) -> tuple[int, int]:
    """The columns and rows of cores that the fused op chooses. To exchange statistics, it keeps one core aside."""
    parts = channel_parts(channel_tiles, groups, chip.columns)
    return max(
        (copies * rows, (copies * parts, rows))
        for copies in range(1, chip.columns // parts + 1)
        for rows in range(1, chip.rows + 1)
        if copies * rows == 1 or (tile_rows % (copies * rows) == 0 and parts * copies * rows <= chip.cores - exchanges)
    )[1]
