"""Generated code beside Tenstorrent's hand-written code and our own release, each priced by the same estimate.

    python benchmarks/against_upstream.py [NAME ...] [--profile] [--device]

Programs and bytes are counted from the calls that ttnn gets on the mock. Times are estimates, unless `--device` times
each contender on cards. It uses no trace, so it also gives the host's time, and compares no contender that waits for
the host. A NAME picks the contenders whose names contain it.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from shardwright.mock.measure import Kernel, Measurement
from shardwright.mock.opening import part_of_system
from shardwright.mock.patching import META_WEIGHTS
from shardwright.testing import measure, mock_mesh

# isort: split
# Importing `measure` has by now turned ttnn's logs away from the working directory.
import ttnn

from baselines import (
    channel_decoder,
    flux_block,
    generated,
    generated_flux_block,
    generated_llama_block,
    llama_block,
    spatial_decoder,
)

ROUNDS, RUNS = 5, 10
MOST_HOST_SHARE = 0.8  # of a time that still counts as that of the chips
MIB = 2**20
L1_SMALL_SIZE = 32768


class Contender(NamedTuple):
    shape: tuple[int, int]  # of a part of a T3K
    warm: Callable[[Any], Callable[[], None]]  # given the mesh, it gives a warm forward
    fabric: str = "line"
    work: int = 1  # what a time is divided by before it is compared


class Timing(NamedTuple):
    """In seconds, of one forward."""

    total: float
    host: float  # to issue its calls

    @property
    def waits_for_host(self) -> bool:
        return self.host > MOST_HOST_SHARE * self.total


class Target(NamedTuple):
    ours: str
    others: tuple[str, ...]  # the fastest of them counts
    least: float  # times as fast


def decoder_module(height: int = 1024, width: int = 1024) -> dict[str, Any]:
    sizes = {"input": [1, height // 8, width // 8, 16], "block_out_channels": [128, 256, 512, 512]}
    return {"kind": "vae_decoder", "layers_per_block": 2, **sizes}


def t3k(shape: tuple[int, int], **fields: Any) -> dict[str, Any]:
    return {"system": "t3k", "shape": list(shape), **fields}


def decoder(shape: tuple[int, int], height: int = 1024, width: int = 1024, **mesh: Any) -> Contender:
    document = generated.manifest(decoder_module(height, width), t3k(shape, **mesh))
    return Contender(shape, partial(generated.current, document), work=height * width)


def llama_layers(mode: str) -> dict[str, Contender]:
    """Upstream has two sets of precisions, for accuracy and for performance."""
    theirs, ours = getattr(llama_block, mode), getattr(generated_llama_block, mode)
    warm = {
        "upstream": theirs,
        "ours": ours,
        "ours, bfloat8_b gathers": partial(ours, precision="fast"),
        "upstream, 4 bits": partial(theirs, performance=True),
        "ours, 4 bits": partial(ours, performance=True),
    }
    return {f"Llama {mode}, {name}": Contender((1, 8), its, "ring") for name, its in warm.items()}


CONTENDERS = {
    "decoder, channel split": Contender(
        (1, 4), partial(channel_decoder.decoder, decoder_module(), t3k((1, 4))), work=1024**2
    ),
    "decoder, upstream": Contender((1, 4), spatial_decoder.decoder, work=1024**2),
    "decoder, release": Contender(
        (1, 4), partial(generated.released, generated.manifest(decoder_module(), t3k((1, 4)))), work=1024**2
    ),
    "decoder, ours": decoder((1, 4)),
    "decoder on 1x8": decoder((1, 8)),
    "decoder on 2x4": decoder((2, 4)),
    "decoder on 2x4, height and width": decoder((2, 4), parallel={"height": 0, "width": 1}),
    "decoder on 1x8, 1000x1000": decoder((1, 8), 1000, 1000),
    "decoder on 2x4, 1080x1000": decoder((2, 4), 1080, 1000),
    "FLUX, upstream": Contender((2, 4), flux_block.block),
    "FLUX, upstream's newest": Contender((2, 4), flux_block.newest_block),
    "FLUX, ours": Contender((2, 4), generated_flux_block.block),
    **llama_layers("prefill"),
    **llama_layers("decode"),
}
TARGETS = [
    Target("decoder, ours", ("decoder, upstream",), 1.3),
    Target("decoder, ours", ("decoder, release",), 1.6),
    *(Target(name, ("decoder on 1x8",), 1 / 1.3) for name in CONTENDERS if name.startswith("decoder on 2x4")),
    Target("decoder on 1x8, 1000x1000", ("decoder on 1x8",), 1 / 1.3),
    Target("FLUX, ours", ("FLUX, upstream", "FLUX, upstream's newest"), 1),
    *(
        Target(name, (name.replace("ours", "upstream").removesuffix(", bfloat8_b gathers"),), 1)
        for name in CONTENDERS
        if name.startswith("Llama") and "ours" in name
    ),
]


def counted(contender: Contender) -> Measurement:
    with mock_mesh(
        "t3k", contender.shape, fabric=contender.fabric, l1_small_size=L1_SMALL_SIZE, values=False
    ) as device:
        forward = contender.warm(device)
        with measure(device) as found:
            forward()
    return found


def timed(contender: Contender) -> Timing:
    with part_of_system(contender.shape, contender.fabric, L1_SMALL_SIZE) as device, warnings.catch_warnings():
        warnings.filterwarnings("ignore", META_WEIGHTS)
        return timing_of(contender.warm(device), partial(ttnn.synchronize_device, device))


def timing_of(
    forward: Callable[[], None], wait: Callable[[], None], clock: Callable[[], float] = time.perf_counter
) -> Timing:
    """Forwards follow each other without a wait, as layers do. Only the first finds the chips' queue empty."""
    rounds = []
    wait()
    for _ in range(ROUNDS):
        start = clock()
        forward()
        host = clock() - start
        for _ in range(RUNS - 1):
            forward()
        wait()
        rounds.append(((clock() - start) / RUNS, host))
    return Timing(*map(statistics.median, zip(*rounds, strict=True)))


