"""Which cores hold the activations of a decode step.

ttnn's ops for one tile of rows take shards to lie on the first cores of their grid, row by row, and do not check it.
So every rectangle here is one row, or has the same width.
"""

from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.library.language_parts import STEP_ROWS, USER_COLUMNS
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, SEQUENCE, Mesh
from shardwright.steps.records import Value
from shardwright.target.expressions import Expression, call
from shardwright.target.hardware import TILE, TILE_BYTES, div_up, round_up
from shardwright.target.placement import L1Shards, TensorSpec

COLUMNS = USER_COLUMNS
_L1_SHARE = 1 / 16  # of a core's, that one tensor may take. Several are alive beside an op's own buffers


def is_step(x: TensorSpec) -> bool:
    return x.shape[SEQUENCE] == STEP_ROWS


def rectangle(cores: int) -> tuple[int, int]:
    return min(cores, COLUMNS), div_up(cores, COLUMNS)


def even_shards(x: TensorSpec, mesh: Mesh) -> list[L1Shards]:
    """The ways to cut one tile of rows by width into equal shards that leave room in L1, from the fewest cores on."""
    tiles, ragged = divmod(x.local[FEATURES], TILE)
    counts = (*range(1, COLUMNS), *range(COLUMNS, COLUMNS * mesh.matmul_chip.rows + 1, COLUMNS))
    return [
        L1Shards(rectangle(cores), (TILE, tiles // cores * TILE))
        for cores in counts
        if not ragged and tiles % cores == 0 and tiles // cores * TILE_BYTES[x.dtype] <= _L1_SHARE * mesh.l1_budget
    ]


def require_cores(mesh: Mesh, users: int) -> None:
    columns, rows = COLUMNS, rectangle(users)[1]
    if mesh.chip.columns < columns or mesh.chip.rows < rows:
        grid = f"{mesh.chip.columns}x{mesh.chip.rows}"
        raise PlanError(f"decoding needs a `grid` of {columns}x{rows} cores at least, and the mesh has {grid}.")


def by_user(heads: TensorSpec) -> L1Shards:
    """[1, users, heads, size], with each user's heads on a core of its own."""
    _, users, count, size = heads.local
    return L1Shards(rectangle(users), (round_up(count, TILE), size))


def by_user_config(b: Builder, heads: TensorSpec, name: str = "by_user") -> Expression:
    shards = by_user(heads)
    return b.constant(name, call("language.height_sharded", grid=shards.grid, shard=shards.shard))


def to_users(b: Builder, x: Value, config: str = "by_user") -> Value:
    if x.spec.l1:
        return x
    expression = call("ttnn.to_memory_config", x, by_user_config(b, x.spec, config))
    return b.emit("move", expression, replace(x.spec, l1=by_user(x.spec)), x.name)


def mode(x: TensorSpec) -> str:
    return "decode" if is_step(x) else "prefill"
