"""One program that cuts a projection into heads, norms each and turns it, where three would each pass over them."""

from shardwright.ops.attention.rotary import Rotary
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, FEATURES, SEQUENCE
from shardwright.steps.heads import HeadPlan
from shardwright.steps.records import Parameter, Value
from shardwright.target.expressions import MESH_DEVICE, call, list_of
from shardwright.target.hardware import TILE, TILE_BYTES, div_up, round_up
from shardwright.target.placement import TensorSpec

_BLOCK = 4  # tiles that the kernel takes at a time
_TILE = TILE_BYTES["bfloat16"]


def is_chosen(b: Builder, plan: HeadPlan, tokens: TensorSpec) -> bool:
    """A core takes whole rows of all heads, so with few tokens most cores would idle."""
    is_possible = (
        tokens.local[BATCH] == 1
        and 1 < plan.heads_per_chip == plan.kv_heads_per_chip
        and plan.padded_head_dim in (64, 128)  # those that have run on the simulator
        and b.compute().fp32_accumulation
        and _l1_bytes(plan) <= b.mesh.l1_budget
    )
    if not is_possible or 2 * div_up(tokens.local[SEQUENCE], TILE) < b.mesh.chip.cores:
        return False
    if b.context.fuse:
        b.decide("fuse", "heads", "the norm of the queries, and that of the keys, cuts them into heads as it writes")
    else:
        b.decide("fuse", False, "it would fuse: heads", pinned=True)
    return b.context.fuse


def _l1_bytes(plan: HeadPlan) -> int:
    columns = round_up(plan.heads_per_chip * plan.padded_head_dim // TILE, _BLOCK)
    return (9 * columns + 4 * plan.heads_per_chip + 4 * plan.padded_head_dim // TILE + 24) * _TILE


def normed_heads(
    b: Builder, x: Value, plan: HeadPlan, result: TensorSpec, weight: Parameter, eps: float, rotary: Rotary | None
) -> Value:
    """`x` has a chip's heads side by side, and `weight` is that of one head."""
    size = x.spec.per_chip((1, 1, 1, x.spec.local[FEATURES])).dram_bytes(b.mesh.chip.arch)
    weights = b.resident(f"{weight.name}s", call("runtime.repeated", weight, plan.heads_per_chip), dram_bytes=size)
    # Where the tokens do not fill their last tile, the kernel reads the wrong rows of the tables.
    turning = rotary.fused_arguments() if rotary and x.spec.local[SEQUENCE] % TILE == 0 else {}
    expression = call(
        "ttnn.experimental.dit_fused_distributed_rmsnorm",
        x,
        cluster_axis=None,
        mesh_device=MESH_DEVICE,
        multi_device_global_semaphore=list_of(),
        epsilon=eps,
        num_heads_per_device=plan.heads_per_chip,
        per_head_norm=True,
        weight=call(weights),
        **turning,
        compute_kernel_config=b.compute_config(of="norm"),
    )
    y = b.emit("norm", expression, result, f"{'rotated' if turning else 'normed'}_{x.name}", l1_bytes=_l1_bytes(plan))
    return rotary.rotate(y) if rotary and not turning else y
