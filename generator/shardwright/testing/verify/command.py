"""`shardwright verify`. This process plans and reports, and imports neither ttnn nor torch."""

import os
import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import click

from shardwright.commands.results import warn
from shardwright.errors import ShardwrightError
from shardwright.manifest import Manifest, find_manifests, load_manifest
from shardwright.manifest.scalars import did_you_mean, show
from shardwright.planning.plan import Plan
from shardwright.planning.planner import plan_manifest
from shardwright.render import render_package
from shardwright.testing.verify.events import OPENING
from shardwright.testing.verify.packages import write_package
from shardwright.testing.verify.progress import progress_display
from shardwright.testing.verify.report import Report, Source
from shardwright.testing.verify.results import CaseResult
from shardwright.testing.verify.subject import Job, Values, subject_of
from shardwright.testing.verify.supervisor import Supervisor
from shardwright.testing.verify.weights import Checkpoint
from shardwright.text_files import file_error

CHECKED_TTNN = "0.81.1"
DEFAULT_PATIENCE = 1800  # seconds for one stage, such as a call


def run_verify(paths: Sequence[Path], *, as_json: bool = False, **options: object) -> int:
    """Prints the report, and gives the exit status. `options` are those of `verify`."""
    report = verify(paths, **options)  # type: ignore[arg-type]
    click.echo(report.as_json() if as_json else report.as_text())
    return 0 if report.passed else 1


def verify(
    paths: Iterable[str | os.PathLike[str]],
    *,
    meshes: Collection[str] = (),
    modules: Collection[str] = (),
    checkpoint: Path | None = None,
    checkpoint_prefix: str | None = None,
    generated: Path | None = None,
    device: bool = False,
    fit_only: bool = False,
    all_values: bool = False,
) -> Report:
    """Raises ShardwrightError for bad input. A layer that fails is in the report."""
    if fit_only and (all_values or checkpoint):
        raise ShardwrightError(
            f"--fit-only computes no values, so leave it or --{'all-values' if all_values else 'checkpoint'} out."
        )
    if checkpoint_prefix is not None and checkpoint is None:
        raise ShardwrightError("--checkpoint-prefix needs --checkpoint.")
    patience, plans = _patience(), _plan(paths, meshes or (), modules or ())
    warn(warning for plan in plans for warning in plan.warnings)
    weights = Checkpoint(checkpoint, checkpoint_prefix) if checkpoint else None
    values: Values = "none" if fit_only else "all" if all_values else "auto"
    if (version := metadata.version("ttnn")) != CHECKED_TTNN:
        click.echo(f"warning: Shardwright was checked with ttnn {CHECKED_TTNN}, and this is {version}.", err=True)
    with tempfile.TemporaryDirectory(prefix="shardwright-verify-") as scratch:
        jobs = [
            job
            for index, plan in enumerate(plans)
            for job in _jobs(plan, _package(plan, generated, Path(scratch, str(index))), values, weights)
        ]
        with progress_display(len(jobs)) as progress:
            supervisor = Supervisor(on_card=device, patience=patience, progress=progress)
            by_job = supervisor.run(jobs)
    results: dict[str, list[CaseResult]] = {}
    for job, its_results in zip(jobs, by_job, strict=True):
        results.setdefault(job.package.name, []).extend(its_results)
    notes = [*(weights.notes if weights else ()), *supervisor.notes]
    if device and any(OPENING in (result.failure or "") for its_results in by_job for result in its_results):
        notes.append("Choose the mesh that this machine has with --mesh. With no card, leave out --device.")
    return Report(_source(device), version, results, tuple(dict.fromkeys(notes)))


def _patience() -> float:
    text = os.environ.get("SHARDWRIGHT_VERIFY_TIMEOUT") or str(DEFAULT_PATIENCE)
    if not text.isdecimal() or not 0 < int(text) < 10**6:
        raise ShardwrightError(f"SHARDWRIGHT_VERIFY_TIMEOUT is {show(text)}. Set it to whole seconds, such as 3600.")
    return int(text)


def _plan(paths: Iterable[str | os.PathLike[str]], meshes: Collection[str], modules: Collection[str]) -> list[Plan]:
    """A name has to be in one of the manifests, and not in each."""
    manifests = [load_manifest(path) for path in find_manifests(paths)]
    _require_known("mesh", meshes, [name for manifest in manifests for name in manifest.meshes])
    manifests = [manifest for manifest in manifests if not meshes or manifest.meshes.keys() & meshes]
    _require_known("module", modules, [name for manifest in manifests for name in _module_names(manifest)])
    manifests = [manifest for manifest in manifests if not modules or set(_module_names(manifest)) & set(modules)]
    return [plan_manifest(manifest, meshes or None, modules or None) for manifest in manifests]


def _module_names(manifest: Manifest) -> Collection[str]:
    return next(iter(manifest.modules.values()))


def _require_known(noun: str, names: Collection[str], known: Sequence[str]) -> None:
    for name in (name for name in names if name not in known):
        advice = did_you_mean(name, known) or f" Choose from {', '.join(dict.fromkeys(known))}."
        raise ShardwrightError(f"there is no {noun} {show(name)} to verify.{advice}")


def _package(plan: Plan, generated: Path | None, scratch: Path) -> Path:
    if generated is None:
        write_package(render_package(plan, formatted=False), scratch / plan.name)
        return scratch / plan.name
    for name in ("__init__", *(mesh.mesh.name for mesh in plan.meshes)):
        if not os.path.isfile(file := generated / plan.name / f"{name}.py"):
            raise file_error(
                file, f"is not there. Run `shardwright generate -o {generated}`, or leave out --generated."
            )
    return generated.absolute() / plan.name


def _jobs(plan: Plan, package: Path, values: Values, weights: Checkpoint | None) -> Iterable[Job]:
    for mesh in plan.meshes:
        for module in mesh.modules:
            subject = replace(subject_of(mesh, module, values), stored=weights.locate(module) if weights else {})
            yield Job(subject, package, plan.host_import if plan.host == "tt_dit" else None)


def _source(device: bool) -> Source:
    if not device:
        return "mock"
    return "unwrapped mock" if os.environ.get("TT_METAL_MOCK_CLUSTER_DESC_PATH") else "device"
