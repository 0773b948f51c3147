"""Steps that each chip takes on its own shard, and that many kinds need."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from shardwright.graph.types import DEVICE_RANK
from shardwright.manifest.layer import Activation
from shardwright.steps.builder import Builder
from shardwright.steps.records import Value
from shardwright.target.expressions import (
    DRAM,
    MESH_DEVICE,
    Call,
    Expression,
    Name,
    call,
    dtype_name,
    layout_name,
    list_of,
)
from shardwright.target.hardware import TILE, TILE_BYTES, DType, Layout, div_up
from shardwright.target.placement import L1Shards, Shape, TensorSpec, with_size

QUICK_GELU_SCALE = 1.702
BLOCK = 16  # neighbours in the last dim that share an exponent in bfloat8_b
_SHARED_EXPONENT = "Padding would share its bfloat8_b exponent with real values."


def stream_l1_bytes(*specs: TensorSpec) -> int:
    """Per core, for an op that passes each tensor through a double buffer of pages."""
    return sum(2 * max(spec.pages[1], TILE_BYTES[spec.dtype]) for spec in specs)


def relabel(x: Value, spec: TensorSpec) -> Value:
    """Gives the same device tensor another whole shape or placement. No step is taken."""
    assert spec.local == x.spec.local, (spec, x.spec)
    return replace(x, spec=spec)


def reshape(b: Builder, x: Value, spec: TensorSpec, name: str | None = None, *, comment: str | None = None) -> Value:
    """To `spec.local`. This is a view unless rows change length, or tiles would have to be cut anew."""
    old, new = x.spec.local, spec.local
    assert (x.spec.layout, x.spec.dtype) == (spec.layout, spec.dtype), (x.spec, spec)
    if old == new:
        return relabel(x, spec)
    keeps_tiles = old[-2] == new[-2] or old[-2] % TILE == new[-2] % TILE == 0
    expression = call("ttnn.reshape", x, new)
    if old[-1] == new[-1] and (spec.layout == "row_major" or keeps_tiles):
        return b.emit("view", expression, spec, name or x.name, shares=x, programs=0, comment=comment)
    if spec.layout == "tile":  # ttnn would keep a table as large as the tensor, for as long as the program is cached
        rows = reshape(b, to_layout(b, x, "row_major"), spec.in_layout("row_major"), comment=comment)
        return typecast(b, to_layout(b, rows, "tile"), spec.dtype)
    l1_bytes = stream_l1_bytes(x.spec, spec)
    return b.emit("reshape", expression, spec, name or "reshaped", l1_bytes=l1_bytes, comment=comment)


def unflatten(b: Builder, x: Value, image: TensorSpec, name: str | None = None) -> Value:
    """Reshapes flat pixels to `image`. The result is row-major if tiles would have to be cut anew."""
    if image.local[-2] % TILE and x.spec.local[-2] != image.local[-2]:
        x = to_layout(b, x, "row_major")
    return reshape(b, x, replace(image, layout=x.spec.layout, dtype=x.spec.dtype), name)


def to_layout(b: Builder, x: Value, layout: Layout, *, comment: str | None = None) -> Value:
    if x.spec.layout == layout:
        return x
    spec = x.spec.in_layout(layout)
    # ttnn converts a whole row of tiles at a time if that fits, and smaller blocks if not.
    row_of_tiles = div_up(spec.local[-1], TILE) * (TILE_BYTES[spec.dtype] + TILE_BYTES[x.spec.dtype])
    expression = call("ttnn.to_layout", x, layout_name(layout))
    name = "tiles" if layout == "tile" else "rows"
    return b.emit(
        "relayout", expression, spec, name, l1_bytes=min(2 * row_of_tiles, b.mesh.l1_budget // 2), comment=comment
    )


def typecast(b: Builder, x: Value, dtype: DType) -> Value:
    """Of a tiled tensor."""
    if x.spec.dtype == dtype:
        return x
    if dtype == "bfloat8_b":
        x = _zero_tile_padding(b, zero_shared_padding(b, x))
    spec = replace(x.spec, dtype=dtype)
    expression = call("ttnn.typecast", x, dtype_name(dtype))
    return b.emit("typecast", expression, spec, "cast", l1_bytes=stream_l1_bytes(x.spec, spec))


def shares_exponent_with_padding(spec: TensorSpec) -> bool:
    """Whether, as bfloat8_b, some real value would be in one block with the padding of its shard or of its tile."""
    return bool(spec.local[-1] % BLOCK) or _padding_begins_in_a_block(spec)


def zero_shared_padding(b: Builder, x: Value) -> Value:
    """Before `x` becomes bfloat8_b, where a large value takes the precision of the others in its block."""
    return zero_filler(b, x, (len(x.spec.local) - 1,), _SHARED_EXPONENT) if _padding_begins_in_a_block(x.spec) else x


def _padding_begins_in_a_block(spec: TensorSpec) -> bool:
    return bool(spec.shape[-1] % spec.local[-1] % BLOCK)


def _zero_tile_padding(b: Builder, x: Value) -> Value:
    """Only tiles that were just made from rows are known to be padded with zeros."""
    is_fresh = any(step.kind == "relayout" and step.results[0].id == x.id for step in b.steps[-1:])
    if is_fresh or not x.spec.local[-1] % BLOCK:
        return x
    return fill_tile_padding(b, x, _SHARED_EXPONENT)


def fill_tile_padding(b: Builder, x: Value, why: str, value: float = 0.0) -> Value:
    """In place. Whole tiles have no padding, and take no step."""
    if not any(size % TILE for size in x.spec.local[-2:]):
        return x
    return b.emit("fill", call("ttnn.fill_implicit_tile_padding", x, value), x.spec, x.name, shares=x, comment=why)


def memory_config(b: Builder, l1: L1Shards | None) -> Expression:
    return b.constant("l1_config", call("runtime.width_sharded", grid=l1.grid, shard=l1.shard)) if l1 else DRAM


def to_memory(b: Builder, x: Value, l1: L1Shards | None) -> Value:
    if x.spec.l1 == l1:
        return x
    expression = call("ttnn.to_memory_config", x, memory_config(b, l1))
    return b.emit("move", expression, replace(x.spec, l1=l1), "in_l1" if l1 else "in_dram")


def clone(b: Builder, x: Value, comment: str) -> Value:
    return b.emit("copy", call("ttnn.clone", x), x.spec, "y", l1_bytes=stream_l1_bytes(x.spec), comment=comment)


def cut(b: Builder, x: Value, dim: int, start: int, end: int, name: str, *, comment: str | None = None) -> Value:
    """`x[start:end]` of each chip's `dim`. In the last two dims of a tiled tensor, `start` must fall on a tile."""
    local = x.spec.local
    if (start, end) == (0, local[dim]):
        return x
    spec = x.spec.per_chip(with_size(local, dim, end - start))
    expression = call("ttnn.slice", x, with_size((0,) * len(local), dim, start), with_size(local, dim, end))
    return b.emit("slice", expression, spec, name, l1_bytes=stream_l1_bytes(x.spec), comment=comment)


