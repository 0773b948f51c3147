"""What the ops that are made of plain arithmetic share: their working dtype, their steps, and their needs of L1."""

from dataclasses import replace

from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression, call, dtype_name
from shardwright.target.hardware import DType

MATMUL_L1_BYTES = 128 * 1024  # ttnn sizes a matmul's blocks by the L1 that is free, down to about this
SUM_L1_BYTES = 64 * 1024


def unblocked(dtype: DType) -> DType:
    """For weights and intermediate results, where bfloat8_b's shared exponents would lose too much."""
    return "bfloat16" if dtype == "bfloat8_b" else dtype


def binary(
    b: Builder,
    function: str,
    x: Value,
    other: Expression,
    name: str,
    *,
    dtype: DType | None = None,
    before: Expression = None,
    after: Expression = None,
) -> Value:
    """`after(ttnn.<function>(before(x), other))` in one program. `other` broadcasts, and may have another dtype."""
    spec = replace(x.spec, dtype=dtype or x.spec.dtype).soiled()
    options = {
        "input_tensor_a_activations": before,
        "activations": after,
        "dtype": None if spec.dtype == x.spec.dtype else dtype_name(spec.dtype),
    }
    expression = call(f"ttnn.{function}", x, other, **{key: value for key, value in options.items() if value})
    widest = replace(spec, dtype="float32")
    return b.emit(function, expression, spec, name, l1_bytes=on_chip.stream_l1_bytes(x.spec, spec, widest, widest))
