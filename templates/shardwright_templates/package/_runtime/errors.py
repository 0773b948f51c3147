"""What generated layers raise."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class Unplanned(ValueError):
    """A mesh or a tensor is not one that the layer was planned for."""


class LoadingError(ValueError):
    """Weights are not those that the layer takes."""


class OutOfMemory(RuntimeError):
    """A chip had less memory free than the plan counted on."""


def some(names: Sequence[str], shown: int = 12) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def explain_memory(error: BaseException, doing: str) -> None:
    """Raises OutOfMemory if that is what `error` says. ttnn has no such class, so its text is all we can go by."""
    if isinstance(error, OutOfMemory):
        raise OutOfMemory(f"in {doing} {error}") from error.__cause__
    message = f"{error} {error.__cause__}"  # tt_dit wraps what is raised while a child loads
    if "Out of Memory" in message and "L1_SMALL" in message:
        advice = "L1_SMALL. Open the device with a larger `l1_small_size`, set the same"
    elif "Out of Memory" in message and "DRAM" in message:
        advice = "DRAM. Free what else the chips hold, or set `dram_reserve` to that much"
    elif "Out of Memory" in message or "clash with L1 buffers" in message or "beyond max L1 size" in message:
        advice = "L1. The pipeline keeps more there than was planned: raise `l1_reserve`"
    else:
        return
    raise OutOfMemory(f"{doing} ran out of {advice} for this mesh in the manifest, and generate again.") from error


@contextmanager
def explaining_memory(doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        explain_memory(error, doing)
        raise
