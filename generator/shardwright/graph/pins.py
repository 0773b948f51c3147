"""`pins`: fields for the inner layers whose dotted names match a pattern, in which `*` stands for any text."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from shardwright.errors import FieldPath, PlanError
from shardwright.manifest.kinds.conv import ConvTuning
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.overrides import overridden
from shardwright.manifest.scalars import did_you_mean, show

# These change how a layer is computed, and never what.
PINNABLE = frozenset(
    {
        *ConvTuning.model_fields,
        *("dtype", "weight_dtype", "precision", "compute", "sync", "collectives", "parallel", "fuse"),
        *("form", "norm_form"),
        *("input_placement", "output_placement", "input_layout", "output_layout", "matmul_blocks"),
        "conv3d_blocks",
        *("padded_heads", "q_chunk", "k_chunk", "cores", "subblock_w", "output_memory"),
    }
)
MAX_PATTERN_LENGTH = 400


@dataclass(frozen=True, eq=False)
class Pin:
    pattern: str
    fields: Mapping[str, Any]


# Each pin with the places in its pattern that the names so far can lead to. Copies of a block that no pattern tells
# apart get equal ones, and so share a plan.
Pending = tuple[tuple[Pin, frozenset[int]], ...]
Use = tuple[Pin, str | None]  # a field that some layer took, or None where a layer matched


def pins_of(spec: LayerSpec) -> Pending:
    for pattern, fields in spec.pins.items():
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise PlanError(f"a pattern may have {MAX_PATTERN_LENGTH} characters at most.", "pins", pattern)
        for name in fields:
            if name not in PINNABLE:
                advice = did_you_mean(name, PINNABLE) or f" The pins are {', '.join(sorted(PINNABLE))}."
                raise PlanError(f"{show(name)} cannot be pinned.{advice}", "pins", pattern, name)
    return tuple((Pin(pattern, fields), _past_stars(pattern, {0})) for pattern, fields in spec.pins.items())


def pinned(
    spec: LayerSpec, names: Iterable[str], pending: Pending, uses: set[Use], anew: Pending = ()
) -> tuple[LayerSpec, Pending]:
    """The layer that goes by `names`, with its pins, and what is pending for those in it. A later pin wins.

    The patterns of those `anew` may also begin within the layer.
    """
    inner, starts = [], dict(anew)
    for pin, places in pending:
        reached = frozenset().union(*(_advanced(pin.pattern, places, name) for name in names))
        if len(pin.pattern) in reached:
            fields = {name: value for name, value in pin.fields.items() if name in type(spec).model_fields}
            uses.update((pin, name) for name in (None, *fields))
            try:
                spec = overridden(spec, fields)
            except PlanError as error:
                raise PinError(pin, error) from None
        if below := _advanced(pin.pattern, reached, ".") | starts.get(pin, frozenset()):
            inner.append((pin, below))
    return spec, tuple(inner)


class PinError(Exception):
    """It passes the layers between, and is reported by the one whose `pins` have it."""

    def __init__(self, pin: Pin, error: PlanError) -> None:
        super().__init__(error.message)
        self.pin, self.error = pin, error.but(path=("pins", pin.pattern, *error.path))


def check_used(own: Pending, uses: set[Use], names: Iterable[str]) -> None:
    """`names` are those of the inner layers."""
    for pin, _ in own:
        if (pin, None) not in uses:
            known = [name for name, _ in zip(names, range(500), strict=False)]
            advice = did_you_mean(pin.pattern, known) or f" There are {', '.join(known[:12]) or 'none'}."
            raise PlanError(f"no inner layer matches {show(pin.pattern)}.{advice}", "pins", pin.pattern)
        for name in pin.fields:
            if (pin, name) not in uses:
                message = f"no layer that matches {show(pin.pattern)} has `{name}`."
                raise PlanError(
                    f"{message} To reach the layers in a block, end the pattern with `.*`.", "pins", pin.pattern, name
                )


def blamed_pin(spec: LayerSpec, error: PlanError) -> FieldPath | None:
    """The pin that gave the failing layer the field at fault."""
    for pattern, fields in reversed(spec.pins.items()):
        if error.field and error.field[0] in fields and fnmatchcase(error.layer, pattern):
            return ("pins", pattern, *error.field)
    return None


def _advanced(pattern: str, places: frozenset[int], text: str) -> frozenset[int]:
    for character in text:
        moved = {at + (pattern[at] != "*") for at in places if pattern[at : at + 1] in ("*", "?", character)}
        places = _past_stars(pattern, moved)
    return places


def _past_stars(pattern: str, places: set[int]) -> frozenset[int]:
    """A star may stand for nothing."""
    for at in sorted(places):
        while pattern[at : at + 1] == "*":
            at += 1
            places.add(at)
    return frozenset(places)
