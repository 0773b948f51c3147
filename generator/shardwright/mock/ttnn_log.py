"""ttnn's log, which it writes to standard output. Its warnings matter, but for those that our own cluster causes."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

STDOUT = 1

# ttnn colours its log on a terminal, and also in a file where a variable such as CI is set.
_COLOUR = r"\x1b\[[\d;]*m"
_ENTRY = re.compile(rf"^(?=(?:{_COLOUR})?\d\d\d\d-\d\d-\d\d [\d:.]+(?:{_COLOUR})? \|)", re.M)
_WARNING = re.compile(r"[^|]*\| warning +\|[^|]*\| (.*?)(?: \(\w+\.[ch]pp:\d+\))?$", re.M)
_OF_OUR_CLUSTER = re.compile(
    r"using mock cluster descriptor|inconsistent \w+ harvesting|Physical Grouping Descriptor"
    r"|Overrode compute_with_storage|subset of mmio devices"
)


def warnings_in(output: str) -> list[str]:
    return [found[1] for entry in _entries(re.sub(_COLOUR, "", output)) if (found := _WARNING.match(entry))]


@contextmanager
def without_cluster_warnings() -> Iterator[None]:
    """Holds back what is printed inside the block, and prints the rest of it afterwards."""
    sys.stdout.flush()
    with tempfile.TemporaryFile("w+", errors="replace") as held, open(os.dup(STDOUT), "w") as original:
        os.dup2(held.fileno(), STDOUT)
        try:
            yield
        finally:
            os.dup2(original.fileno(), STDOUT)
            held.seek(0)
            original.writelines(_entries(held.read()))


def _entries(output: str) -> Iterator[str]:
    return (entry for entry in _ENTRY.split(output) if not _OF_OUR_CLUSTER.search(entry.partition("\n")[0]))
