"""Collectives, and ops that exchange data while they compute."""

from typing import Literal, NamedTuple

from shardwright.target.costs.cost import Cost, cycle_seconds, in_dram, slowest
from shardwright.target.costs.rates import rates_of
from shardwright.target.hardware import Chip, Topology

Exchange = Literal["all_gather", "reduce_scatter", "all_to_all"]


class Axis(NamedTuple):
    chips: int
    topology: Topology
    links: int


def on_links(chip: Chip, link_bytes: float, hops: float, links: int, share: float | None = None) -> Cost:
    """`link_bytes` go one way between two neighbours, over `links` links."""
    rates = rates_of(chip)
    at_peak = link_bytes / links / chip.arch.link_bytes_per_second
    waiting = hops * chip.arch.hop_seconds + rates.collective_start_cycles * cycle_seconds(chip)
    return Cost(at_peak / (share or rates.gather_share) + waiting, "links", at_peak)


def to_neighbours(chip: Chip, received_bytes: float, links: int, hops: int = 1) -> Cost:
    """Of halos, as if all came from one side."""
    return on_links(chip, received_bytes, hops, links).backed_if(False)


def exchange(chip: Chip, op: Exchange, shard_bytes: float, axis: Axis) -> Cost:
    """The time on the links. `shard_bytes` is what a chip holds of the split tensor.

    The end of a line receives everything from one side. A ring sends each shard the short way round, and the shard of
    the opposite chip one way only.
    """
    rates, half, is_ring = rates_of(chip), axis.chips // 2, axis.topology == "ring"
    hops = half if is_ring else axis.chips - 1
    shards: float = hops
    if op == "all_to_all":  # the middle link carries every piece that goes from one half to the other
        shards = (half * (half + 1) / 2 if is_ring else half * (axis.chips - half)) / axis.chips
    share = rates.scatter_share if op == "reduce_scatter" else rates.gather_share
    if axis.chips == 2:
        share = rates.pair_share
    return on_links(chip, shards * shard_bytes, hops, axis.links, share).backed_if(op != "all_to_all")


def collective(chip: Chip, op: Exchange, shard_bytes: float, axis: Axis, *, in_l1: bool = False) -> Cost:
    """A reduce-scatter also writes the sums that it receives, and reads them back."""
    shards = {"all_gather": axis.chips + 1, "reduce_scatter": 3 * axis.chips - 1, "all_to_all": 2}[op]
    return slowest(exchange(chip, op, shard_bytes, axis), in_dram(chip, 0 if in_l1 else shards * shard_bytes))
