"""The L1 that one slice needs on each core, from its read to its write.

Tensors are stacked from the top of L1, each in the highest gap that takes it. A program's circular buffers grow
from the bottom, and must end below the lowest tensor.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from shardwright.target.conv import tables
from shardwright.target.conv.dram import stored_dtype
from shardwright.target.conv.records import ConvProblem, ShardLayout
from shardwright.target.conv.shards import Rows, pixel_core_limit, split_channels, split_pixels
from shardwright.target.conv.slices import Slice
from shardwright.target.hardware import TILE, TILE_BYTES, Chip, Layout, div_up, round_up

INDEX_LIMIT = 0xFFFF  # ttnn numbers a core's pixels in 16 bits
SCRATCHPAD_BYTES = 64
BURST_BYTES = {"wormhole_b0": 8192, "blackhole": 16384}  # the longest single read of the NoC


@dataclass(frozen=True)
class Buffering:
    block_tiles: int = 1  # the activation block's height; 0 is a core's whole shard
    act_double: bool = False
    weights_double: bool = False
    move_halo: bool = True


class Footprint(NamedTuple):
    """What one slice holds on the fullest core, whatever its buffering."""

    piece: Slice
    rows: Rows
    in_pixels: int
    input: int
    halo: int  # 0 where ttnn builds none
    output: int
    halo_pages: tuple[int, ...]
    before_conv: int  # the peak while the slice is read and its halo built


class Sharding:
    """One way to lay a convolution's slices over a chip."""

    def __init__(
        self,
        problem: ConvProblem,
        chip: Chip,
        layout: ShardLayout,
        input_layout: Layout,
        output_layout: Layout,
        *,
        sliced: bool,
    ) -> None:
        self.problem, self.chip, self.layout, self.sliced = problem, chip, layout, sliced
        self.input_layout, self.output_layout = input_layout, output_layout
        self.row_major = sliced or input_layout == "row_major"  # reading a slice untilizes it
        self.columns = split_channels(problem, chip, layout, row_major=self.row_major)
        self._alignment = chip.arch.dram_alignment  # which the L1 allocator keeps too
        self._core_limit = pixel_core_limit(chip, layout)
        self._halo_tile = TILE_BYTES[stored_dtype(problem.dtype, "row_major")]
        self._value = self._halo_tile // TILE**2
        self._pixel = self.columns.in_channels * self._value
        self.block_width, self._steps = self._blocks()
        self.weight_tiles = self.block_width * self._steps
        self._footprints: dict[tuple[Slice, int], Footprint] = {}

    def _blocks(self) -> tuple[int, int]:
        """The tiles across an activation block, and how many such blocks are summed for one output."""
        (kernel_height, kernel_width), channels = self.problem.kernel_size, self.columns.in_channels
        if self.layout == "width":
            return channels * kernel_height * kernel_width // TILE, self.columns.in_cores
        return div_up(channels * kernel_width, TILE), kernel_height * self.columns.in_cores

    @property
    def burst_bytes(self) -> int:
        """What the reader must fetch in one burst: a core's channels, for a row of the kernel if those are adjacent."""
        is_joined = self.layout != "width" and self.problem.dilation[1] == 1
        return self._pixel * (self.problem.kernel_size[1] if is_joined else 1)

    def footprint(self, piece: Slice, buffering: Buffering) -> Footprint:
        # Only a conv in one piece lets the block's height decide its number of cores.
        key = (piece, 1 if self.sliced else buffering.block_tiles or 1)
        if key not in self._footprints:
            self._footprints[key] = self._footprint(*key)
        return self._footprints[key]

    def _footprint(self, piece: Slice, block_tiles: int) -> Footprint:
        problem, align, pixel = self.problem, self._alignment, self._pixel
        rows = split_pixels(problem, piece, self._core_limit, block_tiles)
        height, width = piece
        in_pixels = div_up(problem.batch * height.reads * width.reads, rows.cores)
        untiled_width_shards = self.layout == "width" and self.input_layout == "row_major"
        in_pixels = in_pixels if untiled_width_shards else round_up(in_pixels, TILE)
        pixel_tiles = div_up(self.columns.in_channels, TILE)
        stored = in_pixels * pixel if self.row_major else in_pixels // TILE * pixel_tiles * TILE_BYTES[problem.dtype]
        stored = round_up(stored, align)
        output = round_up(rows.out_tiles * self.columns.out_tiles * TILE_BYTES[problem.dtype], align)
        reading = stored + self._read_buffers()

        padded = height.padded > height.reads or width.padded > width.reads
        if self.layout == "width" and self.row_major and not padded:
            return Footprint(piece, rows, in_pixels, stored, 0, output, (), reading)
        halo = round_up(rows.halo_pixels * pixel, align)
        pages = tables.halo_pages(problem, piece, rows, in_pixels, tiled=not self.row_major)
        buffers = 2 * round_up(pixel, align) + (0 if self.row_major else 4 * pixel_tiles * self._halo_tile)
        if problem.config_tensors_in_dram:
            buffers += sum(round_up(page, align) for page in pages)
        return Footprint(piece, rows, in_pixels, stored, halo, output, pages, max(reading, stored + halo + buffers))

    def _read_buffers(self) -> int:
        problem, align, channels = self.problem, self._alignment, self.columns.in_channels
        pixel = round_up(self._pixel, align)
        if self.input_layout == "row_major":  # pixels that DRAM cannot deliver aligned pass through a scratch buffer
            whole_pixel = round_up(problem.in_channels * self._value, align)
            return pixel + 2 * (whole_pixel + align) + (0 if self.sliced else 16 * (pixel + align))
        if not self.sliced:
            return 0
        straddles = self.columns.in_cores > 1 and channels % TILE != 0 and TILE % channels != 0
        tiles = div_up(channels, TILE) + straddles
        return 4 * tiles * (TILE_BYTES[problem.dtype] + self._halo_tile) + pixel

    def block_tiles(self, rows: Rows, buffering: Buffering) -> int:
        """ttnn lowers a block's height until it divides the core's shard."""
        wanted = buffering.block_tiles or rows.out_tiles
        return next(tiles for tiles in range(min(wanted, rows.out_tiles), 0, -1) if rows.out_tiles % tiles == 0)

    def reader_page(self, footprint: Footprint, buffering: Buffering) -> int:
        rows = footprint.rows
        return tables.reader_page(self.problem, footprint.piece, rows, self.block_tiles(rows, buffering))

    def conv_buffers(self, rows: Rows, buffering: Buffering) -> int:
        """The convolution program's circular buffers, without its index table."""
        problem, columns = self.problem, self.columns
        out_tile, weight_tile = TILE_BYTES[problem.dtype], TILE_BYTES[problem.weight_dtype]
        block_height = self.block_tiles(rows, buffering)
        block = block_height * self.block_width
        buffered = block * (2 if buffering.act_double else 1)

        weights = self.block_width * columns.out_tiles
        several_blocks = rows.out_tiles > block_height
        if self.layout == "height" and several_blocks:
            weights *= self._steps  # all of them stay, for the next block
        elif buffering.weights_double:
            weights *= 2
        bias = columns.out_tiles if problem.bias else 0

        if self.layout == "height":
            activations = buffered * self._halo_tile
        else:
            shared = 0 if columns.in_cores == columns.out_cores == 1 else buffered * out_tile
            if self.layout == "width":
                activations = shared + 2 * self.block_width * self._halo_tile
            else:  # the untilized block borrows the multicast buffer if their formats agree
                activations = shared + (0 if shared and out_tile == self._halo_tile else buffered * self._halo_tile)

        partial_tile = out_tile
        if problem.packer_accumulation:
            steps = self._steps * (columns.out_cores if self.layout == "block" else 1)
            if steps > (1 if problem.bias else 2):
                partial_tile = TILE_BYTES["float32" if problem.fp32_accumulation else "bfloat16"]
        untilizes = self.output_layout == "row_major" and not self.sliced
        # Partial sums that are not kept apart build up in the output.
        apart = untilizes or partial_tile != out_tile
        partials = block_height * columns.out_tiles * partial_tile if apart else 0
        return (weights + bias) * weight_tile + activations + block * out_tile + partials + SCRATCHPAD_BYTES

    def floor(self, piece: Slice) -> int:
        """A cheap lower bound on `peak`, which spares the search most footprints."""
        (height, width), problem = piece, self.problem
        reads = problem.batch * height.reads * width.reads // self._core_limit
        writes = problem.batch * height.writes * width.writes // self._core_limit
        stored = reads * self._pixel if self.row_major else reads * self._pixel // 2  # tiles may be bfloat8_b
        output = writes // TILE * self.columns.out_tiles * TILE_BYTES[problem.dtype]
        if self.layout == "width":  # which may need no halo
            return max(stored, output + self.least_conv_buffers)
        window_height, window_width = problem.window
        halo = max(writes, (window_height - 1) * width.padded + window_width)
        return halo * self._pixel + max(stored, output + self.least_conv_buffers)

    @cached_property
    def least_conv_buffers(self) -> int:
        return self.conv_buffers(Rows(cores=1, out_tiles=1, halo_pixels=0), Buffering())

    def peak(self, piece: Slice, buffering: Buffering) -> int:
        footprint = self.footprint(piece, buffering)
        stored, halo, output = footprint.input, footprint.halo, footprint.output
        buffers = self.conv_buffers(footprint.rows, buffering)
        if self.problem.config_tensors_in_dram:
            buffers += round_up(self.reader_page(footprint, buffering), self._alignment)
        if not halo:
            tensors = stored + output
        elif buffering.move_halo:
            tensors = halo + output
        else:  # the halo stays below the gap that the input leaves
            tensors = stored + halo + (output if output > stored else 0)
        untilized = 0
        if self.sliced and self.output_layout == "row_major":
            untilized = tensors + (output if output > halo else 0)
        return max(footprint.before_conv, tensors + buffers, untilized)

    def refusal(self, piece: Slice, buffering: Buffering) -> str | None:
        """Why ttnn would refuse a slice, or compute it wrongly, however much L1 it had."""
        problem, (height, width) = self.problem, piece
        if self.burst_bytes > (limit := BURST_BYTES[self.chip.arch.name]):
            return f"a core would read {self.burst_bytes:,} bytes at once, and ttnn's kernel compiles up to {limit:,}"
        if self.sliced and (height.reads, width.reads) == (problem.height, problem.width):
            return "one slice would read the whole input, which ttnn then lays out differently from the weights"
        if height.reads == 1 < problem.height and replace(problem, height=1).is_1d_depthwise:
            return "ttnn would take a slice of one row for a 1-D depthwise conv, whose weights differ"
        ragged = problem.output_size[1] % TILE if self.sliced else problem.batch * height.writes * width.writes % TILE
        if self.layout == "width" and ragged and buffering.block_tiles != 1:
            return "ttnn miscounts the blocks of width shards that end in part of a tile"
        footprint = self.footprint(piece, buffering)
        if max(footprint.in_pixels, footprint.rows.halo_pixels) > INDEX_LIMIT:
            return f"a core would hold more than the {INDEX_LIMIT:,} pixels that ttnn can index"
        if self.reader_page(footprint, buffering) > tables.reader_page_limit(footprint.rows):
            return f"ttnn's index table overflows for output rows of width {width.writes}"
        return None

    def programs(self, piece: Slice, buffering: Buffering) -> int:
        """The read, the halo and its move, the convolution, an untilize and the write."""
        halo = 1 + buffering.move_halo if self.footprint(piece, buffering).halo else 0
        return 3 + halo + (self.sliced and self.output_layout == "row_major")

    def work(self, piece: Slice, buffering: Buffering) -> int:
        """The tile products of the busiest core."""
        return self.footprint(piece, buffering).rows.out_tiles * self.columns.out_tiles * self.weight_tiles
