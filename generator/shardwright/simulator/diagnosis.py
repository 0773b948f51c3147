"""Reads the compiler's and the simulator's last words."""

import re
from dataclasses import dataclass

_BUILD_FAILED = re.compile(r"\w+ build failed|Failed to generate binaries for (?P<kernel>\S+)")
_COMPILER_ERROR = re.compile(r"^\W*(?:\S*/)?(?P<file>[\w.]+):(?P<line>\d+):\d+: (?:fatal )?error: (?P<text>.*)", re.M)
_SOURCE_LINE = re.compile(r"\n *\d+ \| +(.*)")
_REDUCED = re.compile(r"note: the comparison reduces to '(.*)'")
_LINKER_ERROR = re.compile(r"ld: (?!warning)(.*)")
_STOP = re.compile(r"^\[\d+\] ERROR: (\w+): (.*)", re.M)

# ttsim's own names for what the software must not do. Its other categories are gaps in the simulator.
_FORBIDDEN = ("UndefinedBehavior", "NonContractualBehavior", "UnpredictableValueUsed")
# Every kernel that unpacks 32 bits on Wormhole ends with this unused read, which works around a hardware fault.
_HARMLESS = (
    "tensix_unpacr: unpack_to_dst=0 in_data_format=0 out_data_format=0",  # float32
    "tensix_unpacr: unpack_to_dst=0 in_data_format=8",  # integers
)


def compile_error(message: str) -> str | None:
    """The first error in a compiler's log, which ttnn raises whole. None if `message` is no such log."""
    if not (failed := _BUILD_FAILED.search(message)):
        return None
    kernel = f"the kernel {failed['kernel']}" if failed["kernel"] else "a kernel"
    if error := _COMPILER_ERROR.search(message):
        text, source = error["text"], _SOURCE_LINE.match(message, error.end())
        if source and text == "static assertion failed":  # one without a message
            text += f" in `{source[1]}`"
        if reduced := _REDUCED.search(message, error.end()):
            text += f", with {reduced[1]}"
        return f"{kernel} does not compile: {text} ({error['file']}:{error['line']})"
    linker = _LINKER_ERROR.search(message)
    return f"{kernel} does not compile: {(linker[1] if linker else ' '.join(message.split()))[-400:]}"


@dataclass(frozen=True)
class Stop:
    category: str
    detail: str
    in_a_layer: bool  # and not in the firmware or the fabric, as a mesh opens

    @property
    def is_simulators(self) -> bool:
        return self.category not in _FORBIDDEN or self.detail in _HARMLESS or not self.in_a_layer

    def __str__(self) -> str:
        if self.is_simulators:
            return (
                f"the simulator stopped at something that it does not implement ({self.category}: {self.detail}). "
                "That says nothing against the layer: try a later ttsim, or --compile."
            )
        return (
            f"the simulator stopped a kernel that did what the hardware forbids ({self.category}: {self.detail}). "
            "The fault is in this call, and a card may give wrong values."
        )


def simulator_stop(log: str, in_a_layer: bool = True) -> Stop | None:
    found = _STOP.search(log)
    return Stop(found[1], found[2].strip(), in_a_layer) if found else None
