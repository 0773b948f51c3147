"""Turns the signals that end a run into an exception, so that it can report and clean up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


@contextmanager
def interruptible() -> Iterator[None]:
    def interrupt(number: int, frame: FrameType | None) -> None:
        for each in SIGNALS:  # a second Ctrl-C must not cut the cleaning up short
            signal.signal(each, signal.SIG_IGN)
        raise Interrupted(number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (number for number in SIGNALS if signal.getsignal(number) != signal.SIG_IGN):
                stack.callback(signal.signal, number, signal.signal(number, interrupt))
        yield