def pad_zeros(b: Builder, x: Value, dim: int, before: int, after: int, name: str = "padded") -> Value:
    """Of each chip's `dim`. A tiled tensor can only gain whole tiles, after whole tiles."""
    if not before and not after:
        return x
    local = x.spec.local
    spec = x.spec.per_chip(with_size(local, dim, before + local[dim] + after))
    if len(local) > DEVICE_RANK:  # ttnn takes no more dims, so those on either side of `dim` are viewed as one
        view, inner = (prod(local[:-3]), *local[-3:]), dim - len(local) + DEVICE_RANK
        if inner < 1 and spec.layout == "row_major":
            view, inner = (prod(local[:dim]), local[dim], prod(local[dim + 1 : -1]), local[-1]), 1
        elif inner < 1:
            view, inner = (prod(local[:dim]), prod(local[dim:-2]), *local[-2:]), 1
            before, after = (amount * prod(local[dim + 1 : -2]) for amount in (before, after))
        return reshape(b, pad_zeros(b, reshape(b, x, x.spec.per_chip(view)), inner, before, after, name), spec)
    amounts = list_of(*((before, after) if index == dim else (0, 0) for index in range(len(local))))
    # ttnn first zeroes the padding of ragged tiles, and takes bfloat8_b through bfloat16 and back for each pass.
    programs, scratch = 1 + (spec.layout == "tile" and any(size % TILE for size in local[-2:])), 0
    if spec.dtype == "bfloat8_b":
        programs, scratch = 3 * programs, 3 * replace(spec, dtype="bfloat16").dram_bytes(b.mesh.chip.arch)
    expression, l1_bytes = call("ttnn.pad", x, amounts, value=0.0), 16 * stream_l1_bytes(spec)
    return b.emit("pad", expression, spec, name, programs=programs, l1_bytes=l1_bytes, scratch_dram_bytes=scratch)


def pad_edges(b: Builder, x: Value, dim: int, before: int, after: int, name: str = "padded") -> Value:
    """Repeats the first and the last entry of each chip's `dim`, in a row-major tensor."""

    def repeated_edge(index: int, count: int, edge_name: str) -> list[Value]:
        if not count:
            return []
        edge = cut(b, x, dim, index, index + 1, edge_name)
        if count == 1:
            return [edge]
        spec = edge.spec.per_chip(with_size(edge.spec.local, dim, count))
        expression = call("ttnn.repeat", edge, with_size((1,) * len(spec.local), dim, count))
        return [b.emit("repeat", expression, spec, f"{edge_name}s", l1_bytes=stream_l1_bytes(spec))]

    first = repeated_edge(0, before, f"first_{dim_word(x.spec, dim)}")
    last = repeated_edge(x.spec.local[dim] - 1, after, f"last_{dim_word(x.spec, dim)}")
    return concat(b, [*first, x, *last], dim, name)


