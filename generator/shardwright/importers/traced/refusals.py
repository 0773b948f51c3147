"""Says all that a model has and a manifest cannot, at once."""

import re
from collections import defaultdict
from collections.abc import Iterable

from shardwright.errors import Problem
from shardwright.importers.traced.program import Refusal

MAX_PATHS = 8  # in one message


def problems(refusals: Iterable[Refusal], model: str) -> list[Problem]:
    """The copies of a block share a message. `model` is the class of the whole."""
    alike: dict[object, list[Refusal]] = defaultdict(list)
    for its in refusals:
        alike[re.sub(r"\d+", "", its.site.path), its.site.location, its.op, its.cause].append(its)
    found = []
    for first, *others in alike.values():
        paths = [f"`{path}`" for path in dict.fromkeys(its.site.path for its in (first, *others))]
        listed = ", ".join(paths[:MAX_PATHS]) + (f" and {len(paths) - MAX_PATHS} more" if paths[MAX_PATHS:] else "")
        subject = f"{listed} ({first.site.scope[-1].cls})" if first.site.scope else model
        op = f" calls `{first.op}`" if first.op else ""
        found.append(Problem(f"{subject}{op}: {first.cause}", first.site.location))
    return found
