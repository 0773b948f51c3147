"""How many queries and keys a core takes at a time in ttnn's scaled dot product attention."""

from dataclasses import dataclass
from itertools import product

from shardwright.errors import DoesNotFit, PlanError
from shardwright.target.hardware import BLACKHOLE, TILE, TILE_BYTES, Chip, div_up
from shardwright.target.sizes import FREE_L1_ADVICE, size_text

Chunks = tuple[int, int]  # queries, keys
ChunkPins = tuple[int | None, int | None]

FIELDS = ("q_chunk", "k_chunk")
_SIZES = ((32, 64, 128, 256), (32, 64, 128, 256, 512))  # as far as Tenstorrent's own models go
_TILE = TILE_BYTES["bfloat16"]
_PADDING_MASK_TILE = 576  # bfloat4_b
_CONSTANT_BYTES = 5 * _TILE + 256  # scales, the tiles that stand for a causal or a padding mask, and counters
_WINDOW_BYTES = 6 * _TILE + 64  # the bounds, the offset, and each chunk's range of keys


@dataclass(frozen=True)
class AttentionProblem:
    """What one chip attends over, in bfloat16."""

    heads: int  # of the whole batch
    queries: int
    keys: int
    head_dim: int
    causal: bool
    has_offset: bool  # the queries begin at another token than the keys, which ttnn calls windowed
    accumulator_bytes: int  # of one tile
    chip: Chip
    has_mask: bool = False

    def rounds(self, q_chunk: int) -> int:
        """How many chunks of queries the busiest core takes."""
        return div_up(self.heads * div_up(self.queries, q_chunk), self.chip.cores)

    def key_chunks(self, k_chunk: int) -> int:
        return div_up(self.keys, k_chunk)

    def l1_bytes(self, chunks: Chunks) -> int:
        """The circular buffers of one core."""
        down, across, depth = (size // TILE for size in (*chunks, self.head_dim))
        is_wide = self.accumulator_bytes > _TILE
        query_buffers = 2 if self.causal or self.rounds(chunks[0]) > 1 else 1
        result_rows = down if is_wide else 2 * min(down, 2)
        # On Blackhole, causal cores may pass keys and values on to each other, through a third buffer of each.
        key_buffers = 3 if self.causal and not self.has_offset and self.chip.arch == BLACKHOLE else 2
        rows = (query_buffers + 2) * down + 2 * key_buffers * across + result_rows
        scores = down * across * self.accumulator_bytes
        statistics = down * (3 * _TILE + 2 * self.accumulator_bytes)
        masks = 0
        if self.has_offset:
            masks = 2 * down * across * _TILE + _WINDOW_BYTES
        elif self.has_mask:
            masks = 2 * down * across * _TILE
        elif is_wide and not self.causal and (self.keys % chunks[1] or self.queries % chunks[0]):
            masks = 2 * down * across * _PADDING_MASK_TILE
        return rows * depth * _TILE + scores + statistics + masks + _CONSTANT_BYTES

    def work(self, chunks: Chunks) -> int:
        """Of the busiest core, in tiles. For each pair of chunks it also reads k and v, and rescales its sums."""
        down, across = (size // TILE for size in chunks)
        return self.rounds(chunks[0]) * self.key_chunks(chunks[1]) * (down * across + 2 * across + down)


def plan_chunks(problem: AttentionProblem, budget: int, pins: ChunkPins) -> Chunks:
    for field, pin in zip(FIELDS, pins, strict=True):
        if pin and pin % TILE:
            raise PlanError(f"`{field}` must be a multiple of {TILE}, such as {pin - pin % TILE}.", field)
    q_sizes, k_sizes = ((pin,) if pin else sizes for pin, sizes in zip(pins, _SIZES, strict=True))
    options = list(product(q_sizes, k_sizes))
    if fitting := [chunks for chunks in options if problem.l1_bytes(chunks) <= budget]:
        return min(fitting, key=problem.work)

    least = min(options, key=problem.l1_bytes)
    needs = (
        f"attention over heads of {problem.head_dim}, in chunks of {least[0]} queries and {least[1]} keys, needs "
        f"{size_text(problem.l1_bytes(least))} of L1, and a core has {size_text(max(budget, 0))}."
    )
    if problem.l1_bytes((TILE, TILE)) <= budget:
        field = FIELDS[least.index(max(least))]
        raise PlanError(f"{needs} Pin a smaller `{field}`, or leave it out.", field)
    raise DoesNotFit(f"{needs} {FREE_L1_ADVICE}")