def concat(b: Builder, parts: Sequence[Value], dim: int, name: str, *, comment: str | None = None) -> Value:
    if len(parts) == 1:
        return parts[0]
    first = parts[0].spec
    spec = first.per_chip(with_size(first.local, dim, sum(part.spec.local[dim] for part in parts)))
    expression = call("ttnn.concat", list_of(*parts), dim=dim)
    programs, scratch, l1_bytes, arch = 1, 0, stream_l1_bytes(spec), b.mesh.chip.arch
    joins_rows = spec.layout == "row_major" and dim == len(spec.local) - 1
    if joins_rows and any(part.spec.pages[1] % arch.dram_alignment for part in parts):
        # ttnn transposes rows that are not aligned in DRAM, joins those, and transposes them back.
        transposed = spec.per_chip((*spec.local[:-2], spec.local[-1], spec.local[-2]))
        programs, scratch = len(parts) + 2, 2 * transposed.dram_bytes(arch)
        l1_bytes += stream_l1_bytes(transposed)
    return b.emit(
        "concat",
        expression,
        spec,
        name,
        programs=programs,
        l1_bytes=l1_bytes,
        scratch_dram_bytes=scratch,
        comment=comment,
    )


def elementwise(
    b: Builder,
    function: str,
    x: Value,
    *others: Expression,
    name: str,
    spec: TensorSpec | None = None,
    comment: str | None = None,
) -> Value:
    """`ttnn.<function>(x, *others)`. Unless `spec` says otherwise, the result is like `x`, with dirty padding."""
    spec = spec or x.spec.soiled()
    expression = call(f"ttnn.{function}", x, *others)
    return b.emit(
        function, expression, spec, name, l1_bytes=stream_l1_bytes(*[spec] * (2 + len(others))), comment=comment
    )


def activate(b: Builder, x: Value, function: Activation, name: str = "y", *, negative_slope: float = 0.01) -> Value:
    if function == "sigmoid" and x.spec.dtype == "bfloat8_b" and shares_exponent_with_padding(x.spec):
        # It turns padding into 0.5, which must be cleared before the result is rounded.
        return b.rename(typecast(b, activate(b, typecast(b, x, "bfloat16"), function), "bfloat8_b"), name)
    comment = None
    if function in ("gelu", "gelu_tanh"):
        expression = call(
            "ttnn.gelu", x, variant=Name(f"ttnn.GeluVariant.{'Tanh' if function == 'gelu_tanh' else 'Accurate'}")
        )
    elif function == "leaky_relu":
        expression = call("ttnn.leaky_relu", x, negative_slope)
    elif function == "quick_gelu":
        chain = unary("mul_unary_sfpu", QUICK_GELU_SCALE), unary("silu"), unary("mul_unary_sfpu", 1 / QUICK_GELU_SCALE)
        expression = call("ttnn.unary_chain", x, b.constant("quick_gelu_chain", list_of(*chain)))
        comment = f"Quick GELU: x * sigmoid({QUICK_GELU_SCALE} * x)."
    else:
        expression = call(f"ttnn.{function}", x)
    spec = x.spec.soiled() if function == "sigmoid" else x.spec
    return b.emit("activation", expression, spec, name, l1_bytes=stream_l1_bytes(spec, spec), comment=comment)


def unary(name: str, *parameters: float) -> Call:
    """A function that another op applies to an operand or to its result, in the same program."""
    return call("ttnn.UnaryWithParam", Name(f"ttnn.UnaryOpType.{name.upper()}"), *parameters)


def dim_word(spec: TensorSpec, dim: int) -> str:
    """For the names of variables."""
    from_end = dim - len(spec.shape)
    return "batch" if dim == 0 else {-1: "channel", -2: "column", -3: "row", -4: "frame"}.get(from_end, f"dim{dim}")


def real_mask(b: Builder, spec: TensorSpec, dim: int) -> Expression:
    """A tensor that is 1 where `dim` is real and 0 where it is padding. It broadcasts over the other dims."""
    local: Shape = with_size((1,) * len(spec.local), dim, spec.local[dim])
    dtype: DType = "float32" if spec.dtype == "float32" else "bfloat16"
    size = replace(spec.per_chip(local), dtype=dtype).dram_bytes(b.mesh.chip.arch)
    options: dict[str, Expression] = {} if spec.layout == "tile" else {"layout": layout_name(spec.layout)}
    if len(local) != DEVICE_RANK:
        options["rank"] = len(local)
    if len(spec.mesh) > 2:
        options["mesh_view"] = spec.mesh
    make = call(
        "runtime.real_mask",
        MESH_DEVICE,
        dim=dim,
        real=spec.shape[dim],
        padded=spec.padded[dim],
        axes=spec.axes(dim),
        dtype=dtype_name(dtype),
        **options,
    )
    return call(b.resident(f"{dim_word(spec, dim)}_mask", make, dram_bytes=size))


def zero_filler(b: Builder, x: Value, dims: Sequence[int], why: str = "Padding must be zero here.") -> Value:
    """Sets the padding of `dims` to zero, where it may not be."""
    for dim in sorted(x.spec.dirty & x.spec.filled_dims & set(dims)):
        spec = replace(x.spec, dirty=x.spec.dirty - {dim})
        x = elementwise(b, "multiply", x, real_mask(b, spec, dim), name="masked", spec=spec, comment=why)
    return x
