"""Plans how many heads the chips of the `tensor` role hold, and says why."""

from dataclasses import dataclass

from shardwright.errors import PlanError
from shardwright.manifest.kinds.transformer import AttentionSpec
from shardwright.steps.context import FEATURES, Context
from shardwright.target.decisions import Decision, decide
from shardwright.target.hardware import TILE, round_up
from shardwright_templates.package.head_layout import HeadLayout


@dataclass(frozen=True)
class HeadPlan(HeadLayout):
    """Chips are numbered along `axes`, row by row where there are two."""

    axes: tuple[int, ...] = ()
    is_pinned: bool = False

    @property
    def waste(self) -> float:
        """The part of the padded query heads' values that is padding."""
        return 1 - self.heads * self.head_dim / (self.padded_heads * self.padded_head_dim)

    @property
    def qkv_features(self) -> int:
        """Of the fused projection, with padding."""
        return (self.padded_heads + 2 * self.stored_kv_heads) * self.padded_head_dim

    @property
    def decisions(self) -> tuple[Decision, ...]:
        padding = self.padded_heads - self.heads
        per_chip = f"{self.heads_per_chip} on each of {self.chips} chips" if self.chips > 1 else "all on each chip"
        reason = f"{per_chip}, and {padding or 'none'} of them padding"
        if not self.is_pinned and padding:
            reason = f"the fewest that divide: {reason}"
        decisions = [decide("padded_heads", self.padded_heads, reason, pinned=self.is_pinned)]
        if self.kv_heads < self.heads:
            copies = sum(head is not None for head in self.kv_order) - self.kv_heads
            reason = f"each serves {self.queries_per_kv} of its chip's query heads; {copies or 'none'} are copies"
            decisions.append(decide("stored_kv_heads", self.stored_kv_heads, reason))
        if self.padded_head_dim > self.head_dim:
            reason = f"ttnn needs a multiple of {TILE}; the scale, the norm and the rotary pairs stay the true size's"
            decisions.append(decide("padded_head_dim", self.padded_head_dim, reason))
        return tuple(decisions)


def plan_heads(spec: AttentionSpec, features: int, context: Context) -> HeadPlan:
    if spec.head_dim is None and features % spec.heads:
        raise PlanError(f"{spec.heads} heads do not divide {features} features. Give `head_dim`.", "heads")
    chips = context.chips(FEATURES)
    try:
        return HeadPlan(
            heads=spec.heads,
            kv_heads=spec.kv_heads or spec.heads,
            head_dim=spec.head_dim or features // spec.heads,
            chips=chips,
            padded_heads=spec.padded_heads or round_up(spec.heads, chips),
            axes=context.axes(FEATURES),
            is_pinned=spec.padded_heads is not None,
        )
    except ValueError as error:
        raise PlanError(str(error), "padded_heads") from None
