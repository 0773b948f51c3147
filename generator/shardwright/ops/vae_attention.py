"""The mid block's attention: one head over all pixels. Each chip keeps its own queries, and gathers the keys."""

from collections.abc import Mapping

from shardwright.graph.library.vae_parts import BlockSpec
from shardwright.graph.nodes import FunctionCall, Types
from shardwright.ops.attention.sdpa import attend
from shardwright.ops.functions import FUNCTIONS
from shardwright.ops.kind import OUTER_DIMS, Kind
from shardwright.ops.matmul import Operands, multiply
from shardwright.steps import on_chip
from shardwright.steps.builder import Builder
from shardwright.steps.context import BATCH, CHANNELS, HEIGHT, WIDTH
from shardwright.steps.records import Value
from shardwright.steps.router import route
from shardwright.target.expressions import Expression, call

# The names in checkpoints from before diffusers 0.17, such as Stable Diffusion 1's.
_OLD_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}


class MidAttention(Kind[BlockSpec]):
    purpose = "Attention over all pixels, with one head and a skip."

    def settings(self, spec: BlockSpec, inputs: Types) -> Mapping[str, Expression]:
        return {"kind": "attention", "heads": 1}

    def lower(self, b: Builder, spec: BlockSpec, x: Value) -> Value:
        context, channels = b.context, x.spec.shape[CHANNELS]
        b.describe(
            "Attention",
            f"Attention over all pixels, with one head of {channels} and a skip.\n\n"
            "The four projections are folded into two, so the normed pixels are both keys and values: see vae.py.",
        )
        hidden = b.child("group_norm", spec.norm.model_copy(update={"activation": None}), x, result="hidden")
        to_queries, to_output = _projections(b, channels)
        hidden = route(b, hidden, context.split(hidden.spec, OUTER_DIMS), any_layout=True)
        keys = _as_tokens(b, route(b, hidden, context.split(hidden.spec, (BATCH,)), any_layout=True), "keys")
        is_split = hidden.spec.axes(HEIGHT) or hidden.spec.axes(WIDTH)
        pixels = _as_tokens(b, hidden, "pixels") if is_split else keys

        queries = multiply(b, pixels, to_queries, pixels.spec, "queries")
        attended = on_chip.typecast(b, attend(b, queries, keys, keys, scale=channels**-0.5), context.dtype)
        projected = multiply(b, attended, to_output, pixels.spec, "projected")
        return _sum(b, on_chip.unflatten(b, projected, hidden.spec.soiled()), x)


def _sum(b: Builder, y: Value, skip: Value) -> Value:
    add, image = FUNCTIONS["add"], b.types["x"]
    addition = FunctionCall("add", (), (image, image), (image,))
    targets = next(iter(add.strategies(addition, (y.spec, skip.spec), b.context)))
    return b.rename(add.lower(b, addition, [route(b, y, targets[0]), route(b, skip, targets[1])])[0], "y")


def _as_tokens(b: Builder, x: Value, name: str) -> Value:
    batch, height, width, channels = x.spec.local
    tokens = on_chip.to_layout(
        b, on_chip.reshape(b, x, x.spec.per_chip((batch, 1, height * width, channels)), name), "tile"
    )
    return on_chip.typecast(b, tokens, b.context.dtype)


def _projections(b: Builder, channels: int) -> tuple[Operands, Operands]:
    def operands(name: str, weight: Expression, bias: Expression) -> Operands:
        matrix = b.parameter(f"{name}_weight", weight, (channels, channels))
        row = b.parameter(f"{name}_bias", call("runtime.pad_to", bias, (1, channels)), (1, channels))
        return Operands(matrix.data, matrix.dtype, row)

    b.declare(old_names=_OLD_NAMES)
    q, k, v, out = (b.checkpoint_tensor(f"{name}.weight", (channels, channels)) for name in _OLD_NAMES)
    q_bias, k_bias, v_bias, out_bias = (b.checkpoint_tensor(f"{name}.bias", (channels,)) for name in _OLD_NAMES)
    return (
        operands("query", call("vae.query_weight", q, k), call("vae.query_bias", q_bias, k, k_bias)),
        operands("output", call("vae.output_weight", v, out), call("vae.output_bias", v_bias, out, out_bias)),
    )
