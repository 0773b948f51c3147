"""Runs black on the lines that need it.

Templates write one statement to a line, spaced as black would. Only those that are too long have to be laid out, and
many repeat, so this is several times faster than formatting whole files. A test holds it to the same result.
"""

import textwrap
from functools import lru_cache

from shardwright.render.literal import LINE_LENGTH

_EMPTY_BLOCK = "\n    pass\n"


def formatted(source: str) -> str:
    return "".join(_wrapped(line) if len(line) > LINE_LENGTH + 1 else line for line in source.splitlines(keepends=True))


@lru_cache(maxsize=4096)
def _wrapped(line: str) -> str:
    import black  # slow to import, and short code needs none

    statement = line.strip()
    indent = line[: line.index(statement)]
    mode = black.Mode(line_length=LINE_LENGTH - len(indent), target_versions={black.mode.TargetVersion.PY310})
    if statement.endswith(":"):
        text = black.format_str(statement + _EMPTY_BLOCK, mode=mode).removesuffix(_EMPTY_BLOCK) + "\n"
    else:
        text = black.format_str(statement, mode=mode)
    return textwrap.indent(text, indent)
