"""The child process. It is given jobs for one cluster, and tells its parent of each stage before it begins."""

import ctypes
import signal
import sys
import warnings
from multiprocessing.connection import Connection
from typing import Any

from shardwright.errors import ShardwrightError
from shardwright.mock.errors import HazardWarning
from shardwright.mock.runtime_root import quieten_ttnn
from shardwright.verify.devices import open_mesh
from shardwright.verify.events import OPENING, Began, Finished, Note, Refused
from shardwright.verify.packages import can_import, import_mesh
from shardwright.verify.results import describe_error, unchecked
from shardwright.verify.subject import Job

PR_SET_PDEATHSIG = 1
LOADING_SOURCE = "loading the source"


def main(descriptor: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # a hung kernel must not outlive a killed parent
    quieten_ttnn()
    sys.dont_write_bytecode = True  # the package may be the user's own copy
    with Connection(descriptor) as parent:
        _report_hazard_warnings(parent)
        for job in parent.recv():
            _run(job, parent)


def _report_hazard_warnings(parent: Connection) -> None:
    """This process prints into a log that nobody sees."""
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **options: Any) -> None:
        if issubclass(category, HazardWarning):
            parent.send(Note(f"The mock warned: {message}"))
        else:
            show_others(message, category, *where, **options)

    warnings.showwarning = show


def _run(job: Job, parent: Connection) -> None:
    """Each module has the mesh to itself, so that one which fails leaves nothing behind for the next."""
    subject, stage, is_reported = job.subject, OPENING, False
    parent.send(Began(None, stage))
    try:
        with open_mesh(subject.mesh, level=subject.level, values=subject.has_values) as device:
            from shardwright.verify.check import ModuleCheck
            from shardwright.verify.language import check_for

            parent.send(Began(None, stage := "importing the generated code"))
            layer_class = _layer_class(job, parent)
            if subject.against and check_for(subject.spec) is ModuleCheck:
                from shardwright.verify.against.check import SourceCheck

                parent.send(Began(None, stage := LOADING_SOURCE))
                check: ModuleCheck = SourceCheck(subject, device, layer_class, parent.send)
            else:
                check = check_for(subject.spec)(subject, device, {}, progress=parent.send)
            results = check.run(layer_class)
            del check
            if is_reported := subject.level.name == "simulator":  # ttsim may stop as a fabric closes
                parent.send(Finished(results))
            else:
                parent.send(Began(None, stage := "closing the mesh"))
    except Exception as error:
        if is_reported:
            raise
        if stage in (OPENING, LOADING_SOURCE) and isinstance(error, ShardwrightError):  # no fault of a layer
            parent.send(Refused(error.problems))
        results = unchecked(subject, f"in {stage}, {describe_error(error)}")
    if not is_reported:
        parent.send(Finished(results))


def _layer_class(job: Job, parent: Connection) -> type:
    absent = job.host_import if job.host_import and not can_import(job.host_import) else None
    if absent:
        parent.send(Note(f"{absent} cannot be imported from here, so Shardwright's own `Module` stood in for it."))
    layer_class: type = getattr(import_mesh(job.package, job.subject.mesh.name, absent), job.subject.module)
    return layer_class


if __name__ == "__main__":
    main(int(sys.argv[1]))
