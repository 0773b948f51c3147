"""Runs jobs in child processes, since one process mocks one system, and since ttnn can crash or hang."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from shardwright.testing.verify.events import OPENING, Began, Finished, Note
from shardwright.testing.verify.results import CaseResult, unchecked
from shardwright.testing.verify.subject import Job

EXIT_SECONDS = 30
LOG_CHARACTERS = 400


@dataclass
class _Task:
    job: Job  # without the trials that have crashed
    results: list[CaseResult] = field(default_factory=list)


class Supervisor:
    def __init__(self, *, on_card: bool, patience: float, progress: Callable[[int, Job, Began], None]) -> None:
        """`patience` is the seconds that one stage may take. `progress` is also told how many jobs are done."""
        self.notes: list[str] = []
        self._on_card, self._patience, self._progress = on_card, patience, progress
        self._done = 0

    def run(self, jobs: Sequence[Job]) -> list[list[CaseResult]]:
        """The results of each job, in the order of its trials."""
        tasks = [_Task(job) for job in jobs]
        by_cluster: dict[object, list[_Task]] = {}
        for task in tasks:
            mesh = task.job.subject.mesh
            by_cluster.setdefault((mesh.system.name, mesh.chip), []).append(task)
        for waiting in by_cluster.values():
            while waiting:
                self._serve(waiting)
        return [_in_order(job, task.results) for job, task in zip(jobs, tasks, strict=True)]

    def _serve(self, waiting: list[_Task]) -> None:
        """Takes tasks off `waiting` until none is left, or until the child dies."""
        began = Began(None, OPENING)
        with _child() as (process, connection, log):
            try:
                connection.send(([task.job for task in waiting], self._on_card))
                while waiting and connection.poll(self._patience):
                    event = connection.recv()
                    if isinstance(event, Finished):
                        self._finish(waiting, event.results)
                        began = Began(None, OPENING)
                    elif isinstance(event, Note):
                        self.notes.append(event.text)
                    else:
                        began = event
                        self._progress(self._done, waiting[0].job, began)
                if not waiting and self._on_card:  # a card's driver should get to shut down in order
                    _exit_status(process)
                fate = (
                    f"nothing happened for {self._patience:g} s, so it was stopped as hung. "
                    "If it only needs longer, raise SHARDWRIGHT_VERIFY_TIMEOUT."
                )
            except (EOFError, ConnectionError):
                fate = _crash(process, log)
        if waiting:
            self._blame(waiting, began, f"in {began.stage}, {fate}")

    def _finish(self, waiting: list[_Task], results: list[CaseResult]) -> None:
        waiting.pop(0).results += results
        self._done += 1

    def _blame(self, waiting: list[_Task], began: Began, failure: str) -> None:
        """The module's other trials are left to the next child."""
        task = waiting[0]
        subject = task.job.subject
        results = unchecked(subject, failure)
        if began.trial is None or len(results) == 1:
            self._finish(waiting, results)
            while began.stage == OPENING and waiting and waiting[0].job.subject.mesh == subject.mesh:
                self._finish(waiting, unchecked(waiting[0].job.subject, failure))
        else:
            task.results.append(results[began.trial])
            others = subject.trials[: began.trial] + subject.trials[began.trial + 1 :]
            task.job = replace(task.job, subject=replace(subject, trials=others))


@contextmanager
def _child() -> Iterator[tuple["subprocess.Popen[bytes]", Connection, Path]]:
    """All that the child writes is in one temporary folder, which goes even if the child is killed."""
    ours, theirs = Pipe()
    with ours, tempfile.TemporaryDirectory(prefix="shardwright-", ignore_cleanup_errors=True) as folder:
        log = Path(folder, "log")
        with theirs, log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "shardwright.testing.verify.worker", str(theirs.fileno())],
                env={"TT_METAL_LOGS_PATH": folder, **os.environ, "TMPDIR": folder},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            yield process, ours, log
        finally:
            process.kill()
            process.wait()


def _exit_status(process: "subprocess.Popen[bytes]") -> int:
    with suppress(subprocess.TimeoutExpired):
        process.wait(EXIT_SECONDS)
    return process.returncode or 0


def _crash(process: "subprocess.Popen[bytes]", log: Path) -> str:
    status = _exit_status(process)
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    if status == -signal.SIGKILL:
        return "the process was killed, perhaps for lack of memory. Try --fit-only."
    last_words = " ".join(log.read_text(errors="replace").split())[-LOG_CHARACTERS:]
    return f"the process crashed ({cause})." + (f" Its last output: {last_words}" if last_words else "")


def _in_order(job: Job, results: list[CaseResult]) -> list[CaseResult]:
    order = [(trial.shape, trial.mode) for trial in job.subject.trials]
    return sorted(results, key=lambda result: order.index((result.shape, result.mode)))
