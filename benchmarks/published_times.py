"""Tenstorrent's published device times, and what the estimate says of each. See tests/data/README.md."""

import csv
import json
from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt, prod
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

import time_fields as fields
from shardwright.target.costs import attention, convs, links, matmuls, norms, streams
from shardwright.target.costs.cost import Arithmetic, Cost, at_once, in_dram
from shardwright.target.costs.rates import rates_of
from shardwright.target.costs.streams import Operand
from shardwright.target.hardware import BLACKHOLE, TILE, TILE_BYTES, VALUE_BYTES, WORMHOLE, Chip, DType, div_up
from shardwright.target.placement import pages_of

PUBLISHED = Path(__file__).parents[1] / "tests/data/device_times.csv"
ARCHITECTURES = {arch.name: arch for arch in (WORMHOLE, BLACKHOLE)}
USUAL_CORES = {"wormhole_b0": 64, "blackhole": 110}
WHOLE_MODELS = ("llm_prefill", "vae_decode", "vae_encode")  # these rows do not say which ops ran
CURRENT_CONV3D = "2026-09"
# Rows that differ only in these have the same shape, and are held out together.
NOT_OF_THE_SHAPE = ("run", "with_n", "samples", "statistic", "padding", "dilation", "q_chunk", "k_chunk", "calls")


@dataclass(frozen=True, eq=False)
class Row:
    op: str
    chip: Chip  # with the cores that the op could use
    chips: int
    cores: int  # that it used
    given: dict[str, Any]
    dtype: DType
    fidelity: Any
    seconds: float
    source: str

    @property
    def family(self) -> str:
        return _model_of(self.op).family

    @property
    def shape(self) -> str:
        given = {name: value for name, value in self.given.items() if name not in NOT_OF_THE_SHAPE}
        return json.dumps([self.op, self.chip.arch.name, self.chips, given], sort_keys=True)

    def estimate(self) -> Cost:
        return _model_of(self.op).price(self)


class Table(NamedTuple):
    rows: list[Row]
    faults: list[str]  # of the lines that are left out


def read_table(path: Path = PUBLISHED) -> Table:
    table = Table([], [])
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        lines = csv.DictReader(file, skipinitialspace=True)
        for line in lines:
            try:
                table.rows.append(_row(line))
            except ValueError as error:
                table.faults.append(f"{path}:{lines.line_num}: {_reason(error)}")
    return table


def _row(line: dict[Any, Any]) -> Row:
    if None in line:
        raise ValueError("there are more cells than columns. Put `parameters` in quotes, and double those in it")
    columns = fields.Columns.model_validate({name: cell for name, cell in line.items() if cell})
    op, chips, given = columns.op, columns.chips, columns.parameters
    cores = columns.cores or USUAL_CORES[columns.arch]
    if op not in WHOLE_MODELS:
        parameters = _model_of(op).parameters.model_validate(given)
        if unread := sorted(set(parameters.model_extra or ()) - fields.NOTES):
            raise ValueError(f"the price of `{op}` would ignore `{'` and `'.join(unread)}`")
        if isinstance(parameters, fields.OnLinks) and chips < 2:
            raise ValueError(f"`{op}` needs at least 2 `chips`")
    chip = Chip(ARCHITECTURES[columns.arch], *_grid(given.get("grid_cores", cores)))
    row = Row(
        op, chip, chips, cores, given, columns.dtype, columns.fidelity, columns.microseconds / 1e6, columns.source
    )
    try:
        is_priced = op in WHOLE_MODELS or row.estimate().seconds > 0
    except (ArithmeticError, LookupError, ValueError):
        is_priced = False
    if not is_priced:
        raise ValueError(f"these parameters give `{op}` no time. Do their sizes fit each other?")
    return row


