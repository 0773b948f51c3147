"""Upper bounds on the index tables ("config tensors") that ttnn builds for a slice's halo and its convolution.

Each table has a page per core of pixels, as long as the fullest core needs. Sizes here are bytes per page.
"""

from shardwright.target.conv.records import ConvProblem
from shardwright.target.conv.shards import Rows
from shardwright.target.conv.slices import Slice
from shardwright.target.hardware import TILE, div_up

READER_ENTRY, PAD_ENTRY, GATHER_ENTRY = 4, 4, 6


def _pieces(length: int, period: int, step: int) -> int:
    """The most periods that a run of `length` touches, when runs start at multiples of `step`."""
    if step % period == 0:
        return div_up(length, period)
    return 1 if period % step == 0 and length <= step else div_up(length - 1, period) + 1


def reader_page(problem: ConvProblem, piece: Slice, rows: Rows, block_tiles: int) -> int:
    """A header for each activation block, or half of one, and an entry for each run of outputs along a row."""
    height, width = piece
    joined = problem.stride[0] * width.padded == width.writes * problem.stride[1]  # a row runs on into the next
    period = width.writes * (height.writes if joined else 1)
    share = rows.out_tiles * TILE
    runs = min(_pieces(share, period, share), problem.batch * height.writes * width.writes // period)
    parts = rows.out_tiles // block_tiles * min(block_tiles, 2)
    cuts = 0 if TILE % period == 0 else parts - 1
    return READER_ENTRY * (parts + runs + cuts)


def reader_page_limit(rows: Rows) -> int:
    """ttnn allows two bytes an output, which rows of one or two pixels exceed."""
    return rows.out_tiles * TILE * 2


def halo_pages(problem: ConvProblem, piece: Slice, rows: Rows, in_pixels: int, *, tiled: bool) -> tuple[int, ...]:
    """Two tables of padding to write and two of pixels to send. `in_pixels` is one core's shard of the input."""
    height, width = piece
    image = height.padded * width.padded
    gaps = width.padded if width.padded > width.reads else image if height.padded > height.reads else 0
    pad_runs = div_up(rows.halo_pixels, gaps) + 1 if gaps else 0
    pad = PAD_ENTRY * (div_up(pad_runs, 2) + 1)

    total = problem.batch * height.reads * width.reads
    in_pixels = min(in_pixels, total)
    run = width.reads if gaps == width.padded else height.reads * width.reads if gaps else total
    # The stretch of padded input that one core's pixels lie in, and the least step between two cores' halos.
    stretch = (
        in_pixels
        + (_pieces(in_pixels, width.reads, in_pixels) - 1) * (width.padded - width.reads)
        + min(problem.batch - 1, _pieces(in_pixels, height.reads * width.reads, in_pixels) - 1)
        * (height.padded - height.reads)
        * width.padded
    )
    share = rows.out_tiles * TILE
    step = share // width.writes * problem.stride[0] * width.padded + share % width.writes * problem.stride[1]
    step = max(share, step - max(0, width.writes * problem.stride[1] - problem.stride[0] * width.padded))
    receivers = min(rows.cores, div_up(stretch + rows.halo_pixels - 1, step))
    copies = min(receivers, div_up(rows.halo_pixels, step))
    sent = min(copies * in_pixels, receivers * min(in_pixels, rows.halo_pixels))
    if step <= rows.halo_pixels:
        sent = min(sent, in_pixels + (receivers - 1) * (rows.halo_pixels - step))
    transfers = receivers + min(copies * (_pieces(in_pixels, run, in_pixels) - 1), sent // run + receivers)
    if tiled:
        # Transfers are cut at tile rows, which the two tables take in turn, and sorted, which breaks up their routes.
        blocks = div_up(in_pixels, TILE)
        cuts = transfers - receivers
        each = min(copies * div_up(blocks, 2), sent // (2 * TILE) + 2 * receivers) + receivers + cuts
        routes = each if receivers > 1 else 1
    else:
        each = div_up(transfers, 2)
        routes = min(each, receivers)
    gather = 4 + GATHER_ENTRY * (each + routes)
    return pad, pad, gather, gather
