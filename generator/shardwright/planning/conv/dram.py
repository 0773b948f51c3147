"""The DRAM that a convolution holds. Bytes are for a whole chip, as its allocator counts them."""

from shardwright.hardware import TILE, TILE_BYTES, VALUE_BYTES, Chip, DType, Layout, div_up, round_up

SEGMENT_BYTES = 16


def buffer_bytes(chip: Chip, pages: int, page_bytes: int) -> int:
    """Every bank reserves as much as the fullest one."""
    return round_up(pages, chip.arch.dram_banks) * round_up(page_bytes, chip.arch.dram_alignment)


def tensor_bytes(chip: Chip, rows: int, width: int, channels: int, dtype: DType, layout: Layout) -> int:
    """An interleaved tensor of shape [rows, width, channels]."""
    if layout == "row_major":
        return buffer_bytes(chip, rows * width, channels * VALUE_BYTES.get(dtype, VALUE_BYTES["bfloat16"]))
    return buffer_bytes(chip, rows * div_up(width, TILE) * div_up(channels, TILE), TILE_BYTES[dtype])


def is_ragged(rows: int, width: int) -> bool:
    """Whether tiles pad the rows of an image, so that flattening it moves data."""
    return rows > 1 and width % TILE != 0


def flattening_map_bytes(chip: Chip, rows: int, width: int, channels: int) -> int:
    """The table that ttnn keeps with the program that flattens a ragged tiled image: a page for each new tile."""
    sources = min(TILE, div_up(TILE - 1, width) + 2)
    segments = min(TILE, max(1, width)) * (2 if channels > TILE // 2 else 1)
    return buffer_bytes(chip, div_up(rows * width, TILE) * div_up(channels, TILE), sources * segments * SEGMENT_BYTES)
