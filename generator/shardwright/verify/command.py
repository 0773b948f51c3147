"""`shardwright verify`. This process plans and reports, and imports neither ttnn nor torch."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import click

from shardwright.emit import render_package
from shardwright.errors import ShardwrightError, warn
from shardwright.files.text import file_error
from shardwright.manifest import Manifest, find_manifests, load_manifest
from shardwright.manifest.scalars import did_you_mean, show
from shardwright.mock.runtime_root import CHECKED_RELEASE as CHECKED_TTNN
from shardwright.mock.tools import SFPI_RELEASES
from shardwright.passes.plan import Plan
from shardwright.passes.planner import plan_manifest
from shardwright.verify.against.request import compared_with
from shardwright.verify.events import OPENING
from shardwright.verify.interruption import Interrupted, interruptible
from shardwright.verify.levels import Level, choose_level
from shardwright.verify.packages import write_package
from shardwright.verify.progress import progress_display
from shardwright.verify.report import Report, Source
from shardwright.verify.results import CaseResult
from shardwright.verify.scratch import scratch_folder
from shardwright.verify.simulation import divide
from shardwright.verify.subject import Job, Values, subject_of
from shardwright.verify.supervisor import Supervisor
from shardwright.verify.weights import Checkpoint


def run_verify(paths: Sequence[Path], *, as_json: bool = False, **options: Any) -> int:
    """Prints the report, and gives the exit status. `options` are those of `verify`."""

    def print_report(report: Report) -> None:
        click.echo(report.as_json() if as_json else report.as_text())

    try:
        with interruptible():
            report = verify(paths, on_interruption=print_report, **options)
    except Interrupted as interruption:
        return interruption.exit_status
    print_report(report)
    return 0 if report.passed else 1


def verify(
    paths: Iterable[str | os.PathLike[str]],
    *,
    meshes: Collection[str] = (),
    modules: Collection[str] = (),
    checkpoint: Path | None = None,
    checkpoint_prefix: str | None = None,
    against: str | None = None,
    generated: Path | None = None,
    device: bool = False,
    fit_only: bool = False,
    all_values: bool = False,
    compile_kernels: bool = False,
    simulator: bool | str | os.PathLike[str] = False,
    on_interruption: Callable[[Report], None] = lambda report: None,
) -> Report:
    """Raises ShardwrightError for bad input. A layer that fails is in the report.

    Args:
        against: a source as `import` takes it, which then gives the weights, the inputs and the expected results.
        simulator: the folder of ttsim's libraries, or True for SHARDWRIGHT_SIMULATOR.
        on_interruption: gets what was finished, before the KeyboardInterrupt goes on.
    """
    if fit_only and simulator:
        raise ShardwrightError("--simulator is for computing values, and --fit-only computes none. Use --compile.")
    for flag, value in {"--all-values": all_values, "--checkpoint": checkpoint, "--against": against}.items():
        if fit_only and value:
            raise ShardwrightError(f"--fit-only computes no values, so leave it or {flag} out.")
    if against is not None and checkpoint:
        raise ShardwrightError("--against takes the weights from its source, so leave --checkpoint out.")
    if checkpoint_prefix is not None and checkpoint is None:
        raise ShardwrightError("--checkpoint-prefix needs --checkpoint.")
    level = choose_level(compile_kernels=compile_kernels, simulator=simulator, device=device)
    patience, plans = _patience(), _plan(paths, meshes or (), modules or ())
    warn(warning for plan in plans for warning in plan.warnings)
    weights = Checkpoint(checkpoint, checkpoint_prefix) if checkpoint else None
    values: Values = "none" if fit_only else "all" if all_values else "auto"
    if (version := metadata.version("ttnn")) != CHECKED_TTNN:
        click.echo(f"warning: Shardwright was checked with ttnn {CHECKED_TTNN}, and this is {version}.", err=True)
    with scratch_folder("shardwright-verify-") as scratch:
        whole_jobs = [
            job
            for index, plan in enumerate(plans)
            for job in _jobs(plan, _package(plan, generated, scratch / str(index)), values, weights, level, against)
        ]
        jobs, notes = _for_simulator(whole_jobs, all_values) if level.name == "simulator" else (whole_jobs, [])
        for note in notes:
            click.echo(note, err=True)
        notes += weights.notes if weights else ()
        if against is not None:
            notes.append(f"Values were compared with {against}, in float32, and not with Shardwright's reference.")

        def report() -> Report:
            return _report(level, version, whole_jobs, jobs, supervisor.results, [*notes, *supervisor.notes])

        with ExitStack() as display:
            supervisor = Supervisor(patience=patience, progress=display.enter_context(progress_display(len(jobs))))
            try:
                supervisor.run(jobs)
            except KeyboardInterrupt:
                display.close()
                on_interruption(report())
                raise
    return report()


def _for_simulator(jobs: Sequence[Job], at_any_cost: bool) -> tuple[list[Job], list[str]]:
    parts, notes = [], []
    for job in jobs:
        subjects, reasons = divide(job.subject, at_any_cost)
        parts += [replace(job, subject=subject) for subject in subjects]
        notes += reasons
    return parts, list(dict.fromkeys(notes))


def _report(
    level: Level,
    version: str,
    whole_jobs: Sequence[Job],
    jobs: Sequence[Job],
    by_job: Sequence[Sequence[CaseResult]],
    notes: list[str],
) -> Report:
    """Cases are in the manifests' order, however they were divided and run."""
    found = {
        (job.package, result.mesh, result.module, result.key): result
        for job, its_results in zip(jobs, by_job, strict=False)  # an interruption may come before the first
        for result in its_results
    }
    results: dict[str, list[CaseResult]] = {}
    unfinished = 0
    for job in whole_jobs:
        for trial in job.subject.trials:
            if result := found.get((job.package, job.subject.mesh.name, job.subject.module, trial.key)):
                results.setdefault(job.package.name, []).append(result)
            else:
                unfinished += 1
    unopened = [result.failure for result in found.values() if result.failure and OPENING in result.failure]
    if any("does not compile" in failure or "Compiler version probe failed" in failure for failure in unopened):
        notes.append(
            "SFPI cannot build ttnn's own firmware, which says nothing against the layers. See that it has the "
            f"version that ttnn's `tt_metal/sfpi-version` names, from {SFPI_RELEASES}."
        )
    elif level.name == "device" and unopened:
        notes.append(
            "Choose the mesh that this machine has with --mesh, and see that its `grid` is not larger than the chips'. "
            "A card also needs SFPI. With no card, leave out --device."
        )
    source = _source(level) if any(job.subject.level == level for job in jobs) else "mock"
    return Report(source, version, results, tuple(dict.fromkeys(notes)), level.name, unfinished)


def _patience() -> float | None:
    if not (text := os.environ.get("SHARDWRIGHT_VERIFY_TIMEOUT")):
        return None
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
    for name in names:
        if name not in known:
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


def _jobs(
    plan: Plan, package: Path, values: Values, weights: Checkpoint | None, level: Level, against: str | None
) -> Iterable[Job]:
    for mesh in plan.meshes:
        for module in mesh.modules:
            stored = weights.locate(module) if weights else {}
            subject = replace(subject_of(mesh, module, values, level), stored=stored)
            if against is not None:
                subject = compared_with(against, subject, module, is_alone=len(mesh.modules) == 1)
            yield Job(subject, package, plan.host_import if plan.host == "tt_dit" else None)


def _source(level: Level) -> Source:
    if not level.runs_kernels:
        return "mock"
    if level.name == "simulator" or os.environ.get("TT_METAL_SIMULATOR"):
        return "simulator"
    return "unwrapped mock" if os.environ.get("TT_METAL_MOCK_CLUSTER_DESC_PATH") else "device"
