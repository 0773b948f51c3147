"""The table of wrappers. A rule says what one ttnn op does to values, and which of its uses are hazards."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from shardwright.mock.call import Call

Function = TypeVar("Function", bound=Callable[..., Any])

# These decide where and how an op runs, or show in its result's dtype, shape or buffer. No rule needs to name them.
NEUTRAL = frozenset(
    """
    blocking chunks_per_sync compute_config compute_kernel_config core_grid cq_id device dtype
    fast_and_approximate_mode intermediate_memory_config keep_l1_aligned layout mem_config memory_config mesh_device
    num_buffers_per_channel num_workers_per_link numeric_stable optional_output_tensor optional_tensor output_dtype
    output_layout output_tensor output_tensors output_tile preallocated_output program_config queue_id sub_core_grids
    sub_device_id subdevice_id tile use_l1_small_for_semaphores use_multicore use_optimal_ccl_for_llama
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Rule:
    """`function` takes the call, then the op's leading arguments positional-only, then others by ttnn's names."""

    function: Callable[..., Any]
    leading: int
    named: tuple[str, ...]
    ignored: frozenset[str]
    transfer: bool

    def apply(self, call: Call) -> Any:
        values = call.arguments.values
        leading = list(values)[: self.leading]
        if unknown := call.arguments.changed - NEUTRAL - self.ignored - {*leading, *self.named}:
            raise call.unwrapped(" and ".join(f"`{name}`" for name in sorted(unknown)))
        named = {name: values[name] for name in self.named if name in values and name not in leading}
        return self.function(call, *(values[name] for name in leading), **named)


RULES: dict[str, Rule] = {}


def rule(*ops: str, ignore: str = "", transfer: bool = False) -> Callable[[Function], Function]:
    """Registers the wrapper of `ops`, named as under `ttnn.`.

    Args:
        ignore: the names of further arguments that need no handling. Any other that is passed raises UnwrappedOp.
        transfer: the op runs no kernel on its operands, and is wrapped even when all of them are on the host.
    """

    def register(function: Function) -> Function:
        parameters = list(inspect.signature(function).parameters.values())[1:]
        named = tuple(parameter.name for parameter in parameters if parameter.kind is not parameter.POSITIONAL_ONLY)
        entry = Rule(function, len(parameters) - len(named), named, frozenset(ignore.split()), transfer)
        RULES.update({f"ttnn.{op}": entry for op in ops})
        return function

    return register
