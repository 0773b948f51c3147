"""Whether the host can afford to compute a case's values."""

from math import prod

from shardwright.passes.plan import ModulePlan
from shardwright.steps.records import LayerPlan

CALLS = 3  # a cold one, and two that are warm

SECONDS_FOR_EVERY_CALL = 5  # where one call takes longer, only one gets values
SECONDS_FOR_ONE_CALL = 60
HOST_BYTES = 4 << 30
TOO_MUCH_MEMORY = "values would take too much memory"

# For the mock and the reference together, fitted to runs on one core.
_SLOWDOWN = 6000  # against the chips' time at their peaks, with the default HiFi2
_SECONDS_PER_PROGRAM = 0.002
_BYTES_PER_VALUE = 20  # of one layer's input and output
_BYTES_PER_WEIGHT = 12


# For ttsim 1.10.0, without the compiler's time. Only an order of magnitude: in benchmarks/simulator_time.py, a call
# takes 0.04 to 10 times the estimate.
_SIMULATOR_SLOWDOWN = 800_000
_SIMULATOR_SECONDS_PER_PROGRAM = 0.05
SIMULATED_SECONDS_FOR_EVERY_CALL = 20
SIMULATED_SECONDS_FOR_ONE_CALL = 600
LEAST_HANG_SECONDS = 90  # for each chip
HANG_FACTOR = 30  # times the estimate for a whole call, that one of its ops may take


def valued_calls(module: ModulePlan, case: LayerPlan, chips: int) -> tuple[int, str | None]:
    """How many calls to compare with torch, and why none if so."""
    sizes = (sum(prod(value.spec.shape) for value in (*layer.inputs, *layer.outputs)) for _, layer in case.walk())
    weights = sum(prod(tensor.shape) for tensor in module.checkpoint)
    on_chips = 2 * case.peaks.dram_bytes * chips  # in float32
    if max(_BYTES_PER_VALUE * max(sizes), on_chips) + _BYTES_PER_WEIGHT * weights > HOST_BYTES:
        return 0, TOO_MUCH_MEMORY
    seconds = chips * (_work(case) * _SLOWDOWN + case.programs * _SECONDS_PER_PROGRAM)
    if seconds > SECONDS_FOR_ONE_CALL:
        return 0, "values would take too long"
    return (CALLS if seconds <= SECONDS_FOR_EVERY_CALL else 1), None


def simulation_seconds(case: LayerPlan, chips: int) -> float:
    """Of one call. One core of the host plays every core of every chip."""
    return chips * (_work(case) * _SIMULATOR_SLOWDOWN + case.programs * _SIMULATOR_SECONDS_PER_PROGRAM)


def hang_seconds(estimated: float, chips: int) -> float:
    return max(LEAST_HANG_SECONDS * chips, HANG_FACTOR * estimated)


def _work(case: LayerPlan) -> float:
    """A host does the arithmetic and moves the bytes. Cores that would wait or start up cost it little."""
    return sum(step.roofline for _, step in case.schedule())
