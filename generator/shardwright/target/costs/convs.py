"""Convolutions, which gather patches and multiply them by the weights."""

from math import prod
from typing import NamedTuple

from shardwright.target.costs.cost import Arithmetic, Cost, in_dram, kernel, on_cores, slowest
from shardwright.target.costs.rates import rates_of
from shardwright.target.hardware import TILE, Chip, div_up

Triple = tuple[int, ...]  # time, height, width


def conv2d(
    chip: Chip,
    pixels: int,
    patch: int,
    out_channels: int,
    arithmetic: Arithmetic,
    weight_bytes: float,
    cores: int | None = None,
) -> Cost:
    """The kernel of `ttnn.conv2d`, from L1 to L1, without the ops that slice, shard and pad for it.

    `patch` is the values that one output pixel reads.
    """
    rows, deep, across = div_up(pixels, TILE), div_up(patch, TILE), div_up(out_channels, TILE)
    cores = cores or chip.cores
    multiplying = arithmetic.of(chip, div_up(rows * across, cores) * deep, rows * deep * across)
    gathering = on_cores(chip, div_up(rows * deep, cores) * rates_of(chip).patch_cycles)
    return kernel(chip, multiplying.then(gathering), in_dram(chip, weight_bytes))


class Volume(NamedTuple):
    """One call of `conv3d`, and its blocks."""

    outputs: Triple
    in_channels: int
    out_channels: int
    kernel: Triple
    pixel_block: Triple
    in_block: int
    out_block: int
    stride: Triple = (1, 1, 1)
    dilation: Triple = (1, 1, 1)
    batch: int = 1
    value_bytes: int = 2

    @property
    def window(self) -> int:
        """The input pixels that a block reads. It keeps the columns that it shares with the block to its left."""
        if max(self.dilation) > 1:  # each patch is then read by itself
            return prod(self.pixel_block) * prod(self.kernel)
        dims = zip(self.pixel_block, self.stride, self.kernel, strict=True)
        frames, rows, columns = ((count - 1) * stride + size for count, stride, size in dims)
        return frames * rows * min(columns, self.pixel_block[2] * self.stride[2])

    @property
    def weight_block_bytes(self) -> int:
        return prod(self.kernel) * self.in_block * self.out_block * self.value_bytes

    def rounds(self, chip: Chip) -> tuple[int, int]:
        """The busiest core's blocks of weights, and its blocks of pixels for each of them.

        ttnn gives cores to input channels, then output channels, time, height and width.
        """
        cores, shares = max(chip.cores // div_up(self.in_channels, self.in_block), 1), []
        for count in (div_up(self.out_channels, self.out_block), *map(div_up, self.outputs, self.pixel_block)):
            parallel = min(count, cores)
            cores //= parallel
            shares.append(div_up(count, parallel))
        return shares[0], self.batch * prod(shares[1:])


def conv3d(chip: Chip, conv: Volume, arithmetic: Arithmetic) -> Cost:
    """A core keeps one block of weights, and streams blocks of pixels past it, each with its halo."""
    rates = rates_of(chip)
    down, deep = div_up(prod(conv.pixel_block), TILE), div_up(prod(conv.kernel) * conv.in_block, TILE)
    across = div_up(conv.out_block, TILE)
    weight_rounds, pixel_rounds = conv.rounds(chip)
    rounds, pixels = weight_rounds * pixel_rounds, conv.batch * prod(conv.outputs)

    needed = pixels * prod(conv.kernel) * conv.in_channels * conv.out_channels / TILE**3
    multiplying = arithmetic.of(chip, rounds * down * deep * across, needed)
    tilizing = on_cores(chip, rounds * down * deep * rates.patch_cycles)
    copies = prod(conv.pixel_block) * prod(conv.kernel[:2])  # of a kernel's row, from the window into a patch
    reading = on_cores(chip, rounds * (conv.window + copies) * rates.window_cycles)

    weight_blocks = div_up(conv.in_channels, conv.in_block) * div_up(conv.out_channels, conv.out_block)
    pixel_blocks = conv.batch * prod(map(div_up, conv.outputs, conv.pixel_block))
    windows = weight_blocks * pixel_blocks * conv.window * conv.in_block
    streaming = in_dram(chip, (windows + pixels * conv.out_channels) * conv.value_bytes)
    least = pixels * (prod(conv.stride) * conv.in_channels + conv.out_channels) * conv.value_bytes
    reading = slowest(reading, streaming)._replace(roofline=in_dram(chip, least).roofline)
    # One core reads a block of weights for all that share it, before they can begin.
    weights = on_cores(chip, weight_rounds * conv.weight_block_bytes / rates.feed_bytes_per_cycle)
    return kernel(chip, multiplying.then(tilizing), reading).then(weights)
