"""What each `precision` sets. docs/figures.md has the errors on the simulator that these were chosen from."""

from typing import Literal, NamedTuple

from shardwright.manifest.layer import Compute, Precision
from shardwright.target.hardware import DType

Work = Literal["matmul", "conv", "attention", "normed_attention"]  # the last has a norm of its queries and keys

# With no fidelity, these get the highest that the chip computes correctly. Norms and sums have them at any precision,
# since arithmetic is not what bounds their kernels.
EXACT = Compute(fp32_accumulation=True, packer_accumulation=False, approximate=False)

_HIFI2 = Compute(fidelity="hifi2", fp32_accumulation=True, packer_accumulation=True, approximate=False)
_HIFI2_CONV = _HIFI2.model_copy(update={"packer_accumulation": False})  # its sums would take L1 from the slices
_LOFI = _HIFI2.model_copy(update={"fidelity": "lofi"})
# The exact exponential costs more than all the rest of attention.
_APPROXIMATE = _HIFI2.model_copy(update={"approximate": True})
# Without fp32 accumulation ttnn takes its streaming kernel, which always approximates the exponential. It rounds the
# scores to bfloat16, so its error grows with them, and only a norm keeps them small.
_STREAMING = _HIFI2.model_copy(update={"fp32_accumulation": False})


class Preset(NamedTuple):
    compute: dict[Work, Compute]
    matrix_dtype: DType = "bfloat16"  # of projections' weights
    gather_dtype: DType | None = None  # of activations that are gathered for a projection; None: the layer's own


PRESETS: dict[Precision, Preset] = {
    "accurate": Preset({"matmul": EXACT, "conv": EXACT, "attention": EXACT, "normed_attention": EXACT}),
    "balanced": Preset(
        {"matmul": _HIFI2, "conv": _HIFI2_CONV, "attention": _APPROXIMATE, "normed_attention": _STREAMING}
    ),
    "fast": Preset(
        {"matmul": _LOFI, "conv": _HIFI2_CONV, "attention": _STREAMING, "normed_attention": _STREAMING},
        "bfloat8_b",
        "bfloat8_b",
    ),
}
