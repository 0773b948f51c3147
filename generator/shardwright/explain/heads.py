"""Which attention heads each chip holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from shardwright.explain.holdings import Position, place_along, positions, span_text
from shardwright.steps.context import Mesh
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import LayerPlan


@dataclass(frozen=True)
class ChipHeads:
    """Heads are numbered as in the checkpoint, and None is a head of padding."""

    chips: tuple[Position, ...]
    query_heads: tuple[int | None, ...]
    kv_heads: tuple[int | None, ...]


@dataclass(frozen=True)
class HeadsReport:
    heads: int
    padded_heads: int
    kv_heads: int
    stored_kv_heads: int  # with copies and padding
    head_dim: int
    padded_head_dim: int
    waste: float  # the part of the padded query heads' values that is padding
    shares: tuple[ChipHeads, ...]


def describe_heads(layer: LayerPlan, mesh: Mesh) -> HeadsReport | None:
    plan = next((facts for facts in layer.facts if isinstance(facts, HeadPlan)), None)
    if plan is None:
        return None
    chips: dict[int, list[Position]] = {}
    for chip in positions(mesh.shape):
        chips.setdefault(place_along(plan.axes, chip, mesh.shape), []).append(chip)
    return HeadsReport(
        heads=plan.heads,
        padded_heads=plan.padded_heads,
        kv_heads=plan.kv_heads,
        stored_kv_heads=plan.stored_kv_heads,
        head_dim=plan.head_dim,
        padded_head_dim=plan.padded_head_dim,
        waste=plan.waste,
        shares=tuple(ChipHeads(tuple(chips[i]), plan.query_heads_of(i), plan.kv_heads_of(i)) for i in chips),
    )


def heads_text(heads: Sequence[int | None]) -> str:
    """Such as `4-6 + 1 padding`."""
    real = [head for head in heads if head is not None]
    runs = [[head for _, head in run] for _, run in groupby(enumerate(real), lambda item: item[1] - item[0])]
    held, padding = ", ".join(span_text(run[0], run[-1]) for run in runs), len(heads) - len(real)
    return f"{held or 'none'}{f' + {padding} padding' if padding else ''}"
