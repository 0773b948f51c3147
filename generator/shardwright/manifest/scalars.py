"""What a word in a manifest means, and how messages quote one."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any

Scalar = str | int | float | bool | None

_DIGITS = r"(?:0|[1-9](?:_?[0-9]){0,39})"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WORDS: dict[str, Scalar] = {"": None, "~": None, "null": None, "true": True, "false": False}
_LONGEST_SHOWN = 60
# What other software calls our words, where the spelling gives no clue. Both sides are folded.
_OTHER_NAMES = {
    **{"t3000": "t3k", "loudbox": "t3k", "tg": "galaxy"},
    **{"fp32": "float32", "bfp8": "bfloat8b", "swish": "silu", "gelupytorchtanh": "gelutanh"},
    **{"tp": "tensor", "channels": "tensor", "sp": "sequence", "dp": "batch", "data": "batch", "cfg": "batch"},
    **{"numheads": "heads", "numattentionheads": "heads", "numkeyvalueheads": "kvheads", "numgroups": "groups"},
    **{"intermediatesize": "hiddenfeatures", "epsilon": "eps", "elementwiseaffine": "affine"},
    **{"cat": "concat", "pixelshuffle": "depthtospace", "pixelunshuffle": "spacetodepth", "interpolate": "upsample"},
}


def read_scalar(text: str) -> Scalar:
    """Only what every reader takes the same way is a number or a boolean. The rest stays text."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)


def fold(word: str) -> str:
    """A spelling under which `RMSNorm`, `rms-norm` and `rms_norm` are the same word."""
    return re.sub(r"[-_ ]", "", word.lower())


def show(value: Any) -> str:
    """A value for a message: short, on one line, and with invisible characters spelled out."""
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list | tuple):
        return f"a list of {len(value)}"
    if value is None:
        return "nothing"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    text = ascii(text[:_LONGEST_SHOWN])[1:-1] + ("..." if len(text) > _LONGEST_SHOWN else "")
    return f"`{text}`" if isinstance(value, str) else text


def printable(text: str) -> str:
    """With line ends and other control characters spelled out."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def some(items: Sequence[str], shown: int, separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    return separator.join(items[:shown]) + (f" and {len(items) - shown} more" if len(items) > shown else "")


def nearest(word: object, choices: Iterable[str]) -> str | None:
    by_fold = {fold(choice): choice for choice in choices}
    folded = fold(str(word)[:_LONGEST_SHOWN])
    if _OTHER_NAMES.get(folded) in by_fold:
        return by_fold[_OTHER_NAMES[folded]]
    close = difflib.get_close_matches(folded, by_fold, n=1, cutoff=0.65)
    close = close or [choice for choice in by_fold if len(folded) >= 3 and choice.startswith(folded)]
    if not close and len(folded) >= 4:  # a misspelt first word, as `kernal` is for `kernel_size`
        close = [choice for choice in by_fold if difflib.get_close_matches(folded, [choice[: len(folded)]], cutoff=0.8)]
    return by_fold[close[0]] if close else None


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no choice is near."""
    match = nearest(word, choices)
    return f" Did you mean `{match}`?" if match else ""
