"""`timesteps` and `rotary_tables`: sines of float32 values, each times a row of speeds.

An angle reaches thousands and must be right to a thousandth. The matrix unit keeps 11 bits at most, so the products are
elementwise. They are few, and every chip computes all of them.
"""

from collections.abc import Iterable
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.nodes import Types
from shardwright.graph.types import TensorType
from shardwright.manifest.kinds.embeddings import RotaryTablesSpec, TimestepsSpec
from shardwright.ops.kind import Kind, Spec, Strategy
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import FEATURES, Context
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import MESH_DEVICE, Expression, Index, call
from shardwright.target.placement import TensorSpec

MAX_COLUMNS = 16  # each costs four programs
USUAL_LIMIT = 1000  # of timesteps and positions


class _Sinusoids(Kind[Spec]):
    input_dtype = "float32"

    def taken(self, spec: Spec, name: str, given: TensorType) -> TensorType:
        return replace(super().taken(spec, name, given), limit=USUAL_LIMIT)

    def strategies(self, spec: Spec, given: TensorSpec, context: Context) -> Iterable[Strategy]:
        return [Strategy()]

    def alignment(self, spec: Spec, dim: int, after: int) -> int:
        return 1


class Timesteps(_Sinusoids[TimestepsSpec]):
    purpose = "Sines and cosines of each timestep, computed in float32."
    compared = ("channels", "flip_sin_to_cos", "downscale_freq_shift", "scale", "max_period")

    def infer(self, spec: TimestepsSpec, inputs: Types, context: Context) -> TensorType:
        x = inputs["x"]
        if x.shape[-1] > MAX_COLUMNS:
            message = f"`timesteps` takes [B, K] with up to {MAX_COLUMNS} values in a row, and its input is {x}."
            raise PlanError(f"{message} One timestep for each item is [B, 1].", "input")
        return x.plain.resized(-1, x.shape[-1] * spec.channels)

    def lower(self, b: Builder, spec: TimestepsSpec, x: Value) -> Value:
        b.describe("Timesteps", f"{spec.channels} sines and cosines of each timestep, computed in float32.")
        columns = x.spec.shape[FEATURES]
        speeds = call(
            "sinusoids.timestep_speeds",
            spec.channels,
            columns=columns,
            shift=spec.downscale_freq_shift,
            scale=spec.scale,
            max_period=spec.max_period,
        )
        angles = _angles(b, x, speeds, columns * spec.channels)
        phases = call("sinusoids.timestep_phases", spec.channels, columns=columns, cos_first=spec.flip_sin_to_cos)
        row, why = _row(b, "phases", phases, angles.spec), "A cosine is a sine that is a quarter turn ahead."
        angles = on_chip.elementwise(b, "add", angles, row, name="angles", comment=why)
        return on_chip.typecast(b, on_chip.elementwise(b, "sin", angles, name="waves"), b.context.dtype)


class RotaryTables(_Sinusoids[RotaryTablesSpec]):
    purpose = "Rotary tables for tokens with several coordinates, computed in float32."
    compared = ("axes_dims", "theta")

    def infer(self, spec: RotaryTablesSpec, inputs: Types, context: Context) -> Types:
        x, axes = inputs["x"], len(spec.axes_dims)
        batch, other, tokens, coordinates = x.device_shape
        if (batch, other, coordinates) != (1, 1, axes):
            forms = f"[1, tokens, {axes}] or {{sequence: tokens, features: {axes}}}"
            raise PlanError(f"`rotary_tables` takes a coordinate for each axis, as {forms}, and gets {x}.", "input")
        return dict.fromkeys(spec.signature.results, TensorType.of((1, tokens, sum(spec.axes_dims))))

    def lower(self, b: Builder, spec: RotaryTablesSpec, x: Value) -> tuple[Value, ...]:
        b.describe("RotaryTables", f"Rotary tables for tokens with {len(spec.axes_dims)} coordinates, from float32.")
        speeds = call("sinusoids.rotary_speeds", spec.axes_dims, theta=spec.theta, pairs=spec.pairs)
        angles = _angles(b, x, speeds, sum(spec.axes_dims))
        return tuple(
            b.rename(on_chip.typecast(b, on_chip.elementwise(b, name, angles, name=name), b.context.dtype), name)
            for name in spec.signature.results
        )


def _angles(b: Builder, x: Value, speeds: Expression, width: int) -> Value:
    """`x @ speeds`, one column of `x` at a time."""
    columns, whole = x.spec.shape[FEATURES], replace(x.spec.made_whole(*b.context.all_dims), dtype="float32", l1=None)
    x = route(b, x, whole.in_layout("row_major" if columns > 1 else "tile"))
    spec, matrix = whole.resized(FEATURES, width).in_layout("tile"), b.constant("speeds", speeds)

    def term(index: int) -> Value:
        column = on_chip.to_layout(b, on_chip.cut(b, x, FEATURES, index, index + 1, "column"), "tile")
        row = _row(b, f"speeds{index + 1}", Index(matrix, index), spec)
        l1_bytes = on_chip.stream_l1_bytes(*[spec] * 5)  # each factor has a second buffer, to be broadcast in
        return b.emit("multiply", call("ttnn.multiply", column, row), spec, "angles", l1_bytes=l1_bytes)

    angles = term(0)
    for index in range(1, columns):
        angles = on_chip.elementwise(b, "add", angles, term(index), name="angles")
    return angles


def _row(b: Builder, name: str, values: Expression, like: TensorSpec) -> Expression:
    size = like.per_chip((1, 1, 1, like.local[FEATURES])).dram_bytes(b.mesh.chip.arch)
    return call(b.resident(name, call("sinusoids.row", MESH_DEVICE, values), dram_bytes=size))
