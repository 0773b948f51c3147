"""What a plan tells its user: each value with its reason, and warnings."""

from dataclasses import dataclass
from typing import Literal

from shardwright.errors import FieldPath

Origin = Literal["planned", "pinned"]


@dataclass(frozen=True)
class Decision:
    name: str  # the manifest field that pins it, where there is one
    value: str | int | float | bool
    reason: str  # one line
    origin: Origin = "planned"


@dataclass(frozen=True)
class PlanWarning:
    """The plan works, but has a risk or a cost that its user may not expect."""

    message: str  # the cause and the way out, in lower case to follow the layer's name
    field: FieldPath = ()  # the manifest field to point at


def decide(name: str, value: str | int | float | bool, reason: str, *, pinned: bool = False) -> Decision:
    return Decision(name, value, reason, "pinned" if pinned else "planned")
