"""Names that end in a number, as the copies of a block have."""


def follows(name: str, before: str) -> bool:
    """As `blocks.10` follows `blocks.9`."""
    stem, number = _parts(before)
    return bool(number) and name == f"{stem}{int(number) + 1}"


def run_name(first: str, last: str) -> str:
    """Such as `blocks.2-18`."""
    return f"{first}-{_parts(last)[1]}"


def _parts(name: str) -> tuple[str, str]:
    stem = name.rstrip("0123456789")
    return stem, name[len(stem) :]
