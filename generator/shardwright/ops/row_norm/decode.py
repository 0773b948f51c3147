"""RMS norm of a few rows that stay in L1, cut by width over a rectangle of cores."""

from dataclasses import replace

from shardwright.errors import DoesNotFit, PlanError
from shardwright.manifest.kinds.norms import RmsNormSpec, RowForm
from shardwright.ops.forms import l1_objection
from shardwright.ops.row_norm import forms
from shardwright.ops.row_norm.footprints import Footprints
from shardwright.ops.row_norm.norm import RowNorm, tile_columns, tile_rows
from shardwright.ops.statistics import gather_statistics
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.collectives import COLLECTIVE_L1_BYTES
from shardwright.steps.context import FEATURES, SEQUENCE, Context
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression, call
from shardwright.target.hardware import TILE, TILE_BYTES, div_up
from shardwright.target.placement import L1Shards, TensorSpec, with_size
from shardwright.target.sizes import size_text

USUAL_CORES = 32  # beyond this, adding up the cores' sums is taken to cost more than the cores save
MAX_SUBBLOCK = 4  # tiles in the float32 destination register
TENSORS_PER_CORE = 8  # about what the input, the result and the kernel's buffers take, in shards of the input


def shards_for(spec: RmsNormSpec, x: TensorSpec, context: Context) -> L1Shards:
    """Equal shards, which the sharded kernel needs, if they fit. Otherwise the smallest."""
    chip, budget, columns = context.mesh.chip, context.mesh.l1_budget, tile_columns(x)
    grids = [(across, down) for across in range(1, chip.columns + 1) for down in range(1, chip.rows + 1)]
    even = [grid for grid in grids if columns % (grid[0] * grid[1]) == 0]

    def cut(grid: tuple[int, int]) -> L1Shards:
        return L1Shards(grid, (tile_rows(x) * TILE, div_up(columns, grid[0] * grid[1]) * TILE))

    def size(grid: tuple[int, int]) -> int:
        return replace(x, l1=cut(grid)).l1_bytes

    def preference(grid: tuple[int, int]) -> tuple[int, int]:
        return abs(USUAL_CORES - grid[0] * grid[1]), -grid[0]

    if spec.cores and spec.cores not in even:
        message = f"`cores` must lie in the {chip.columns}x{chip.rows} grid, and divide a row's {columns} tiles evenly."
        raise PlanError(f"{message} {list(min(even, key=preference))} would.", "cores")
    roomy = [grid for grid in even if TENSORS_PER_CORE * size(grid) <= budget]
    smallest = min(grids, key=lambda grid: (size(grid), grid[0] * grid[1], -grid[0]))
    grid = spec.cores or min(roomy, key=preference, default=smallest)
    if (needed := size(grid) * (2 if spec.output_memory == "sharded" else 1)) > budget:
        shortfall = f"{size_text(needed)} on each core, and {size_text(budget)} is free"
        raise DoesNotFit(f"decode mode keeps its tensors in L1, which takes {shortfall}. Use `mode: prefill`.", "mode")
    return cut(grid)


def normalise(b: Builder, spec: RmsNormSpec, norm: RowNorm, x: Value) -> Value:
    """`x` is tiled, and in the layer's dtype."""
    shards = shards_for(spec, x.spec, b.context)
    why = f"each core holds {shards.shard[1]} of a chip's {x.spec.local[FEATURES]} features"
    b.decide("cores", "{}x{}".format(*shards.grid), why, pinned=spec.cores is not None)
    form: RowForm = "gathered" if x.spec.axes(FEATURES) else "local"
    footprints = Footprints(norm, x.spec, bool(b.compute().fp32_accumulation))
    obstacle = _objection(b, spec, footprints, shards, form)
    if objection := obstacle or _hang(x.spec, shards):
        if spec.subblock_w:
            message = f"`subblock_w` is for the sharded kernel, which {objection}. Leave it out."
            if obstacle:
                raise PlanError(message, "subblock_w")
            b.warn(message, "subblock_w")  # version 1 manifests may have this pin, so it cannot be refused
        b.decide("kernel", "interleaved", f"the rows pass through DRAM, since the sharded kernel {objection}")
        y = forms.normalise(b, norm, x, spec.form)
    else:
        b.decide("form", form, forms.MERITS[form], pinned=spec.form is not None)
        if FEATURES in x.spec.dirty:
            x = forms.zero_filler(b, on_chip.to_memory(b, x, None))
        y = _sharded(
            b, norm, on_chip.to_memory(b, x, shards), _program_config(b, spec, shards), footprints.sharded(shards)
        )
    return on_chip.to_memory(b, y, shards if spec.output_memory == "sharded" else None)


