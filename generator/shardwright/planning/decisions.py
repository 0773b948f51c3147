"""A planned value, with the reason that `explain` and generated comments give for it."""

from dataclasses import dataclass
from typing import Literal

Origin = Literal["planned", "pinned"]


@dataclass(frozen=True)
class Decision:
    name: str  # the manifest field that pins it, where there is one
    value: str | int | float | bool
    reason: str  # one line
    origin: Origin = "planned"


def decide(name: str, value: str | int | float | bool, reason: str, *, pinned: bool = False) -> Decision:
    return Decision(name, value, reason, "pinned" if pinned else "planned")
