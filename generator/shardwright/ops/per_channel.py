"""`batch_norm` and `snake`. Each chip applies them to whatever shard it holds, with that shard of the weights."""

from dataclasses import replace

from shardwright.manifest.kinds.per_channel import BatchNormSpec, SnakeSpec
from shardwright.ops.kind import Kind
from shardwright.ops.numerics import binary, unblocked
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import CHANNELS
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import Attribute, Expression, call, list_of


class BatchNorm(Kind[BatchNormSpec]):
    purpose = "A batch norm with its running statistics, as a scale and a shift of each channel."
    compared = ("eps", "affine", "activation")
    applies_activation = True

    def lower(self, b: Builder, spec: BatchNormSpec, x: Value) -> Value:
        channels, then = x.spec.shape[CHANNELS], f", then {spec.activation}" if spec.activation else ""
        b.describe("BatchNorm", f"Batch norm of {channels} channels, with their running statistics{then}.")
        x = _in_tiles(b, x)
        scale, shift = batch_norm_terms(b, spec, channels)
        scaled = binary(b, "multiply", x, _per_channel(b, "scale", scale, x), "scaled")
        y = _finished(
            b, binary(b, "add", scaled, _per_channel(b, "shift", shift, x), "y"), x.spec.filled_dims - {CHANNELS}
        )
        return on_chip.activate(b, y, spec.activation) if spec.activation else y


class Snake(Kind[SnakeSpec]):
    purpose = "The snake activation: x + sin(alpha * x) ** 2 / beta, with weights for each channel."
    compared = ("beta", "logscale", "eps")

    def lower(self, b: Builder, spec: SnakeSpec, x: Value) -> Value:
        channels, divisor = x.spec.shape[CHANNELS], "beta" if spec.beta else "alpha"
        b.describe("Snake", f"x + sin(alpha * x) ** 2 / {divisor}, over {channels} channels.")
        x = _in_tiles(b, x)

        def weight(name: str) -> Expression:
            stored = b.checkpoint_tensor(name, (channels,))
            return call(Attribute(stored, "exp")) if spec.logscale else stored

        frequency = _per_channel(b, "frequency", weight("alpha"), x)
        inverse = call(Attribute(call(Attribute(weight(divisor), "add"), spec.eps), "reciprocal"))
        squared_sine = b.constant("squared_sine", list_of(on_chip.unary("sin"), on_chip.unary("square")))
        wave = binary(b, "multiply", x, frequency, "wave", after=squared_sine)
        wave = binary(b, "multiply", wave, _per_channel(b, "amplitude", inverse, x), "wave")
        return _finished(b, binary(b, "add", x, wave, "y"), x.spec.dirty)


def batch_norm_terms(
    b: Builder, spec: BatchNormSpec, channels: int, prefix: str = "", bias: Expression = None
) -> tuple[Expression, Expression]:
    """The scale and the shift that it comes to, in torch. `bias` is added before it."""
    names = (("weight", "bias") if spec.affine else ()) + ("running_mean", "running_var")
    stored = {name: b.checkpoint_tensor(prefix + name, (channels,)) for name in names}
    scale = call("batch_norms.scale", stored["running_var"], stored.get("weight"), eps=spec.eps)
    earlier = {} if bias is None else {"earlier_bias": bias}
    return scale, call("batch_norms.shift", scale, stored["running_mean"], stored.get("bias"), **earlier)


def _in_tiles(b: Builder, x: Value) -> Value:
    return route(b, x, replace(x.spec, dtype=unblocked(b.context.dtype), layout="tile", l1=None))


def _per_channel(b: Builder, name: str, values: Expression, x: Value) -> Expression:
    """It is zero in the channels that are padding."""
    shape, split = (1, 1, 1, x.spec.padded[CHANNELS]), {CHANNELS: x.spec.axes(CHANNELS)}
    return b.parameter(name, call("runtime.pad_to", values, shape), shape, split=split, dtype=x.spec.dtype).data


def _finished(b: Builder, y: Value, dirty: frozenset[int]) -> Value:
    return on_chip.typecast(b, on_chip.relabel(y, replace(y.spec, dirty=dirty)), b.context.dtype)