def _objection(b: Builder, spec: RmsNormSpec, footprints: Footprints, shards: L1Shards, form: RowForm) -> str | None:
    x = footprints.x
    if forms.check_pin(spec.form, x) not in (None, form):
        return f"has no `form: {spec.form}`"
    if shards.shard[1] * shards.grid[0] * shards.grid[1] != x.local[FEATURES]:
        return "needs equal shards of whole tiles"
    if form == "gathered" and x.local[SEQUENCE] > TILE:
        return f"exchanges the statistics of {TILE} tokens at most"
    if form == "gathered" and x.dtype == "float32":
        return "exchanges its statistics in bfloat16"
    size = replace(x, l1=shards).l1_bytes
    needed = 2 * size + footprints.sharded(shards)
    if form == "gathered":
        needed = max(needed + x.chips(FEATURES) * tile_rows(x) * TILE_BYTES["bfloat16"], size + COLLECTIVE_L1_BYTES)
    held = b.inputs[0].spec
    is_copied = held.l1 != shards or FEATURES in x.dirty
    return l1_objection(needed, b.mesh.l1_budget - (held.l1_bytes if is_copied else 0))


def _hang(x: TensorSpec, shards: L1Shards) -> str | None:
    """After the gather, the kernel's first core makes one tile of statistics and multicasts it to all the cores."""
    if not x.axes(FEATURES):
        return None
    if tile_rows(x) > 1:
        return "would hang on more than one tile of rows, and each sample of a batch takes a tile"
    return "may hang on a single core" if shards.grid == (1, 1) else None


def _program_config(b: Builder, spec: RmsNormSpec, shards: L1Shards) -> Expression:
    rows, columns = (size // TILE for size in shards.shard)
    widths = [width for width in range(1, MAX_SUBBLOCK + 1) if columns % width == 0]
    if spec.subblock_w and spec.subblock_w not in widths:
        message = f"`subblock_w` must divide a core's {columns} tiles, and be at most {MAX_SUBBLOCK}."
        raise PlanError(f"{message} Use {' or '.join(map(str, widths))}.", "subblock_w")
    width = spec.subblock_w or widths[-1]
    why = f"it divides a core's {columns} tiles, and {MAX_SUBBLOCK} fit the registers"
    b.decide("subblock_w", width, why, pinned=spec.subblock_w is not None)
    config = call(
        "ttnn.LayerNormShardedMultiCoreProgramConfig",
        compute_with_storage_grid_size=shards.grid,
        subblock_w=width,
        block_h=rows,
        block_w=columns,
        inplace=False,
    )
    return b.constant("program_config", config)


def _sharded(b: Builder, norm: RowNorm, x: Value, config: Expression, l1_bytes: int) -> Value:
    if x.spec.axes(FEATURES):
        function, inputs = "ttnn.rms_norm_post_all_gather", [x, _gathered_sums(b, x, config, l1_bytes)]
    else:
        function, inputs = "ttnn.rms_norm", [x]
    expression = call(function, *inputs, **norm.arguments(b), program_config=config)
    return b.emit("rms_norm", expression, norm.result(x.spec), "y", l1_bytes=l1_bytes)


def _gathered_sums(b: Builder, x: Value, config: Expression, l1_bytes: int) -> Value:
    """The sharded kernels keep their statistics in the first core's L1."""

    def on_first_core(spec: TensorSpec) -> TensorSpec:
        return replace(spec, l1=L1Shards((1, 1), (tile_rows(spec) * TILE, spec.local[FEATURES])))

    own = replace(x.spec.per_chip(with_size(x.spec.local, FEATURES, TILE)), dtype="bfloat16")
    expression = call(
        "ttnn.rms_norm_pre_all_gather", x, program_config=config, compute_kernel_config=b.compute_config()
    )
    sums = b.emit("statistics", expression, on_first_core(own), "sums", l1_bytes=l1_bytes)
    sums = gather_statistics(b, on_chip.to_memory(b, sums, None), x.spec.axes(FEATURES))
    spec = on_first_core(sums.spec)
    assert spec.l1
    memory = b.constant("sums_config", call("runtime.width_sharded", grid=spec.l1.grid, shard=spec.l1.shard))
    return b.emit("move", call("ttnn.to_memory_config", sums, memory), spec, "all_sums")
