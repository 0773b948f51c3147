"""Each local op against torch, on two chips with different data."""

import pytest
import torch
import torch.nn.functional as F
import ttnn

from shardwright.mock.ops.activations import PLAIN
from shardwright.mock.ops.elementwise import BINARY

RM = ttnn.ROW_MAJOR_LAYOUT
Op = ttnn.UnaryOpType


def sharded():
    return ttnn.create_sharded_memory_config((128, 96), ttnn.CoreGrid(y=2, x=2), ttnn.ShardStrategy.HEIGHT)


# ttnn, then torch. Each chip's x and y are [1, 2, 64, 96].
MOVEMENT = {
    "reshape": (lambda x, y: ttnn.reshape(x, (4, -1, 48)), lambda x, y: x.reshape(4, -1, 48)),
    "reshape by keyword": (lambda x, y: ttnn.reshape(input_tensor=x, shape=[128, 96]), lambda x, y: x.view(128, 96)),
    "reshape method": (lambda x, y: x.reshape(2, 1, 64, 96), lambda x, y: x.reshape(2, 1, 64, 96)),
    "row-major view": (lambda x, y: ttnn.reshape(ttnn.to_layout(x, RM), (64, 192)), lambda x, y: x.view(64, 192)),
    "squeeze": (lambda x, y: ttnn.unsqueeze(ttnn.squeeze(x, 0), 1), lambda x, y: x.squeeze(0).unsqueeze(1)),
    "typecast": (lambda x, y: ttnn.typecast(x, ttnn.float32), lambda x, y: x),
    "sharding": (lambda x, y: ttnn.sharded_to_interleaved(ttnn.interleaved_to_sharded(x, sharded())), lambda x, y: x),
    "memory": (lambda x, y: ttnn.to_memory_config(x, sharded()), lambda x, y: x),
    "reallocate": (lambda x, y: ttnn.reallocate(ttnn.clone(x)), lambda x, y: x),
    "pad": (
        lambda x, y: ttnn.pad(ttnn.to_layout(x, RM), [(1, 2), (0, 3), (0, 0)], 5.0),
        lambda x, y: F.pad(x, (0, 0, 0, 3, 1, 2), value=5),
    ),
    "pad tiles": (lambda x, y: ttnn.pad(x, [(0, 3), (0, 7)], value=0.0), lambda x, y: F.pad(x, (0, 7, 0, 3))),
    "slice": (lambda x, y: ttnn.slice(x, [0, 1, 3, 0], [1, 2, 40, 50]), lambda x, y: x[:, 1:, 3:40, :50]),
    "index": (lambda x, y: x[0, :, -8:, ::2], lambda x, y: x[0, :, -8:, ::2]),
    "concat": (lambda x, y: ttnn.concat([x, y, x], dim=-1), lambda x, y: torch.cat([x, y, x], -1)),
    "stack": (lambda x, y: ttnn.stack([x, y], 1), lambda x, y: torch.stack([x, y], 1)),
    "split": (lambda x, y: ttnn.split(x, 32, 3)[2], lambda x, y: x[..., 64:]),
    "chunk": (lambda x, y: ttnn.chunk(x, 2, 1)[1], lambda x, y: x[:, 1:]),
    "repeat": (lambda x, y: ttnn.repeat(x, [2, 1, 1, 2]), lambda x, y: x.repeat(2, 1, 1, 2)),
    "interleave": (lambda x, y: ttnn.repeat_interleave(x, 2, 1), lambda x, y: x.repeat_interleave(2, 1)),
    "expand": (lambda x, y: ttnn.expand(x, [3, -1, -1, -1]), lambda x, y: x.expand(3, -1, -1, -1)),
    "permute": (lambda x, y: ttnn.permute(x, (0, 2, 3, 1)), lambda x, y: x.permute(0, 2, 3, 1)),
    "transpose": (lambda x, y: ttnn.transpose(x, -1, -2), lambda x, y: x.mT),
    "roll": (lambda x, y: ttnn.roll(x, 3, 2), lambda x, y: x.roll(3, 2)),
    "tril": (lambda x, y: ttnn.tril(x, diagonal=1), lambda x, y: x.tril(1)),
}
ARITHMETIC = {
    "operators": (lambda x, y: (2 - x) * y / 4 + 1 + 3 * x, lambda x, y: (2 - x) * y / 4 + 1 + 3 * x),
    "broadcast": (lambda x, y: x * y[:, :1, :1] - y[..., :1], lambda x, y: x * y[:, :1, :1] - y[..., :1]),
    "reverse division": (lambda x, y: 2.0 / x, lambda x, y: 2 / x),
    "fused": (
        lambda x, y: ttnn.mul(
            x, y, input_tensor_a_activations=[Op.SILU], activations=[ttnn.UnaryWithParam(Op.LEAKY_RELU, 0.2)]
        ),
        lambda x, y: F.leaky_relu(F.silu(x) * y, 0.2),
    ),
    "where": (lambda x, y: ttnn.where(x > 0.0, y, -1.0), lambda x, y: torch.where(x > 0, y, -1)),
    "clamp": (lambda x, y: ttnn.clamp(x, max=0.5), lambda x, y: x.clamp(max=0.5)),
    "addcmul": (lambda x, y: ttnn.addcmul(x, y, y, value=0.5), lambda x, y: x + 0.5 * y * y),
    "lerp": (lambda x, y: ttnn.lerp(x, y, 0.25), lambda x, y: x.lerp(y, 0.25)),
    "gelu": (lambda x, y: ttnn.gelu(x), lambda x, y: F.gelu(x)),
    "gelu tanh": (
        lambda x, y: ttnn.gelu(x, variant=ttnn.GeluVariant.Tanh),
        lambda x, y: F.gelu(x, approximate="tanh"),
    ),
    "leaky_relu": (lambda x, y: ttnn.leaky_relu(x, 0.1), lambda x, y: F.leaky_relu(x, 0.1)),
    "elu": (lambda x, y: ttnn.elu(x, alpha=0.5), lambda x, y: F.elu(x, 0.5)),
    "softplus": (lambda x, y: ttnn.softplus(x, beta=2.0), lambda x, y: F.softplus(x, 2)),
    "subalpha": (lambda x, y: ttnn.subalpha(x, y, 3.0), lambda x, y: x - 3 * y),
    "swiglu": (lambda x, y: ttnn.swiglu(ttnn.concat([x, y], 3)), lambda x, y: x * F.silu(y)),
    "max_pool2d": (
        lambda x, y: ttnn.max_pool2d(ttnn.to_layout(x, RM), 1, 2, 64, 96, [2, 3], [1, 2], [0, 1], [1, 1]),
        lambda x, y: F.max_pool2d(x.permute(0, 3, 1, 2), (2, 3), (1, 2), (0, 1)).permute(0, 2, 3, 1),
    ),
    "avg_pool2d": (
        lambda x, y: ttnn.avg_pool2d(ttnn.to_layout(x, RM), 1, 2, 64, 96, [2, 2], [2, 2], [0, 0]),
        lambda x, y: x.reshape(1, 2, 32, 2, 96).mean((1, 3))[None],
    ),
    "sum": (lambda x, y: ttnn.sum(x, 2, True), lambda x, y: x.sum(2, True)),
    "mean": (lambda x, y: ttnn.mean(x, dim=[1, 3], scalar=2.0), lambda x, y: 2 * x.mean((1, 3))),
    "max": (lambda x, y: ttnn.max(x), lambda x, y: x.max()),
    "var": (lambda x, y: ttnn.var(x, -1, correction=False), lambda x, y: x.var(-1, correction=0)),
    "var default": (lambda x, y: ttnn.var(x, -1), lambda x, y: x.var(-1)),
    "fast sum": (lambda x, y: ttnn.experimental.fast_reduce_nc(x, dims=[1]), lambda x, y: x.sum(1, True)),
    "cumsum": (lambda x, y: ttnn.cumsum(x, 1), lambda x, y: x.cumsum(1)),
    "softmax": (lambda x, y: ttnn.softmax(x, dim=-1), lambda x, y: x.softmax(-1)),
    "matmul": (lambda x, y: ttnn.matmul(x, y, transpose_b=True), lambda x, y: x @ y.mT),
    "matmul operator": (lambda x, y: ttnn.transpose(x, 2, 3) @ y, lambda x, y: x.mT @ y),
    "linear": (
        lambda x, y: ttnn.linear(x[..., :64], y[0, 0], bias=y[0, 1, :1], activation="silu"),
        lambda x, y: F.silu(x[..., :64] @ y[0, 0] + y[0, 1, :1]),
    ),
    "upsample": (
        lambda x, y: ttnn.upsample(ttnn.to_layout(x, RM), (2, 3)),
        lambda x, y: x.repeat_interleave(2, 1).repeat_interleave(3, 2),
    ),
}


