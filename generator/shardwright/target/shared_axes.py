"""Two roles on one axis. The planner then sees four axes, and only collectives and uploads know of the real two.

Axes 0 and 1 are the outer parts of the real ones, and 2 and 3 their inner parts, whose chips are neighbours.
With height and width on axis 1, a mesh of 2x4 is viewed as (2, 2, 1, 2).
"""

from math import isqrt, prod

Shape = tuple[int, ...]


def factors(chips: int) -> tuple[int, int]:
    """The outer and the inner part of a shared axis, as nearly equal as they can be."""
    outer = max(count for count in range(1, isqrt(chips) + 1) if chips % count == 0)
    return outer, chips // outer


def can_be_shared(chips: int) -> bool:
    return factors(chips)[0] > 1


def real_shape(view: Shape) -> tuple[int, int]:
    return prod(view[0::2]), prod(view[1::2])


def is_part(view: Shape, axis: int) -> bool:
    """Whether ttnn has no such axis."""
    return axis >= 2 or (len(view) > 2 and view[axis + 2] > 1)


def position_in_view(view: Shape, chip: Shape) -> Shape:
    if len(view) == 2:
        return chip
    (row, inner_row), (column, inner_column) = map(divmod, chip, view[2:])
    return row, column, inner_row, inner_column
