"""Amounts of memory and time, as messages give them."""

KIB, MIB, GIB = 2**10, 2**20, 2**30
FREE_L1_ADVICE = "Lower `l1_reserve` or `l1_small_size` if the pipeline allows it."


def size_text(size: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size:.0f} bytes"


def time_text(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, name in ((1, "s"), (1e-3, "ms")):
        if seconds >= unit:
            return f"{seconds / unit:.2f} {name}"
    return f"{seconds * 1e6:.1f} us"
