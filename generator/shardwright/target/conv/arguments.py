"""A plan as the keyword arguments that `ttnn.conv2d` and the preparation of its weights share."""

from shardwright.target.conv.records import ConvPlan, ConvProblem
from shardwright.target.expressions import Expression, Name, call, dtype_name, layout_name

CONV2D_DEFAULTS = {"stride": (1, 1), "dilation": (1, 1), "groups": 1}  # the runtime has them under this name too


def fuses(problem: ConvProblem, activation: str) -> bool:
    """Whether the convolution's own program can apply it. ttnn's other kernels and functions are not relied on."""
    return activation in ("relu", "silu") and not problem.is_matmul


def conv_arguments(
    problem: ConvProblem, plan: ConvPlan, compute_config: Expression, activation: str | None = None
) -> dict[str, Expression]:
    """`activation` must be one that `fuses`."""
    top, bottom, left, right = problem.padding
    return {
        "in_channels": problem.in_channels,
        "out_channels": problem.out_channels,
        "batch_size": problem.batch,
        "input_height": problem.height,
        "input_width": problem.width,
        "kernel_size": problem.kernel_size,
        "stride": problem.stride,
        "padding": (top, left) if (top, left) == (bottom, right) else problem.padding,
        "dilation": problem.dilation,
        "groups": problem.groups,
        "conv_config": _conv_config(problem, plan, activation),
        "compute_config": compute_config,
        "slice_config": _slice_config(plan),
    }


def _conv_config(problem: ConvProblem, plan: ConvPlan, activation: str | None) -> Expression:
    """Settings at ttnn's default are left out."""
    settings: dict[str, Expression] = {"weights_dtype": dtype_name(problem.weight_dtype)}
    if problem.is_matmul:
        return call("ttnn.Conv2dConfig", **settings)
    if activation is not None:
        settings["activation"] = call("ttnn.UnaryWithParam", Name(f"ttnn.UnaryOpType.{activation.upper()}"))
    if plan.shard_layout is not None:
        settings["shard_layout"] = Name(f"ttnn.TensorMemoryLayout.{plan.shard_layout.upper()}_SHARDED")
    settings["act_block_h_override"] = plan.act_block_h
    if plan.act_double_buffer:
        settings["enable_act_double_buffer"] = True
    if plan.weights_double_buffer:
        settings["enable_weights_double_buffer"] = True
    if not plan.move_halo:
        settings["reallocate_halo_output"] = False
    if problem.config_tensors_in_dram:
        settings["config_tensors_in_dram"] = True
    if plan.output_layout != "tile":
        settings["output_layout"] = layout_name(plan.output_layout)
    if problem.kernel_size == problem.stride != (1, 1):  # ttnn would fold the input into another conv than was planned
        settings["enable_kernel_stride_folding"] = False
    return call("ttnn.Conv2dConfig", **settings)


def _slice_config(plan: ConvPlan) -> Expression:
    if plan.slicing == "ttnn":
        return None
    if plan.slicing == "l1_full":
        return Name("ttnn.Conv2dL1FullSliceConfig")
    slice_type = Name(f"ttnn.Conv2dDRAMSlice{plan.slicing.title()}")
    return call("ttnn.Conv2dSliceConfig", slice_type=slice_type, num_slices=plan.slice_count)
