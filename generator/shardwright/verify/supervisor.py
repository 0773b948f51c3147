"""Runs jobs in child processes, since one process has one cluster, and since ttnn can crash or hang."""

import signal
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

from shardwright.errors import ShardwrightError
from shardwright.mock.ttnn_log import warnings_in
from shardwright.simulator.diagnosis import simulator_stop
from shardwright.verify.budget import hang_seconds
from shardwright.verify.child import Child, started
from shardwright.verify.events import OPENING, Began, Finished, Note, Refused
from shardwright.verify.levels import DEVICE
from shardwright.verify.results import CaseResult, unchecked
from shardwright.verify.scratch import blame_full_disk
from shardwright.verify.subject import Job

DEFAULT_PATIENCE = 1800  # seconds for one stage, such as a call
POLL_SECONDS = 1
LOG_CHARACTERS = 400

_IF_SLOW = "If it only needs longer, raise SHARDWRIGHT_VERIFY_TIMEOUT."


@dataclass
class _Task:
    job: Job  # without the trials that have crashed
    results: list[CaseResult] = field(default_factory=list)


class _Hung(Exception):
    pass


class Supervisor:
    def __init__(
        self, *, on_card: bool = False, patience: float | None, progress: Callable[[int, Job, Began], None]
    ) -> None:
        """`patience` is the seconds that one stage may take, if the user has set it.

        `progress` is also told how many jobs are done. `on_card` runs every job at the level of a device.
        """
        self.notes: list[str] = []
        self._on_card, self._patience, self._progress = on_card, patience, progress
        self._tasks: list[_Task] = []
        self._done = 0

    @property
    def results(self) -> list[list[CaseResult]]:
        """Of each job, as far as `run` has come."""
        return [task.results for task in self._tasks]

    def run(self, jobs: Sequence[Job]) -> list[list[CaseResult]]:
        """The results of each job, in the order of its trials."""
        if self._on_card:
            jobs = [replace(job, subject=replace(job.subject, level=DEVICE)) for job in jobs]
        self._tasks = [_Task(job) for job in jobs]
        by_cluster: dict[Hashable, list[_Task]] = {}
        for task in self._tasks:
            by_cluster.setdefault(task.job.subject.cluster, []).append(task)
        for waiting in by_cluster.values():
            while waiting:
                self._serve(waiting)
        return [_in_order(job, results) for job, results in zip(jobs, self.results, strict=True)]

    def _serve(self, waiting: list[_Task]) -> None:
        """Takes tasks off `waiting` until none is left, or until the child dies."""
        began, is_simulators = Began(None, OPENING), False
        level, done_before = waiting[0].job.subject.level.name, self._done
        with started("shardwright.verify.worker") as child:
            try:
                child.connection.send([task.job for task in waiting])
                while waiting:
                    event = self._next_event(child, waiting[0].job, began)
                    if isinstance(event, Finished):
                        for failure in filter(None, (result.failure for result in event.results)):
                            blame_full_disk(child.log.parent, failure)
                        self._note_warnings(child.new_output())
                        self._finish(waiting, event.results)
                        began = Began(None, OPENING)
                    elif isinstance(event, Note):
                        self.notes.append(event.text)
                    else:
                        began = event
                        self._progress(self._done, waiting[0].job, began)
                if level == "device":  # its driver should get to shut down in order
                    child.exit_status()
                return
            except _Hung as hung:
                self._note_warnings(child.new_output())
                fate = f"{hung}, so it was stopped as hung. {_IF_SLOW}"
            except (EOFError, ConnectionError):
                status, output = child.exit_status(), child.new_output()
                self._note_warnings(output)
                stop = simulator_stop(output, in_a_layer=began.stage != OPENING)
                fate, is_simulators = (str(stop), stop.is_simulators) if stop else (_crash(status, output), False)
            blame_full_disk(child.log.parent, fate)
        if level == "simulator" and began.stage == OPENING and self._done > done_before:
            return  # the mesh before was closing, so the next child tries again
        self._blame(waiting, began, f"in {began}, {fate}", is_simulators)

    def _next_event(self, child: Child, job: Job, began: Began) -> Began | Finished | Note:
        """A simulated kernel that hangs spins for ever, so the work that it may take has a limit too."""
        patience, start = self._patience or DEFAULT_PATIENCE, time.monotonic()
        spins = job.subject.level.name == "simulator" and began.call and not self._patience
        estimated = max(trial.simulation_seconds for trial in job.subject.trials)
        work_limit = hang_seconds(estimated, job.subject.mesh.chips)
        work_before = None
        while not child.connection.poll(POLL_SECONDS):
            if time.monotonic() - start > patience:
                raise _Hung(f"nothing happened for {patience:g} s")
            if spins:
                work_before = work_before or child.cpu_seconds()
                if child.cpu_seconds() - work_before > work_limit:
                    raise _Hung(f"its kernels had not finished after {work_limit:.0f} s of simulating")
        event: Began | Finished | Note | Refused = child.connection.recv()
        if isinstance(event, Refused):
            raise ShardwrightError(event.problems)
        return event

    def _note_warnings(self, output: str) -> None:
        self.notes += (f"ttnn warned: {text}" for text in warnings_in(output))

    def _finish(self, waiting: list[_Task], results: list[CaseResult]) -> None:
        waiting.pop(0).results += results
        self._done += 1

    def _blame(self, waiting: list[_Task], began: Began, failure: str, is_simulators: bool) -> None:
        """The module's other trials are left to the next child."""
        task = waiting[0]
        subject = task.job.subject
        results = unchecked(subject, failure, is_simulators)
        if began.trial is None or len(results) == 1:
            self._finish(waiting, results)
            while began.stage == OPENING and waiting and waiting[0].job.subject.mesh == subject.mesh:
                self._finish(waiting, unchecked(waiting[0].job.subject, failure, is_simulators))
        else:
            task.results.append(results[began.trial])
            others = subject.trials[: began.trial] + subject.trials[began.trial + 1 :]
            task.job = replace(task.job, subject=replace(subject, trials=others))


def _in_order(job: Job, results: list[CaseResult]) -> list[CaseResult]:
    by_case = {result.key: result for result in results}
    return [by_case[trial.key] for trial in job.subject.trials]


def _crash(status: int, output: str) -> str:
    if status == -signal.SIGKILL:
        return "the process was killed, perhaps for lack of memory. Try --fit-only."
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    last_words = " ".join(output.split())[-LOG_CHARACTERS:]
    return f"the process crashed ({cause})." + (f" Its last output: {last_words}" if last_words else "")
