"""A child process that runs ttnn, and leaves nothing behind however it ends."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from shardwright.verify.scratch import scratch_folder

EXIT_SECONDS = 30


@dataclass
class Child:
    process: "subprocess.Popen[bytes]"
    connection: Connection
    log: Path
    _read_to: int = 0

    def new_output(self) -> str:
        with self.log.open("rb") as file:
            file.seek(self._read_to)
            output = file.read()
        self._read_to += len(output)
        return output.decode(errors="replace")

    def cpu_seconds(self) -> float:
        """Its own, without the compiler's. Unlike the clock, this does not run faster on a busy machine."""
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def exit_status(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(EXIT_SECONDS)
        return self.process.returncode or 0


@contextmanager
def started(module: str) -> Iterator[Child]:
    """All that it writes is in one temporary folder, and the compilers that it starts are in its process group."""
    ours, theirs = Pipe()
    with ours, scratch_folder("shardwright-") as folder:
        log = folder / "log"
        with theirs, log.open("wb") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", module, str(theirs.fileno())],
                env={"TT_METAL_LOGS_PATH": str(folder), **os.environ, "TMPDIR": str(folder)},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield Child(process, ours, log)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
