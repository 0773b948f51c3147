"""Names the variables of a `forward`."""

from collections import defaultdict
from collections.abc import Mapping
from heapq import heappop, heappush
from itertools import count


class Variables:
    """Gives each value the first spelling of its name that no live value has.

    Spellings that are in use wait in a heap, so that thousands of live skip connections cost no search.
    """

    def __init__(self, arguments: Mapping[str, int]) -> None:
        """`arguments` gives the step that last uses each."""
        self._last_use = dict(arguments)
        self._untried: dict[str, count[int]] = defaultdict(lambda: count(1))
        self._in_use: dict[str, list[tuple[int, int]]] = defaultdict(list)  # heaps of (last use, spelling)
        self._released: dict[str, list[int]] = defaultdict(list)  # heaps of spellings

    def take(self, name: str, step: int, last_use: int) -> str:
        """For a result of `step`. Steps must come in order."""
        in_use, released = self._in_use[name], self._released[name]
        while in_use and in_use[0][0] <= step:
            heappush(released, heappop(in_use)[1])
        while True:
            number = heappop(released) if released else next(self._untried[name])
            variable = _spelling(name, number)
            is_free = self._last_use.get(variable, 0) <= step  # another name may be spelt so too
            if is_free:
                self._last_use[variable] = last_use
            heappush(in_use, (self._last_use[variable], number))
            if is_free:
                return variable


def _spelling(name: str, number: int) -> str:
    if number == 2:
        return "y" if name == "x" else f"next_{name}"
    return name if number == 1 else f"{name}_{number}"
