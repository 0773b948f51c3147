"""The settings of a compute kernel: a kind's defaults, with the manifest's pins over them."""

from shardwright.manifest.layer import Compute
from shardwright.steps.context import Context
from shardwright.steps.precision import EXACT, Work
from shardwright.target.hardware import WORMHOLE, Fidelity

HIFI4_WARNING = (
    "on Wormhole, `fidelity: hifi4` with fp32 accumulation meets a hardware fault, which puts rare values off by a "
    "power of two. Use `hifi3`, or leave `fidelity` out."
)


def compute_defaults(context: Context, work: Work) -> Compute:
    return context.preset.compute[work]


def compute_settings(context: Context, defaults: Compute = EXACT) -> Compute:
    pins = {name: value for name, value in context.compute if value is not None}
    return defaults.model_copy(update={**pins, "fidelity": math_fidelity(context, defaults)})


def math_fidelity(context: Context, defaults: Compute = EXACT) -> Fidelity:
    highest: Fidelity = "hifi3" if _hifi4_is_faulty(context, defaults) else "hifi4"
    return context.compute.fidelity or defaults.fidelity or highest


def pins_faulty_hifi4(context: Context, defaults: Compute = EXACT) -> bool:
    return context.compute.fidelity == "hifi4" and _hifi4_is_faulty(context, defaults)


def _hifi4_is_faulty(context: Context, defaults: Compute) -> bool:
    """Wormhole's multiplier errs with a float32 destination, most often in the fourth pass. ttnn avoids it too."""
    pinned = context.compute.fp32_accumulation
    return context.mesh.chip.arch == WORMHOLE and bool(defaults.fp32_accumulation if pinned is None else pinned)
