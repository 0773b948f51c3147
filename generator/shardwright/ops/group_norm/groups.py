"""How an image's groups are split over the chips, and by ttnn's kernels over the cores."""

from dataclasses import dataclass

from shardwright.steps.context import BATCH, CHANNELS, HEIGHT, WIDTH
from shardwright.target.group_grids import channel_parts, fused_grid
from shardwright.target.hardware import TILE, Chip, div_up
from shardwright.target.placement import TensorSpec


@dataclass(frozen=True)
class Groups:
    image: TensorSpec
    size: int  # channels in a group

    @property
    def channels(self) -> int:
        """On a chip, like all the counts here."""
        return self.image.local[CHANNELS]

    @property
    def count(self) -> int:
        """With those that are only padding."""
        return self.channels // self.size

    @property
    def batch(self) -> int:
        return self.image.local[BATCH]

    @property
    def pixels(self) -> int:
        return self.image.local[HEIGHT] * self.image.local[WIDTH]

    @property
    def are_whole(self) -> bool:
        """Whether no group has channels on two chips."""
        return self.channels % self.size == 0

    @property
    def pixel_axes(self) -> tuple[int, ...]:
        return tuple(sorted((*self.image.axes(HEIGHT), *self.image.axes(WIDTH))))

    @property
    def tile_span(self) -> int:
        """The most tiles that one group reaches into."""
        return max(div_up(index * self.size % TILE + self.size, TILE) for index in range(min(self.count, TILE)))

    def core_columns(self, most: int) -> int:
        return channel_parts(self.channels // TILE, self.count, most)


@dataclass(frozen=True)
class CoreSplit:
    grid: tuple[int, int]  # columns, rows
    channel_parts: int
    tile_rows: int  # of one image, on one core


def fused_split(groups: Groups, chip: Chip, *, exchanges: bool) -> CoreSplit:
    parts, tile_rows = groups.core_columns(chip.columns), groups.pixels // TILE
    grid = fused_grid(chip, tile_rows, groups.channels // TILE, groups.count, exchanges=exchanges)
    return CoreSplit(grid, parts, tile_rows * parts // (grid[0] * grid[1]))


def local_split(groups: Groups, chip: Chip) -> CoreSplit:
    """The widest grid, and then the tallest, that gives each core an equal part of one image, or whole images."""
    tile_rows, batch = groups.pixels // TILE, groups.batch
    splits = []
    for columns in range(1, chip.columns + 1):
        parts = groups.core_columns(columns)
        for rows in range(1, chip.rows + 1):
            cuts = columns // parts * rows
            shares_images = cuts % batch == 0 and tile_rows % (cuts // batch) == 0
            if batch % cuts == 0 or (shares_images and _form_rectangles(cuts // batch, rows)):
                splits.append(CoreSplit((columns - columns % parts, rows), parts, tile_rows // div_up(cuts, batch)))
    return max(splits, key=lambda split: split.grid)


def _form_rectangles(cores_per_image: int, rows: int) -> bool:
    """Images take their cores down the columns. ttnn multicasts backwards to those that spill into the next column."""
    return rows % cores_per_image == 0 or cores_per_image % rows == 0
