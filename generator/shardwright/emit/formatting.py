"""Lays out generated code."""

from shardwright.emit.literal import LINE_LENGTH


def formatted(source: str) -> str:
    import black  # slow to import

    return black.format_str(source, mode=black.Mode({black.mode.TargetVersion.PY310}, LINE_LENGTH))
