"""Matrix products."""

from typing import Any

import torch

from shardwright.mock.call import Call, Tensor
from shardwright.mock.ops.activations import fused
from shardwright.mock.rules import rule
from shardwright.mock.store import Traits


@rule("matmul", "linear")
def matmul(
    call: Call,
    a: Tensor,
    b: Tensor,
    /,
    bias: Tensor = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: Any = None,
    program_config: Any = None,
) -> Tensor:
    activate = fused(call, getattr(program_config, "fused_activation", None), activation)

    def product(x: torch.Tensor, weight: torch.Tensor, shift: torch.Tensor | None) -> torch.Tensor:
        y = (x.mT if transpose_a else x) @ (weight.mT if transpose_b else weight)
        return activate(y if shift is None else y + shift)

    padding = float(activate(torch.tensor(float(call.traits(bias).padding))))
    return call.compute(product, a, b, bias, traits=Traits(padding, 1 if transpose_b else call.traits(b).row_chips))


@rule("experimental.minimal_matmul", ignore="config")
def minimal_matmul(call: Call, a: Any, b: Tensor, /, bias_tensor: Tensor, fused_activation: Any) -> Tensor:
    if isinstance(a, list | tuple):
        raise call.unwrapped("several inputs")
    return matmul(call, a, b, bias_tensor, activation=fused_activation)


@rule("experimental.minimal_matmul_split", ignore="config dim")
def minimal_matmul_split(
    call: Call, a: Tensor, b: Tensor, /, chunks: int, bias_tensor: Tensor, fused_activation: Any
) -> Any:
    activate = fused(call, fused_activation)

    def parts(x: torch.Tensor, weight: torch.Tensor, shift: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
        return activate(x @ weight if shift is None else x @ weight + shift).chunk(chunks, -1)

    return call.compute(parts, a, b, bias_tensor, traits=Traits(row_chips=call.traits(b).row_chips))


@rule("experimental.dit_minimal_matmul_addcmul_fused", ignore="config")
def gated_matmul(
    call: Call, a: Tensor, b: Tensor, scalar: float, residual: Tensor, gate: Tensor, /, bias_tensor: Tensor
) -> Tensor:
    def total(x: torch.Tensor, weight: torch.Tensor, base: torch.Tensor, factor: torch.Tensor, shift: Any) -> Any:
        return base + scalar * factor * (x @ weight if shift is None else x @ weight + shift)

    return call.compute(total, a, b, residual, gate, bias_tensor, traits=Traits(row_chips=call.traits(b).row_chips))