@pytest.mark.parametrize("cases", [MOVEMENT, ARITHMETIC], ids=["movement", "arithmetic"])
def test_ops_match_torch(open_mesh, cases):
    mesh = open_mesh((1, 2))
    x, y = torch.randn(2, 2, 2, 64, 96)
    for name, (on_ttnn, on_torch) in cases.items():
        chips = mesh.chips(on_ttnn(mesh.up(x, (None, 0)), mesh.up(y, (None, 0))))
        for actual, *own in zip(chips, x.split(1), y.split(1), strict=True):
            torch.testing.assert_close(actual, on_torch(*own), atol=1e-4, rtol=1e-4, msg=name)


def test_elementwise_ops_match_tenstorrents_golden_functions(chip):
    x, y = torch.randn(2, 32, 32)
    for names, operands in ((PLAIN, [x]), (BINARY, [x, y])):
        tensors = [chip.up(operand, dtype=ttnn.float32) for operand in operands]
        for name in names:
            op = getattr(ttnn, name)
            expected = ttnn.get_golden_function(op)(*operands).float()
            torch.testing.assert_close(ttnn.to_torch(op(*tensors)), expected, equal_nan=True, msg=name)


def test_embedding(chip):
    table, tokens = torch.randn(50, 64), torch.randint(50, (2, 32))
    indices = chip.rows(tokens, dtype=ttnn.uint32)
    chip.check(indices, tokens)
    chip.check(ttnn.embedding(indices, chip.rows(table)), table[tokens])


def test_writes_in_place_show_through_every_view(chip):
    x, y = torch.randn(2, 2, 32, 32)
    base = chip.up(x)
    view = ttnn.reshape(base, (64, 32))
    ttnn.add_(base, chip.up(y))
    chip.check(view, (x + y).reshape(64, 32))
    ttnn.multiply(view, 2.0, output_tensor=view)
    chip.check(base, 2 * (x + y))
    ttnn.copy(chip.up(y), base)
    chip.check(view, y.reshape(64, 32))


def test_views_into_tile_padding_leave_their_base_whole(chip):
    x = torch.randn(1, 1, 30, 30)
    base = chip.up(x)
    chip.check(ttnn.pad(base, [(0, 2), (0, 2)], 7.0), F.pad(x, (0, 2, 0, 2), value=7))
    chip.check(ttnn.reshape(base, ttnn.Shape([1, 1, 20, 30]), base.padded_shape), x[:, :, :20])
    chip.check(base, x)
