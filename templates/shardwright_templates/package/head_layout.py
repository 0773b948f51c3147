"""Which attention heads each chip holds. The planner reads this same file, so it imports neither torch nor ttnn."""

from dataclasses import dataclass
from functools import cached_property

TILE = 32


@dataclass(frozen=True)
class HeadLayout:
    """A model's true heads, spread over `chips`.

    A chip's query heads share its KV heads evenly and in order, since that is all that ttnn's attention knows.
    So each KV group is cut into runs of `queries_per_kv` query heads, the last with padding, and each run gets its own
    copy of the group's KV head. The runs are dealt out in order, and runs of padding make up the last chips.
    """

    heads: int
    kv_heads: int
    head_dim: int
    chips: int
    padded_heads: int  # the query heads of all chips, with padding

    def __post_init__(self) -> None:
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.kv_heads} KV heads do not divide {self.heads} heads.")
        if self.padded_heads < self.heads or self.padded_heads % self.chips:
            raise ValueError(
                f"{self.padded_heads} padded heads cannot hold {self.heads} heads in equal shards on {self.chips} "
                f"chips. Use a multiple of {self.chips} from {_round_up(self.heads, self.chips)} on."
            )

    @classmethod
    def fewest(cls, *, heads: int, head_dim: int, chips: int, kv_heads: int | None = None) -> "HeadLayout":
        return cls(heads, kv_heads or heads, head_dim, chips, _round_up(heads, chips))

    @property
    def padded_head_dim(self) -> int:
        return _round_up(self.head_dim, TILE)

    @property
    def heads_per_chip(self) -> int:
        return self.padded_heads // self.chips

    @cached_property
    def queries_per_kv(self) -> int:
        """The longest runs that the padded heads have room for, since they need the fewest copies."""
        lengths = (length for length in range(self.heads_per_chip, 0, -1) if self.heads_per_chip % length == 0)
        return next(run for run in lengths if self.kv_heads * _round_up(self._group, run) <= self.padded_heads)

    @property
    def stored_kv_heads(self) -> int:
        """Of all chips, with copies and padding."""
        return self.padded_heads // self.queries_per_kv

    @property
    def kv_heads_per_chip(self) -> int:
        return self.stored_kv_heads // self.chips

    @cached_property
    def query_order(self) -> tuple[int | None, ...]:
        """The true number of each padded query head, chip after chip. None is padding."""
        places = range(_round_up(self._group, self.queries_per_kv))
        order = [kv * self._group + at if at < self._group else None for kv in range(self.kv_heads) for at in places]
        return (*order, *[None] * (self.padded_heads - len(order)))

    @cached_property
    def kv_order(self) -> tuple[int | None, ...]:
        firsts = self.query_order[:: self.queries_per_kv]
        return tuple(None if head is None else head // self._group for head in firsts)

    def query_heads_of(self, chip: int) -> tuple[int | None, ...]:
        return self.query_order[chip * self.heads_per_chip : (chip + 1) * self.heads_per_chip]

    def kv_heads_of(self, chip: int) -> tuple[int | None, ...]:
        return self.kv_order[chip * self.kv_heads_per_chip : (chip + 1) * self.kv_heads_per_chip]

    def norm_eps(self, eps: float) -> float:
        """For an RMSNorm over padded heads, whose zeros lower the mean square. It goes with `padding.pad_norm`."""
        return eps * (self.head_dim / self.padded_head_dim)

    @property
    def _group(self) -> int:
        return self.heads // self.kv_heads


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
