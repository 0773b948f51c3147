"""The forms that use one of ttnn's two group norm kernels. Both take [N, 1, H*W, C] in whole tiles."""

from shardwright.manifest.kinds.norms import GroupNormSpec
from shardwright.ops.forms import l1_objection
from shardwright.ops.group_norm import weights
from shardwright.ops.group_norm.groups import CoreSplit, Groups, fused_split, local_split
from shardwright.ops.numerics import unblocked
from shardwright.ops.statistics import fused_exchange, statistics_buffers, tuning_objection
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.target.expressions import MESH_DEVICE, Expression, call, list_of
from shardwright.target.hardware import TILE, TILE_BYTES, div_up
from shardwright.target.placement import Replicate
from shardwright.target.shared_axes import is_part

FUSED = "ttnn.experimental.dit_fused_distributed_groupnorm"
MAX_FUSED_BATCH = 4  # each image costs a slice and a norm, so that a larger batch is better off in another form
MAX_GROUPS_PER_CORE = 16  # of the two-pass kernel, which the fused op uses too
FUSED_ACTIVATIONS = ("silu", "relu")  # those whose kernels have no variants
STATISTICS_BYTES = 64  # a mean and a variance for each of a core's groups
HEADER_BYTES = 512  # of the packets that carry them
BLOCK_VALUES = 256 * 256  # what ttnn aims to hold on a core at once
MAX_BLOCKS = 256
_TILE = TILE_BYTES["bfloat16"]


def fused_objection(b: Builder, spec: GroupNormSpec, groups: Groups) -> str | None:
    if objection := _kernel_objection(groups):
        return objection
    if len(groups.pixel_axes) > 1:
        return "spans one mesh axis only"
    if any(is_part(b.mesh.shape, axis) for axis in groups.pixel_axes):
        return "needs an axis with one role"
    if (axis := _fused_axis(b, groups)) is None:
        return "would mix the statistics of different images or groups along either axis"
    if groups.batch > (MAX_FUSED_BATCH if groups.pixel_axes or spec.form else 1):
        return f"takes one image at a time, and a chip has {groups.batch}"
    if not b.compute().fp32_accumulation:
        return "needs `fp32_accumulation`"
    exchanges = b.mesh.shape[axis] > 1
    split = fused_split(groups, b.mesh.chip, exchanges=exchanges)
    if groups.count > MAX_GROUPS_PER_CORE * split.channel_parts:
        return f"takes at most {MAX_GROUPS_PER_CORE} groups per core"
    if exchanges and split.channel_parts >= b.mesh.chip.cores:
        return "needs a spare core to exchange statistics"
    tuning = tuning_objection(b.context) if exchanges else None
    return tuning or l1_objection(_fused_l1_bytes(b, spec, groups, split, axis), b.mesh.l1_budget)


def local_objection(b: Builder, spec: GroupNormSpec, groups: Groups) -> str | None:
    if groups.pixel_axes:
        return "cannot span chips"
    if objection := _kernel_objection(groups):
        return objection
    return l1_objection(_local_blocks(b, spec, groups, two_pass=False)[1], b.mesh.l1_budget)


def two_pass_objection(b: Builder, spec: GroupNormSpec, groups: Groups) -> str | None:
    """Why `local` would have to take ttnn's older kernel, which has several times the error for most sizes."""
    if groups.count > MAX_GROUPS_PER_CORE * local_split(groups, b.mesh.chip).channel_parts:
        return f"takes at most {MAX_GROUPS_PER_CORE} groups per core"
    return l1_objection(_local_blocks(b, spec, groups, two_pass=True)[1], b.mesh.l1_budget)


def fused(b: Builder, spec: GroupNormSpec, groups: Groups, x: Value) -> Value:
    axis = _fused_axis(b, groups)
    assert axis is not None
    chips = b.mesh.shape[axis]
    split = fused_split(groups, b.mesh.chip, exchanges=chips > 1)
    arguments = {**_shared_arguments(b, spec, groups, split), "cluster_axis": axis, "mesh_device": MESH_DEVICE}
    if spec.activation in FUSED_ACTIVATIONS:
        arguments["activation"] = spec.activation
    sent = split.channel_parts * STATISTICS_BYTES
    make = call(f"{FUSED}_create_stats_buffer", groups.count, axis, MESH_DEVICE)
    buffers = statistics_buffers(b, make, chips, sent) if chips > 1 else None

    def normalise(image: Value, name: str) -> Value:
        exchange: dict[str, Expression] = {"multi_device_global_semaphore": list_of()}
        collective = None
        if buffers:
            exchange, collective = fused_exchange(b, "group_norm", axis, sent, links=1)
            exchange["persistent_output_buffer"] = call(buffers, image)
        return b.emit(
            "group_norm",
            call(FUSED, image, **arguments, **exchange),
            image.spec,
            name,
            l1_bytes=_fused_l1_bytes(b, spec, groups, split, axis),
            collective=collective,
        )

    flat = _flattened(b, groups, x)
    if groups.batch == 1:
        y = normalise(flat, "y")
    else:
        images = (on_chip.cut(b, flat, BATCH, index, index + 1, "image") for index in range(groups.batch))
        y = on_chip.concat(b, [normalise(image, f"y_{index}") for index, image in enumerate(images)], BATCH, "y")
    if spec.activation and spec.activation not in FUSED_ACTIVATIONS:
        y = on_chip.activate(b, y, spec.activation)
    return on_chip.unflatten(b, y, groups.image.soiled(), "y")