def print_profile(kernels: list[Kernel]) -> None:
    """By op and first operand, longest first."""
    groups = defaultdict(list)
    for kernel in kernels:
        groups[kernel.op, kernel.shapes[:2], kernel.cost.bound].append(kernel.cost.seconds)
    for (op, shapes, bound), times in sorted(groups.items(), key=lambda item: -sum(item[1])):
        operands = " ".join("x".join(map(str, shape)) for shape in shapes)
        print(f"    {1000 * sum(times):8.3f} ms {len(times):3} x {op:42} {bound:10} {operands}")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--profile", action="store_true", help="list where each one's estimated time goes")
    either.add_argument("--device", action="store_true", help="run on a T3K, and measure real time")
    options = parser.parse_args(arguments)
    for part in options.names:
        if not any(part in name for name in CONTENDERS):
            parser.error(f"no contender's name has {part!r}. They are: {'; '.join(CONTENDERS)}")
    chosen = [name for name in CONTENDERS if any(part in name for part in options.names or [""])]
    seconds = {}
    columns = "ms on cards  ms of the host" if options.device else "estimated ms  unbacked  programs  MiB received"
    print(f"{'per warm forward':40}{columns}")
    for name in chosen:
        if options.device:
            timing = timed(CONTENDERS[name])
            remark = "  waits for the host, and is not compared" if timing.waits_for_host else ""
            print(f"{name:40}{1000 * timing.total:11.3f}{1000 * timing.host:16.3f}{remark}", flush=True)
            seconds |= {} if remark else {name: timing.total}
            continue
        found = counted(CONTENDERS[name])
        seconds[name] = found.seconds
        unbacked = sum(kernel.cost.seconds for kernel in found.kernels if not kernel.cost.is_backed) / found.seconds
        figures = f"{1000 * found.seconds:12.3f}{unbacked:10.0%}{found.programs:10}{found.received_bytes / MIB:14.2f}"
        print(f"{name:40}{figures}", flush=True)
        if options.profile:
            print_profile(found.kernels)
    each = {name: found / CONTENDERS[name].work for name, found in seconds.items()}
    misses = 0
    for ours, others, least in TARGETS:
        if {ours, *others} <= each.keys():
            best = min(others, key=each.__getitem__)
            gain = each[best] / each[ours]
            misses += gain < least
            print(f"`{ours}` is {gain:.2f} times as fast as `{best}` (at least {least:.2f})")
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
