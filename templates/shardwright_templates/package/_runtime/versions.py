"""Which releases of ttnn the plans were checked on."""

import warnings
from importlib import metadata

CHECKED_TTNN = ("0.81.1",)


def warn_of_unchecked_ttnn() -> None:
    try:
        version = metadata.version("ttnn")
    except metadata.PackageNotFoundError:
        version = "a build without a version"
    if version not in CHECKED_TTNN:
        warnings.warn(
            f"These layers were planned for ttnn {' and '.join(CHECKED_TTNN)}, and this is {version}. "
            "Run `shardwright verify` to see whether they still fit.",
            stacklevel=2,
        )
