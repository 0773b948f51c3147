"""Scaled dot product attention."""

from typing import NamedTuple

from shardwright.target.costs.cost import Arithmetic, Cost, in_dram, kernel, on_cores
from shardwright.target.costs.rates import rates_of
from shardwright.target.hardware import TILE, TILE_BYTES, Chip, Fidelity, div_up

# fp32 accumulation turns the streaming kernel off. No time is published for the other one. It is taken to be this much
# slower, and Tenstorrent gives 7 to 9 times the cost for its exact exponential.
UNSTREAMED_FACTOR = 1.3
EXACT_EXPONENTIAL_FACTOR = 8


class Attention(NamedTuple):
    heads: int  # of the whole batch
    queries: int
    keys: int
    head_dim: int
    q_chunk: int
    fidelity: Fidelity
    seen: float = 1.0  # the share of the scores that a causal mask or a window leaves to compute
    value_dim: int | None = None
    kv_tile_bytes: int = TILE_BYTES["bfloat16"]
    fp32_accumulation: bool = False
    exact_exponential: bool = False
    mask_bytes: int = 0  # that each head reads


def attention(chip: Chip, problem: Attention, cores: int | None = None) -> Cost:
    """Cores take chunks of queries. Without a causal mask they hand keys and values on, and do not read them again."""
    chunks = problem.heads * div_up(problem.queries, problem.q_chunk)
    keys = div_up(problem.keys, TILE) * problem.seen
    depth = div_up(problem.head_dim, TILE) + div_up(problem.value_dim or problem.head_dim, TILE)
    scores = div_up(chunks, cores or chip.cores) * div_up(problem.q_chunk, TILE) * keys
    rows = problem.heads * div_up(problem.queries, TILE)

    arithmetic = Arithmetic(problem.fidelity, (TILE_BYTES["bfloat16"] + problem.kv_tile_bytes) / 2)
    is_exact = problem.fp32_accumulation and problem.exact_exponential
    softmax = on_cores(chip, scores * rates_of(chip).softmax_cycles * (EXACT_EXPONENTIAL_FACTOR if is_exact else 1))
    computing = arithmetic.of(chip, scores * depth, rows * keys * depth).then(softmax)
    if problem.fp32_accumulation:
        computing = computing._replace(seconds=computing.seconds * UNSTREAMED_FACTOR, is_backed=False)

    reads = chunks if problem.seen < 1 or problem.mask_bytes else problem.heads
    own_bytes = rows * depth * TILE_BYTES["bfloat16"] + problem.heads * problem.mask_bytes
    reading = in_dram(chip, own_bytes + reads * keys * depth * problem.kv_tile_bytes)
    return kernel(chip, computing, reading._replace(roofline=in_dram(chip, own_bytes).roofline))


def decode_attention(
    chip: Chip, kv_heads: int, keys: float, head_dim: int, fidelity: Fidelity, kv_tile_bytes: int
) -> Cost:
    """Each user's heads are one tile of queries. `keys` are those of all users."""
    tiles = 2 * kv_heads * keys / TILE * div_up(head_dim, TILE)
    arithmetic = Arithmetic(fidelity, (TILE_BYTES["bfloat16"] + kv_tile_bytes) / 2)
    cost = kernel(chip, arithmetic.of(chip, tiles / chip.cores, tiles), in_dram(chip, tiles * kv_tile_bytes))
    return cost.backed_if(False)
