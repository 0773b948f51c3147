"""One chip's depthwise convolution as products and sums of shifted images, whose weights are not made dense.

The kernel's columns lie along the first dim, so one product serves a whole row of the kernel.
"""

from math import prod

from shardwright.errors import PlanError
from shardwright.ops.conv2d import taps
from shardwright.steps import edges, on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, HEIGHT, WIDTH
from shardwright.steps.records import Parameter, Value
from shardwright.target.conv import ConvProblem
from shardwright.target.expressions import MESH_DEVICE, Expression, Index, call, dtype_name, list_of
from shardwright.target.hardware import TILE, round_up
from shardwright.target.placement import TensorSpec


def convolve_elementwise(
    b: Builder, x: Value, problem: ConvProblem, weight: Parameter, bias: Parameter | None
) -> Value:
    if problem.groups != problem.in_channels:
        message = "`elementwise` is planned only for a depthwise conv, with a group for each input channel."
        raise PlanError(f"{message} Remove `op`.", "op")
    (rows, columns), channels = problem.kernel_size, problem.out_channels
    x = _repeat_channels(b, taps.padded_rows(b, x, problem.padding), channels // problem.in_channels)
    shifted = taps.joined_taps(b, x, problem, WIDTH, along=BATCH)

    each = x.spec.per_chip((columns, 1, 1, channels)).in_layout("tile").dram_bytes(b.mesh.chip.arch)
    make = call("convs.prepare_taps", MESH_DEVICE, weight, bias, dtype=dtype_name(x.spec.dtype))
    weights = b.resident("taps", make, dram_bytes=each * (rows + problem.bias))

    def tap(name: str) -> Expression:
        return Index(call(weights), name)

    pixels = problem.batch * prod(problem.output_size)

    def add_row(row: int, earlier: Expression) -> Value:
        under = taps.view(b, taps.under_tap(b, shifted, problem, HEIGHT, row), (columns, 1, pixels, channels))
        tiles = on_chip.to_layout(b, under, "tile")
        factors = tap(f"row_{row}")
        if earlier is not None and tiles.spec.dtype != "float32":  # ttsim cannot check a float32 addcmul
            return _broadcasting(b, "addcmul", tiles.spec, earlier, tiles, factors)
        products = _broadcasting(b, "multiply", tiles.spec, tiles, factors)
        return products if earlier is None else _broadcasting(b, "add", tiles.spec, products, earlier)

    sums = add_row(0, tap("bias") if bias else None)
    for row in range(1, rows):
        sums = add_row(row, sums)
    y = taps.as_image(b, _sum_columns(b, sums), problem)
    return on_chip.typecast(b, y, problem.dtype) if y.spec.layout == "tile" else y


def _broadcasting(b: Builder, function: str, spec: TensorSpec, *operands: Expression) -> Value:
    """Each operand may have a second buffer in L1, to broadcast its row into."""
    l1_bytes = on_chip.stream_l1_bytes(*[spec] * (2 * len(operands) + 1))
    name = "products" if function == "multiply" else "sums"
    return b.emit(function, call(f"ttnn.{function}", *operands), spec, name, l1_bytes=l1_bytes)


def _repeat_channels(b: Builder, x: Value, times: int) -> Value:
    """Each input channel once for each output channel that it feeds."""
    if times == 1:
        return x
    batch, height, width, channels = x.spec.local
    planes = edges.join(b, [taps.permute(b, x, (3, 0, 1, 2), "planes")] * times, 1, "planes")
    return taps.permute(b, taps.view(b, planes, (channels * times, batch, height, width)), (1, 2, 3, 0), "repeated")


def _sum_columns(b: Builder, sums: Value) -> Value:
    """`ttnn.sum` would take three programs for ragged tiles, and would transpose float32."""
    columns, _, pixels, channels = sums.spec.local
    if columns == 1:
        return sums
    flat = sums.spec.per_chip((1, 1, pixels, channels))
    padded = flat.per_chip((1, 1, round_up(pixels, TILE), round_up(channels, TILE)))
    config = b.compute_config()
    expression = call("ttnn.experimental.fast_reduce_nc", sums, dims=list_of(0), compute_kernel_config=config)
    y = b.emit("sum", expression, padded, "y", l1_bytes=8 * on_chip.stream_l1_bytes(padded))
    if padded == flat:
        return y
    return b.emit(
        "relayout",
        call("ttnn.untilize_with_unpadding", y, (0, 0, pixels - 1, channels - 1)),
        flat.in_layout("row_major"),
        "rows",
        l1_bytes=min(2 * TILE * on_chip.stream_l1_bytes(padded.in_layout("row_major")), b.mesh.l1_budget // 2),
        comment="The sum's shape includes the padding of its tiles.",
    )