def local(b: Builder, spec: GroupNormSpec, groups: Groups, x: Value) -> Value:
    split = local_split(groups, b.mesh.chip)
    if objection := two_pass_objection(b, spec, groups):
        cause = f"`form: local` takes ttnn's older and less accurate kernel, since the newer one {objection}."
        b.warn(f"{cause} Its error grows quickly with the input's mean. Leave `form` out.", "form")
    blocks, l1_bytes = _local_blocks(b, spec, groups, two_pass=not objection)
    flat = _flattened(b, groups, x)
    expression = call(
        "ttnn.group_norm",
        flat,
        **_shared_arguments(b, spec, groups, split),
        core_grid=b.constant("core_grid", call("ttnn.CoreGrid", x=split.grid[0], y=split.grid[1])),
        num_out_blocks=blocks,
        inplace=False,
        use_welford=not objection,
    )
    y = b.emit("group_norm", expression, flat.spec, "y", l1_bytes=l1_bytes)
    y = on_chip.activate(b, y, spec.activation) if spec.activation else y
    return on_chip.unflatten(b, y, groups.image.soiled(), "y")


def _kernel_objection(groups: Groups) -> str | None:
    if groups.image.dtype != "bfloat16":
        return "keeps its statistics in bfloat16"
    if groups.image.filled_dims & {HEIGHT, WIDTH}:
        return "would count the padding of uneven shards"
    if not groups.are_whole:
        return "needs whole groups on each chip"
    if groups.channels % TILE or groups.pixels % TILE:
        return f"needs whole tiles, and a chip has {groups.pixels} pixels of {groups.channels} channels"
    return None


def _fused_axis(b: Builder, groups: Groups) -> int | None:
    """The op always spans an axis. One whose chips hold the same values leaves the statistics as they are."""
    idle = (axis for axis, on_axis in enumerate(groups.image.placement) if on_axis == Replicate())
    idle = (axis for axis in idle if not is_part(b.mesh.shape, axis))
    return min(groups.pixel_axes or idle, key=b.mesh.shape.__getitem__, default=None)


def _flattened(b: Builder, groups: Groups, x: Value) -> Value:
    shape = (groups.batch, 1, groups.pixels, groups.channels)
    return on_chip.to_layout(b, on_chip.reshape(b, x, x.spec.per_chip(shape), "pixels"), "tile")


def _shared_arguments(b: Builder, spec: GroupNormSpec, groups: Groups, split: CoreSplit) -> dict[str, Expression]:
    image = groups.image
    arguments: dict[str, Expression] = {"num_groups": groups.count, "epsilon": spec.eps}
    for name in ("weight", "bias") if spec.affine else ():
        arguments[name] = weights.folded(b, name, groups).data
    make = call(
        "norms.group_mask", MESH_DEVICE, channels=groups.channels, groups=groups.count, cores=split.channel_parts
    )
    size = image.per_chip((1, groups.count, TILE, TILE * groups.tile_span)).in_layout("tile")
    arguments["input_mask"] = call(b.resident("group_mask", make, dram_bytes=size.dram_bytes(b.mesh.chip.arch)))
    arguments["compute_kernel_config"] = b.compute_config()
    return arguments


def _aimed_blocks(groups: Groups, split: CoreSplit) -> int:
    """Into how many blocks ttnn cuts a core's rows when it is left to choose."""
    aim = split.tile_rows * TILE * (groups.channels // split.channel_parts) // BLOCK_VALUES
    blocks = 1
    while blocks < min(aim, MAX_BLOCKS, split.tile_rows):
        blocks *= 2
    return blocks


def _affine_l1_bytes(b: Builder, spec: GroupNormSpec, groups: Groups, split: CoreSplit) -> int:
    dtype = unblocked(b.context.weight_dtype)
    return 2 * groups.channels // split.channel_parts // TILE * TILE_BYTES[dtype] if spec.affine else 0


def _fused_l1_bytes(b: Builder, spec: GroupNormSpec, groups: Groups, split: CoreSplit, axis: int) -> int:
    block = split.tile_rows // _aimed_blocks(groups, split) * groups.tile_span
    tiles = 5 * block + (groups.tile_span + 3) * groups.count // split.channel_parts + 9
    packets = (2 + b.mesh.shape[axis] + 2 * split.channel_parts) * STATISTICS_BYTES + HEADER_BYTES
    return tiles * _TILE + packets + _affine_l1_bytes(b, spec, groups, split)


def _local_blocks(b: Builder, spec: GroupNormSpec, groups: Groups, *, two_pass: bool) -> tuple[int, int]:
    """ttnn's own count of blocks, or more if L1 is short, and the L1 that they take.

    The two-pass kernel also keeps a core's whole input in L1, but only if there is room for it.
    """
    split = local_split(groups, b.mesh.chip)

    def l1_bytes(blocks: int) -> int:
        block = split.tile_rows // blocks * groups.tile_span
        if two_pass:
            tiles = 4 * block + (groups.tile_span + 3) * groups.count // split.channel_parts + 6
        else:
            partial_sums = div_up((blocks + 1) * split.grid[0] * split.grid[1] // split.channel_parts * 16, _TILE)
            tiles = 7 * block + 2 * groups.tile_span + partial_sums + 8
        return tiles * _TILE + _affine_l1_bytes(b, spec, groups, split)

    blocks = min(_aimed_blocks(groups, split), split.tile_rows)
    while l1_bytes(blocks) > b.mesh.l1_budget and blocks < min(split.tile_rows, MAX_BLOCKS):
        blocks = min(2 * blocks, split.tile_rows)
    return blocks, l1_bytes(blocks)