def _reason(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    places = ((".".join(map(str, its["loc"])), its["msg"].removeprefix("Value error, ")) for its in error.errors())
    return "; ".join(f"`{place}`: {message}" if place else message for place, message in places)


def _grid(cores: int) -> tuple[int, int]:
    rows = max(size for size in range(1, isqrt(cores) + 1) if cores % size == 0)
    return cores // rows, rows


def _operands(row: Row) -> list[Operand]:
    if "inputs" not in row.given:
        half = Operand(row.given["bytes_moved"] // 2 // TILE_BYTES[row.dtype], TILE_BYTES[row.dtype], True)
        return [half, half]
    operands = []
    for its in (*row.given["inputs"], row.given["output"]):
        pages = pages_of(its["shape"], its["layout"], its["dtype"])
        shards = row.cores if its["memory"].endswith("sharded") else 0
        operands.append(Operand(*pages, its["layout"] == "tile", its["memory"].startswith("dram"), shards))
    return operands


def _stream(row: Row) -> Cost:
    operands = _operands(row)
    if row.op in ("padded_slice", "slice_write") and "inputs" in row.given:
        part, whole = (-1, 0) if row.op == "padded_slice" else (0, -1)
        tensors = (*row.given["inputs"], row.given["output"])
        share = prod(tensors[part]["shape"][:-1]) / prod(tensors[whole]["shape"][:-1])
        operands = [operands[part], operands[whole]._replace(pages=round(share * operands[whole].pages))]
    return streams.stream(row.chip, operands, row.cores)


def _product(row: Row) -> matmuls.Product:
    rows, inner, columns = (div_up(row.given[name], TILE) for name in "mkn")
    return matmuls.Product(rows, inner, columns, row.fidelity, row.dtype, row.given.get("weight_dtype", row.dtype))


def _result_bytes(row: Row) -> int:
    product = _product(row)
    copies = {"swiglu": 0.5, "addcmul": 2}.get(row.given.get("epilogue", ""), 1)
    return int(copies * product.rows * product.columns * TILE_BYTES[row.dtype])


def _matmul(row: Row) -> Cost:
    product = _product(row)
    if "inputs" in row.given:
        x, *others, result = _operands(row)
        rows = div_up(prod(row.given["output"]["shape"][:-1]), TILE)
        reads = max(rows * product.inner // x.pages, 1)  # once for each of a batch of weights
        moved = reads * x.dram_bytes + sum(its.dram_bytes for its in (*others, result))
        return matmuls.matmul(row.chip, product._replace(rows=rows), moved, row.cores, stays_in_l1=bool(result.shards))
    read = product.rows * TILE_BYTES[product.dtype] + product.columns * TILE_BYTES[product.weight_dtype]
    return matmuls.matmul(row.chip, product, product.inner * read + _result_bytes(row), row.cores)


def _minimal_matmul(row: Row) -> Cost:
    return matmuls.minimal_matmul(row.chip, _product(row), _result_bytes(row))


def _axis(row: Row) -> links.Axis:
    return links.Axis(row.chips, row.given.get("topology", "ring"), row.given.get("links", 1))


def _collective(row: Row) -> Cost:
    op: Any = row.op
    return links.collective(row.chip, op, row.given["whole_bytes"] / row.chips, _axis(row))


def _gather_matmul(row: Row) -> Cost:
    grid, blocks = (row.chip.columns, row.chip.rows), (matmuls.DEFAULT_BLOCK,) * 2
    return matmuls.gathering_matmul(row.chip, _product(row), _result_bytes(row), grid, blocks, _axis(row))


def _attention(row: Row) -> Cost:
    given, kv_dtype, value_dim = row.given, row.dtype, None
    if "inputs" in given:
        (batch, heads, queries, head_dim), kv_dtype = given["inputs"][0]["shape"], given["inputs"][1]["dtype"]
        given = {**given, "heads": batch * heads, "queries": queries, "head_dim": head_dim}
        value_dim = given["output"]["shape"][-1]
    problem = attention.Attention(
        *(given[name] for name in ("heads", "queries", "keys", "head_dim")),
        q_chunk=given.get("q_chunk", 256),
        fidelity=row.fidelity,
        seen=1 - given["queries"] / given["keys"] / 2 if given["causal"] else 1,
        value_dim=value_dim,
        kv_tile_bytes=TILE_BYTES[kv_dtype],
        fp32_accumulation=given.get("fp32_acc", False),
    )
    cost = attention.attention(row.chip, problem, row.cores)
    if row.op == "sdpa":
        return cost
    shard = 2 * given["heads"] * given["queries"] * given["head_dim"] * TILE_BYTES[kv_dtype] / TILE**2
    if "inputs" in given:
        shard = sum(its.dram_bytes for its in _operands(row)[1:3])
    return at_once(row.chip, cost, links.exchange(row.chip, "all_gather", shard, _axis(row)))


def _conv2d(row: Row) -> Cost:
    given = row.given
    (batch, *size, channels), padding = given["input"], given["padding"]
    dims = zip(size, (padding[:2], padding[2:]), given["kernel"], given["dilation"], given["stride"], strict=True)
    pixels = batch * prod((n + sum(pad) - (taps - 1) * step - 1) // stride + 1 for n, pad, taps, step, stride in dims)
    if pixels < 1:
        raise ValueError("a kernel that is larger than the image")
    patch, weight_tile = prod(given["kernel"]) * channels, TILE_BYTES[given["weight_dtype"]]
    arithmetic = Arithmetic(row.fidelity, (TILE_BYTES[row.dtype] + weight_tile) / 2)
    weights = patch * given["cout"] * weight_tile / TILE**2
    return convs.conv2d(row.chip, pixels, patch, given["cout"], arithmetic, weights, row.cores)


def _conv3d(row: Row) -> Cost:
    given = row.given
    # The one row without blocks does not say what ttnn took. These are the least that fill a tile.
    in_block, out_block, *pixels = given["blocks_cin_cout_t_h_w"] or (given["cin"], TILE, 1, 1, TILE)
    outputs = (given["t_in"] - given["kernel"][0] + 1, given["h_out"], given["w_out"])
    if outputs[0] < 1:
        raise ValueError("fewer frames than the kernel has")
    conv = convs.Volume(outputs, given["cin"], given["cout"], given["kernel"], tuple(pixels), in_block, out_block)
    conv = conv._replace(value_bytes=VALUE_BYTES[row.dtype])
    cost = convs.conv3d(row.chip, conv, Arithmetic(row.fidelity, TILE_BYTES[row.dtype]))
    if given.get("swept", CURRENT_CONV3D) >= CURRENT_CONV3D:
        return cost
    # The older times are slower throughout, and look as if every core read its own weights.
    weights = in_dram(row.chip, row.cores * conv.weight_block_bytes)
    return cost.times(rates_of(row.chip).older_conv3d_factor).then(weights)


def _group_norm(row: Row) -> Cost:
    *outer, channels = row.given["input"]
    pixels, groups = prod(outer), row.given.get("groups", 32)
    if row.given["memory"] == "dram":
        return norms.group_norm(row.chip, pixels * channels // TILE**2, TILE_BYTES[row.dtype], row.cores)
    by_height = row.given.get("output", {}).get("memory") == "l1_height_sharded"
    return norms.sharded_group_norm(
        row.chip, pixels, channels, groups, (row.cores, 1) if by_height else _grid(row.cores)
    )


def _row_norm(row: Row) -> Cost:
    if "output" not in row.given:
        return _stream(row)
    *outer, width = row.given["output"]["shape"]
    moved = sum(its.dram_bytes for its in _operands(row))
    return norms.row_norm(row.chip, div_up(prod(outer), TILE), div_up(width, TILE), moved)


class Model(NamedTuple):
    family: str
    parameters: type[fields.Parameters]
    price: Callable[[Row], Cost]


_PASSES = """
    binary concat concat_heads conv2d_halo create_heads padded_slice rotary slice_write ternary tilize to_interleaved
    to_sharded typecast unary untilize upsample
    """.split()  # noqa: SIM905
MODELS = {
    **dict.fromkeys(("matmul", "linear"), Model("matmul", fields.Product, _matmul)),
    "minimal_matmul": Model("matmul", fields.Product, _minimal_matmul),
    "all_gather_matmul": Model("gather with matmul", fields.GatheringProduct, _gather_matmul),
    **{
        op: Model(op.replace("_", " "), fields.Collective, _collective)
        for op in ("all_gather", "reduce_scatter", "all_to_all")
    },
    "sdpa": Model("attention", fields.Attention, _attention),
    "ring_sdpa": Model("attention", fields.RingAttention, _attention),
    "conv2d": Model("conv2d", fields.Conv2d, _conv2d),
    "conv3d": Model("conv3d", fields.Conv3d, _conv3d),
    "group_norm": Model("group norm", fields.GroupNorm, _group_norm),
    **dict.fromkeys(("layer_norm", "rms_norm", "softmax"), Model("row norm", fields.Pass, _row_norm)),
    **dict.fromkeys(_PASSES, Model("elementwise and layout", fields.Pass, _stream)),
}


def _model_of(op: str) -> Model:
    """Any other op is a family of its own, so that a misspelt one cannot pass for elementwise."""
    return MODELS.get(op) or Model(f"{op}, as one pass", fields.Pass, _stream)
