"""`shardwright generate`."""

import gc
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from shardwright.errors import Location, Problem, ShardwrightError, warn
from shardwright.files import output
from shardwright.files.cache import remember
from shardwright.files.manifest_paths import find_manifests
from shardwright.files.output import Change, Package
from shardwright.files.text import decode, read_bytes

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def run_generate(paths: Sequence[Path], root: Path, *, check: bool) -> int:
    packages = build_packages(find_manifests(paths))
    warn(warning for package in packages for warning in package.warnings)
    if check:
        return _report_stale(output.compare(packages, root), root)
    for name, changes in output.write(packages, root).items():
        counts = Counter("removed" if change.new is None else "written" for change in changes)
        summary = ", ".join(
            f"{count} {'files' if count > 1 else 'file'} {verb}" for verb, count in sorted(counts.items(), reverse=True)
        )
        click.echo(f"{root / name}: {summary or 'up to date'}")
    return 0


def build_packages(manifests: Sequence[Path]) -> list[Package]:
    """A package for every manifest, or the problems of them all."""
    packages = []
    sources: dict[str, Path] = {}
    problems: list[Problem] = []
    for path in manifests:
        try:
            package = build_package(path)
        except ShardwrightError as error:
            problems += error.problems
            continue
        packages.append(package)
        if (first := sources.setdefault(package.name.lower(), path)) != path:  # some file systems ignore case
            message = f"{first} also generates the package `{package.name}`. Give one of them another `name`."
            problems.append(Problem(message, Location(str(path))))
    if problems:
        raise ShardwrightError(problems)
    return packages


def build_package(path: Path) -> Package:
    text = decode(read_bytes(path), str(path))
    name, files, warnings, runtime = json.loads(remember(["package", path.name, text], lambda: _generate(text, path)))
    # The same text may have been cached from another folder, so only lines and columns are kept.
    problems = tuple(Problem(message, Location(str(path), *at)) for message, *at in warnings)
    return Package(name, files, problems, Package(*runtime) if runtime else None)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Plans and syntax trees are many small objects that stay alive. A search for cycles finds little to free."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_seldom()
def _generate(text: str, path: Path) -> str:
    # These imports take longer than a whole run that is served from the cache.
    from shardwright.emit import render_package, share_runtime
    from shardwright.manifest import parse_manifest
    from shardwright.passes.planner import plan_manifest

    manifest = parse_manifest(text, str(path))
    plan = plan_manifest(manifest)
    warnings = [(w.message, w.location.line, w.location.column) if w.location else (w.message,) for w in plan.warnings]
    files, runtime = render_package(plan), None
    if manifest.runtime == "shared":
        files, shared = share_runtime(files)
        runtime = [shared.name, shared.files]
    return json.dumps([plan.name, files, warnings, runtime])


def _report_stale(changes: dict[str, list[Change]], root: Path) -> int:
    for name, group in changes.items():
        for change in group:
            lines = (click.style(line, fg=_DIFF_COLOURS.get(line[0])) for line in change.diff())
            click.echo("".join(lines), nl=False)
            if change.is_blocked:
                click.echo(f"{change.path}: Shardwright did not write this. Move or delete it.", err=True)
        if not group:
            click.echo(f"{root / name}: up to date")
    if stale := [str(root / name) for name, group in changes.items() if group]:
        click.echo(f"Out of date: {', '.join(stale)}. Run the same command without --check.", err=True)
    return 1 if stale else 0
