"""Golden tests of your own manifests, for pytest or any runner that takes an AssertionError for a failure."""

import os
from pathlib import Path
from typing import Any

from shardwright.cli.generate import build_packages
from shardwright.files import output
from shardwright.files.manifest_paths import find_manifests
from shardwright.verify.command import verify
from shardwright.verify.report import Report

StrPath = str | os.PathLike[str]


def assert_up_to_date(manifests: StrPath, generated: StrPath = "generated") -> None:
    """The packages in `generated` are what the manifest, or the folder of them, yields now.

    With SHARDWRIGHT_ACCEPT=1 in the environment, they are rewritten to be so.
    """
    __tracebackhide__ = True
    packages = build_packages(find_manifests([manifests]))
    if os.environ.get("SHARDWRIGHT_ACCEPT") == "1":
        output.write(packages, Path(generated))
    changes = output.compare(packages, Path(generated))
    if diff := "".join(line for group in changes.values() for change in group for line in change.diff()):
        raise AssertionError(f"{generated} is out of date. To accept this, run with SHARDWRIGHT_ACCEPT=1.\n{diff}")


def assert_verified(manifests: StrPath, generated: StrPath | None = None, **options: Any) -> Report:
    """`shardwright verify` passes. `options` are the command's, such as `meshes=["tp4"]` and `fit_only=True`.

    ttnn runs in child processes, so tests may mix systems. Assert on the report's `cases` to hold on to a figure.
    """
    __tracebackhide__ = True
    report = verify([manifests], generated=None if generated is None else Path(generated), **options)
    if not report.passed:
        raise AssertionError(f"{manifests} failed verification.\n{report.as_text()}")
    return report
