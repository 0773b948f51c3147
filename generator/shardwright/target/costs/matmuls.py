"""Matrix products. Sizes are in tiles."""

from typing import NamedTuple

from shardwright.target.costs.cost import Arithmetic, Cost, at_once, in_dram, kernel, on_cores, slowest
from shardwright.target.costs.links import Axis, collective, exchange
from shardwright.target.costs.rates import rates_of
from shardwright.target.hardware import TILE_BYTES, Chip, DType, Fidelity, div_up

# Tenstorrent's report "Saturating DRAM bandwidth" has 82 to 90% for a weight that is sharded over DRAM's banks.
BANK_SHARDED_SHARE = 0.86
DEFAULT_BLOCK = 8


class Product(NamedTuple):
    rows: int
    inner: int
    columns: int
    fidelity: Fidelity
    dtype: DType = "bfloat16"
    weight_dtype: DType = "bfloat16"

    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic(self.fidelity, (TILE_BYTES[self.dtype] + TILE_BYTES[self.weight_dtype]) / 2)

    @property
    def operand_bytes(self) -> int:
        return self.inner * (self.rows * TILE_BYTES[self.dtype] + self.columns * TILE_BYTES[self.weight_dtype])

    @property
    def tile_products(self) -> int:
        return self.rows * self.inner * self.columns


def matmul(
    chip: Chip,
    product: Product,
    dram_bytes: float,
    cores: int | None = None,
    *,
    stays_in_l1: bool = False,
    sent_bytes: float = 0,
) -> Cost:
    """`ttnn.matmul`, which reads each operand once and multicasts it.

    Args:
        stays_in_l1: the result is sharded.
        sent_bytes: that a single core reads from DRAM and sends to all.
    """
    results = div_up(product.rows * product.columns, cores or chip.cores)
    multiplying = product.arithmetic.of(chip, results * product.inner, product.tile_products)
    writing = on_cores(chip, 0 if stays_in_l1 else results * rates_of(chip).tile_cycles)
    sending = on_cores(chip, sent_bytes / rates_of(chip).feed_bytes_per_cycle)
    moving = slowest(in_dram(chip, dram_bytes), writing, sending, _feeding(chip, product, dram_bytes, cores))
    return kernel(chip, multiplying, moving)


def _feeding(chip: Chip, product: Product, dram_bytes: float, cores: int | None) -> Cost:
    """A core reads whole rows or whole columns, so a small result leaves few cores to read."""
    readers = min(product.rows + product.columns, product.rows * product.columns, cores or chip.cores)
    return on_cores(chip, min(product.operand_bytes, dram_bytes) / readers / rates_of(chip).feed_bytes_per_cycle)


def bank_sharded_matmul(chip: Chip, product: Product, dram_bytes: float) -> Cost:
    """One core beside each bank of DRAM reads its shard of the weight, and multiplies by it."""
    busiest = product.rows * product.inner * div_up(product.columns, chip.arch.dram_banks)
    multiplying = product.arithmetic.of(chip, busiest, product.tile_products)
    return kernel(chip, multiplying, in_dram(chip, dram_bytes, BANK_SHARDED_SHARE)).backed_if(False)


def minimal_matmul(
    chip: Chip,
    product: Product,
    other_bytes: float,
    grid: tuple[int, int] | None = None,
    blocks: tuple[int, int] = (DEFAULT_BLOCK, DEFAULT_BLOCK),
    *,
    is_tall: bool | None = None,
) -> Cost:
    """One core of each row, and one of each column, reads blocks and hands them on. Each block is read again for each
    block of the other operand.

    Args:
        other_bytes: of the result, and of any operand that an epilogue reads.
        grid: columns and rows of cores.
        blocks: a block's rows and columns.
        is_tall: whether the result's rows are laid along the grid's columns, for a form that fixes this.
    """
    grid = grid or (chip.columns, chip.rows)
    # ttnn lays the longer side of the result along the grid's columns.
    is_tall = product.rows > product.columns if is_tall is None else is_tall
    row_cores, column_cores = grid if is_tall else grid[::-1]
    down, across = div_up(product.rows, row_cores), div_up(product.columns, column_cores)
    row_bytes = product.inner * TILE_BYTES[product.dtype] * div_up(across, blocks[1])
    column_bytes = product.inner * TILE_BYTES[product.weight_dtype] * div_up(down, blocks[0])
    read_bytes = product.rows * row_bytes + product.columns * column_bytes
    fed_cycles = max(down * row_bytes, across * column_bytes) / rates_of(chip).feed_bytes_per_cycle
    reading = slowest(on_cores(chip, fed_cycles), in_dram(chip, read_bytes + other_bytes))
    reading = reading._replace(roofline=in_dram(chip, product.operand_bytes + other_bytes).roofline)
    return kernel(chip, product.arithmetic.of(chip, down * product.inner * across, product.tile_products), reading)


def gathering_matmul(
    chip: Chip, product: Product, other_bytes: float, grid: tuple[int, int], blocks: tuple[int, int], axis: Axis
) -> Cost:
    """`minimal_matmul` beside the gather of its input. The shards that arrive are written to DRAM."""
    shard_bytes = product.rows * product.inner * TILE_BYTES[product.dtype] / axis.chips
    multiplying = minimal_matmul(
        chip, product, other_bytes + (axis.chips - 1) * shard_bytes, grid, blocks, is_tall=True
    )
    return at_once(chip, multiplying, exchange(chip, "all_gather", shard_bytes, axis))


def scattering_matmul(
    chip: Chip, product: Product, shard_bytes: float, grid: tuple[int, int], blocks: tuple[int, int], axis: Axis
) -> Cost:
    """`minimal_matmul` beside the reduce-scatter of its result. Nothing hides the first block, nor the last sum."""
    multiplying = minimal_matmul(chip, product, axis.chips * shard_bytes, grid, blocks, is_tall=False)
    rounds = div_up(div_up(product.rows, grid[1]), blocks[0]) * div_up(div_up(product.columns, grid[0]), blocks[1])
    both = (multiplying, collective(chip, "reduce_scatter", shard_bytes, axis))
    overlapped = at_once(chip, *(part.times(1 - 1 / rounds) for part in both)) if rounds > 1 else Cost()
    alone = sum(part.seconds for part in both) / rounds
    return slowest(*both)._replace(seconds=overlapped.seconds + alone, is_backed=False)
