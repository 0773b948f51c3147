"""Shows on standard error what a long run is doing."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from shardwright.target.placement import shape_text
from shardwright.verify.events import Began
from shardwright.verify.subject import Job

QUIET_SECONDS = 10  # in a log, each module gets a line, and a stage only after this long without one


@contextmanager
def progress_display(total: int) -> Iterator[Callable[[int, Job, Began], None]]:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    last_job, last_time = None, 0.0

    def text(done: int, job: Job, began: Began) -> str:
        subject = job.subject
        shape = "" if began.trial is None else f", input {shape_text(subject.trials[began.trial].shape)}"
        return f"({done + 1}/{total}) {subject.module} on mesh {subject.mesh.name}{shape}: {began}"

    def log(done: int, job: Job, began: Began) -> None:
        nonlocal last_job, last_time
        if done != last_job or time.monotonic() - last_time > QUIET_SECONDS:
            console.print(text(done, job, began))
            last_job, last_time = done, time.monotonic()

    if console.is_terminal:
        with console.status("starting ttnn") as status:
            yield lambda done, job, began: status.update(text(done, job, began))
    else:
        yield log
