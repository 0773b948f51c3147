"""Times the planning of the whole hand table for both architectures, from cold. Needs neither ttnn nor torch."""

import sys
import time
from contextlib import suppress

from conv_cases import hand_table
from shardwright.errors import DoesNotFit
from shardwright.target.conv import ConvProblem, plan_conv
from shardwright.target.hardware import SYSTEMS

TARGET_SECONDS = 2.0
L1_SMALL_SIZE = 32768


def main() -> int:
    problems = [ConvProblem(*conv["input"], conv["out_channels"], padding=(1, 1, 1, 1)) for _, conv in hand_table()]
    chips = [SYSTEMS[name].chip for name in ("n150", "p150")]
    planned, start = 0, time.perf_counter()
    for chip in chips:
        for problem in problems:
            with suppress(DoesNotFit):
                plan_conv(problem, chip, chip.arch.l1_bytes - L1_SMALL_SIZE)
                planned += 1
    seconds, rows = time.perf_counter() - start, len(chips) * len(problems)
    print(f"{rows} convs in {seconds:.3f} s (target: {TARGET_SECONDS} s), {1000 * seconds / rows:.1f} ms each")
    print(f"{planned} have a plan, and the rest exceed DRAM")
    return int(seconds >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
