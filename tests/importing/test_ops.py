"""Small modules that no library has: each is imported exactly, or refused."""

import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn

from importing.checks import example_of, manifest_text, worst_error
from shardwright.errors import ShardwrightError
from shardwright.importers import Layer, Unsupported, register


class Net(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if isinstance(member, tuple):
                member = nn.Parameter(torch.randn(member))
            setattr(self, name, member)

    def forward(self, x, other=None):
        return self.function(self, x) if other is None else self.function(self, x, other)


def net(function, *shapes, **members):
    return example_of(Net(function, **members), [torch.randn(shape) for shape in shapes])


def by_hand(m, x):
    q, k, v = m.qkv(x).reshape(2, 9, 3, 2, 16).permute(2, 0, 3, 1, 4).unbind(0)
    scores = (q * 0.3) @ k.transpose(-2, -1)
    scores = scores.masked_fill(torch.ones(9, 9).triu(1).bool(), -torch.inf)
    return m.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))


def turned(m, x):
    angles = (torch.arange(9.0)[:, None] * 100 ** (-torch.arange(0, 16, 2) / 16)).repeat(1, 2)
    q, k, v = (its(x).unflatten(-1, (-1, 16)).transpose(1, 2) for its in (m.q, m.k, m.v))
    q, k = (its * angles.cos() + torch.cat([-its[..., 8:], its[..., :8]], -1) * angles.sin() for its in (q, k))
    k, v = (its.repeat_interleave(2, 1) for its in (k, v))
    return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def regrouped_after_turning(regroup, is_projected=True, has_tables=False):
    def attend(m, x, angles=None):
        if angles is None:
            angles = (torch.arange(12.0)[:, None] * 100 ** (-torch.arange(0, 16, 2) / 16)).repeat(1, 2)
        cos, sin = angles.cos(), angles.sin()
        q, k, v = (its(x).unflatten(-1, (-1, 16)).transpose(1, 2) for its in (m.q, m.k, m.v))
        q, k = (q, k) if is_projected else (q.tanh(), k.tanh())
        q, k = (its * cos + torch.cat([-its[..., 8:], its[..., :8]], -1) * sin for its in (q, k))
        return F.scaled_dot_product_attention(*map(regroup, (q, k, v)))

    shapes = [(2, 12, 32), (12, 16)] if has_tables else [(2, 12, 32)]
    return net(attend, *shapes, **{name: nn.Linear(32, 32) for name in "qkv"})


def by_columns(heads):
    return heads.unflatten(2, (3, 4)).transpose(2, 3).flatten(2, 3)


def shared_in_pairs(m, x):
    """Query heads 0 to 7 take the KV heads 0, 1, 0, 1, 2, 3, 2, 3."""
    q, k, v = (its(x).unflatten(-1, (-1, 16)).transpose(1, 2) for its in (m.q, m.k, m.v))
    k, v = (its.unflatten(1, (2, 1, 2)).expand(-1, -1, 2, -1, -1, -1).flatten(1, 3) for its in (k, v))
    return F.scaled_dot_product_attention(q, k, v)


def excited(m, x):
    y = m.conv(x)
    return y * m.gate(y.mean((2, 3), keepdim=True)).sigmoid() + m.shift[:, None, None]


def in_place(m, x):
    y = m.a(x)
    y += x
    return y.relu_() - 0.5 * y


def windows(m, x):
    y = x.permute(0, 2, 3, 1).reshape(2, 2, 2, 2, 3, 32).transpose(2, 3).reshape(8, 6, 32)
    bias = m.bias.repeat(2, 1, 1, 1).flatten(0, 1)  # one for each window and head
    y = m.attention(y, y, y, attn_mask=bias, need_weights=False)[0]
    return y.reshape(2, 2, 2, 2, 3, 32).transpose(2, 3).reshape(2, 4, 6, 32).permute(0, 3, 1, 2).roll(1, 3)


def biased(m, x):
    q = m.a(x).unflatten(-1, (2, 16)).transpose(1, 2)
    bias = m.table[(torch.arange(9) - torch.arange(9)[:, None] + 8).flatten()].view(9, 9, 2).permute(2, 0, 1)
    return ((q @ q.mT / 4 + bias + m.bias).softmax(-1) @ q).transpose(1, 2).flatten(2)


class Doubled(nn.Embedding):
    def forward(self, ids):
        return 2 * super().forward(ids)


def sinusoids(m, x, time):
    angles = time * 1000 * m.frequencies
    return x + torch.cat([angles.sin(), angles.cos()], -1)[:, None]


def windowed(m, x, kept):
    q, places = m.a(x).unflatten(-1, (2, 16)).transpose(1, 2), torch.arange(x.shape[1])
    seen = ((places - places[:, None]).abs() < 4) & kept[:, None, None] | (places < 0)
    return F.scaled_dot_product_attention(q, q, q, seen)


def wide_values(m, x):
    q, k, v = m.a(x).unflatten(-1, (2, 32)).transpose(1, 2).split([8, 8, 16], -1)
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def linear_attention(m, x):
    q, k, v = m.c(x).flatten(2).unflatten(1, (3, 2, 4)).unbind(1)
    return torch.einsum("bhde,bhdn->bhen", k.softmax(-1) @ v.mT, q.softmax(-2)).reshape(2, 8, 4, 6)


def large_table(m, x):
    angles = torch.arange(300.0)[None, :, None] @ (100 ** -torch.linspace(0, 1, 16))[None, None]
    return x + torch.cat([angles.sin(), angles.cos()], -1)


def resizes(m, x):
    table = F.interpolate(m.table, x.shape[2:], mode="bicubic", antialias=True)
    sizes = ((7, 5), "bilinear"), ((7, 11), "nearest"), ((3, 700), "bicubic")
    return *(F.interpolate(x + table, size, mode=mode) for size, mode in sizes), F.adaptive_avg_pool2d(x, (3, 4))


def choices(m, x):
    either = torch.where(x > 0, x.log(), torch.maximum(x, x.flip(-1)).tril(2))
    return either.masked_fill(~(x[:, :1] <= 0.5), 3), x.min(1).values, x.log_softmax(1), x[:, [8, 0, 1, -2]]


def through_views(m, x):
    y = m.a(x)
    earlier, turned = y[:, 1:3] + 0, y.mT
    y[:, 0] *= 2
    turned[:, 5:9] = 0
    y.chunk(2, -1)[1].relu_()
    y.view(2, 9, 2, 16)[:, :, 0] += 1
    y[..., 1::2] = x[..., :16]
    return earlier, y, turned


def edited_scores(m, x):
    q = m.a(x)
    scores = q @ q.mT
    scores[:, :, 0] = 5
    return scores.softmax(-1) @ q


def overwritten_table(m, x):
    rows, table = torch.arange(70.0)[:, None], torch.zeros(70, 70)
    table[:, ::2] = rows * torch.arange(35.0)
    rows[3] = 0
    return x[:, :1, :1] * table + rows


def patches(m, x):
    columns = F.unfold(F.pad(x, (1, 1), value=0.5), 2, stride=2) * m.gain
    repeated = F.pad(x[:, :1], (0, 0, 0, 0, 3, 4)).repeat_interleave(4, 1)
    return F.fold(columns.flip(-1), (4, 8), 2, stride=2).unfold(3, 4, 4), x + repeated


def complex_turns(m, x):
    angles = torch.arange(3.0, 303)[:, None] * 100 ** -torch.linspace(0, 1, 16)
    turns = torch.polar(torch.ones_like(angles), angles)
    q, k, v = (its(x).unflatten(-1, (-1, 32)).transpose(1, 2) for its in (m.q, m.k, m.v))
    q, k, alone = (
        torch.view_as_real(torch.view_as_complex(its.unflatten(-1, (-1, 2))) * turns).flatten(-2) for its in (q, k, x)
    )
    return F.scaled_dot_product_attention(q, k, v), alone


def activations():
    kinds = (nn.SELU(), nn.CELU(0.5), nn.ELU(2), nn.Softplus(3), nn.LogSigmoid(), nn.PReLU(8), nn.LeakyReLU(0.2))
    return nn.Sequential(nn.Conv2d(32, 8, 1), *(its for kind in kinds for its in (nn.Conv2d(8, 8, 1), kind)), nn.GLU(1))


TOKENS, IMAGE = (2, 9, 32), (2, 32, 4, 6)
EXACT = {
    "a bare layer": lambda: example_of(nn.Linear(32, 8), [torch.randn(TOKENS)]),
    "numbered layers": lambda: example_of(
        nn.Sequential(
            nn.Conv2d(32, 8, 3, padding=1, padding_mode="reflect"), nn.GELU(), nn.Flatten(), nn.Linear(192, 5)
        ),
        [torch.randn(IMAGE)],
    ),
    "torch's decoder, with the tokens first": lambda: example_of(
        nn.TransformerDecoderLayer(32, 2, 48), [torch.randn(9, 2, 32), torch.randn(5, 2, 32)]
    ),
    "attention by hand": lambda: net(by_hand, TOKENS, qkv=nn.Linear(32, 96), out=nn.Linear(32, 16)),
    "rotary embeddings and shared heads": lambda: net(
        turned, TOKENS, q=nn.Linear(32, 64), k=nn.Linear(32, 32), v=nn.Linear(32, 32, bias=False)
    ),
    "dilated windows after rotary embeddings": lambda: regrouped_after_turning(
        lambda heads: heads.unflatten(2, (6, 2)).permute(0, 3, 1, 2, 4).flatten(0, 1)
    ),
    "tokens reordered after rotary tables": lambda: regrouped_after_turning(by_columns, has_tables=True),
    "tokens reordered after rotary embeddings, with no projections": lambda: regrouped_after_turning(
        by_columns, is_projected=False
    ),
    "squeeze and excite": lambda: net(excited, IMAGE, conv=nn.Conv2d(32, 8, 1), gate=nn.Conv2d(8, 8, 1), shift=(8,)),
    "ops in place": lambda: net(in_place, TOKENS, a=nn.Linear(32, 32)),
    "windows": lambda: net(windows, IMAGE, attention=nn.MultiheadAttention(32, 2, batch_first=True), bias=(4, 2, 6, 6)),
    "a table of modulations": lambda: net(
        lambda m, x, t: x * (m.table[None] + t.reshape(2, 3, -1)).chunk(3, 1)[1], TOKENS, (2, 96), table=(3, 32)
    ),
    "a square image, transposed": lambda: net(
        lambda m, x: m.c(x) + m.c(x.mT), (1, 8, 4, 4), c=nn.Conv2d(8, 8, (1, 3), 1, (0, 1))
    ),
    "an input with its channels last": lambda: net(
        lambda m, x: m.a(m.n(x)), (1, 4, 6, 32), a=nn.Linear(32, 8), n=nn.LayerNorm(32)
    ),
    "every other pixel, and each twice": lambda: net(
        lambda m, x: m.c(x[:, :, ::2, 1::2] + x[:, :, 1::2, ::2]).repeat_interleave(2, 2), IMAGE, c=nn.Conv2d(32, 8, 1)
    ),
    "a mask of the keys to hide": lambda: example_of(
        Net(
            lambda m, x, hidden: m.layer(x, src_key_padding_mask=hidden),
            layer=nn.TransformerEncoderLayer(32, 2, 48, batch_first=True),
        ),
        [torch.randn(TOKENS), torch.arange(9) >= torch.tensor([[9], [4]])],
    ),
    "two biases, one from a table": lambda: net(biased, TOKENS, a=nn.Linear(32, 32), table=(17, 2), bias=(2, 1, 9, 9)),
    "an embedding that scales": lambda: example_of(
        Net(lambda m, x: m.e(x), e=Doubled(20, 32)), [torch.randint(20, (2, 9))]
    ),
    "activations that no layer has": lambda: example_of(activations(), [torch.randn(IMAGE)]),
    "ops that take several functions": lambda: net(
        lambda m, x: torch.lerp(x, 2**x, 0.3).clamp(-torch.inf, 2)[:, ::2] / x.std(1, keepdim=True), TOKENS
    ),
    "a sliding window over a padded batch": lambda: example_of(
        Net(windowed, a=nn.Linear(32, 32)), [torch.randn(2, 70, 32), torch.arange(70) < torch.tensor([[70], [40]])]
    ),
    "values that are wider than the keys": lambda: net(wide_values, TOKENS, a=nn.Linear(32, 64)),
    "linear attention": lambda: net(linear_attention, IMAGE, c=nn.Conv2d(32, 24, 1)),
    "a table that is too large to list": lambda: net(large_table, (1, 300, 32)),
    "resizing": lambda: net(resizes, (2, 8, 4, 6), table=(1, 8, 5, 5)),
    "comparisons and choices": lambda: net(choices, TOKENS),
    "a computed weight, a norm of two dims and a pool of one": lambda: net(
        lambda m, x: F.max_pool1d(m.norm(F.linear(x, F.normalize(m.w))), 3, 2, 1),
        TOKENS,
        w=(8, 32),
        norm=nn.LayerNorm((9, 8)),
    ),
    "a rotary embedding outside attention": lambda: net(
        lambda m, x, angles: x * angles.cos() + torch.cat([-x[..., 16:], x[..., :16]], -1) * angles.sin(),
        TOKENS,
        (1, 9, 32),
    ),
    "writes through views": lambda: net(through_views, TOKENS, a=nn.Linear(32, 32)),
    "scores that are changed in place": lambda: net(edited_scores, TOKENS, a=nn.Linear(32, 32)),
    "a table that is filled in place": lambda: net(overwritten_table, TOKENS),
    "patches, and a scalar parameter": lambda: net(patches, IMAGE, gain=()),
    "rotary embeddings as complex numbers": lambda: net(
        complex_turns, (1, 300, 32), **{name: nn.Linear(32, 64) for name in "qkv"}
    ),
    "similarity, and a norm of order 1": lambda: net(
        lambda m, x: F.cosine_similarity(x, x[:1], -1) / x.norm(1, -1), TOKENS
    ),
    "a gate of one feature": lambda: net(
        lambda m, x: m.ff.down(m.ff.gate(x).sigmoid() * m.ff.up(x)),
        TOKENS,
        ff=nn.ModuleDict({"gate": nn.Linear(32, 1), "up": nn.Linear(32, 64), "down": nn.Linear(64, 32)}),
    ),
    "attention with a vector as its query or its key": lambda: net(
        lambda m, x: (m.w @ x.T).softmax(-1) @ x + (x @ m.w).softmax(-1) @ x, (9, 32), w=(32,)
    ),
    "a reduction of a scalar": lambda: net(lambda m, x: x * x.mean().sum(0), TOKENS),
    "constants": lambda: net(lambda m, x: F.normalize((x - torch.arange(32.0)[:, None, None]) / 7, dim=1), IMAGE),
}


@pytest.mark.parametrize("name", EXACT)
def test_it_computes_what_torch_does(name):
    torch.manual_seed(0)
    assert worst_error(EXACT[name]()) < 1e-5


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda m, x: x[:, :1, :1] * torch.arange(4900.0).view(70, 70), "a table of 4,900 values"),
        (lambda m, x: ((y := x * 2).diagonal().zero_(), y)[1], "in place through `diagonal`"),
        (lambda m, x: x + torch.randn(32), "`randn`"),
        (lambda m, x: F.dropout(x), "at random"),
        (lambda m, x: x.long().float(), "torch.int64"),
        (lambda m, x: F.conv1d(x.mT, m.a.weight[..., None] * 2), "weights are computed"),
        (lambda m, x: x.masked_fill(x > 0, -torch.inf), "cannot have the number -inf"),
        (lambda m, x: x if x.sum() > 0 else -x, "depends on the values"),
        (lambda m, x: x + m.a.bias.add_(1), "keeps nothing between calls"),
        (lambda m, x: m.a(x[..., :5]), "cannot run it on these arguments"),
    ],
)
def test_what_it_cannot_say_is_refused(function, cause):
    with pytest.raises(ShardwrightError, match=cause):
        manifest_text(net(function, TOKENS, a=nn.Linear(32, 32)))


def test_kv_heads_that_are_shared_in_another_order_do_not_pass_for_grouped_queries():
    with pytest.raises(ShardwrightError, match="repeats values"):
        manifest_text(net(shared_in_pairs, TOKENS, q=nn.Linear(32, 128), k=nn.Linear(32, 64), v=nn.Linear(32, 64)))


def test_all_refusals_come_at_once_with_their_paths():
    blocks = [nn.Sequential(nn.Linear(32, 32), Net(lambda m, x: x.cumsum(1) * 2)) for _ in range(2)]
    model = nn.Sequential(*blocks, Net(lambda m, x: x.sort().values), nn.Linear(32, 8), nn.Softshrink())
    with pytest.raises(ShardwrightError) as raised:
        manifest_text(example_of(model, [torch.randn(TOKENS)]))
    assert [its.message.partition(":")[0] for its in raised.value.problems] == [
        "`0.1`, `1.1` (Net) calls `cumsum`",
        "`2` (Net) calls `sort`",
        "`4` (Softshrink) calls `softshrink`",
    ]
    assert raised.value.problems[0].location.file == __file__


def test_from_torch_compares_a_window_that_has_become_a_bias():
    def model(window):
        def attend(m, x):
            q, k, v = (its(x)[:, None] for its in (m.q, m.k, m.v))
            return F.scaled_dot_product_attention(q, k, v, torch.ones(9, 9).triu(1 - m.sliding_window).bool())

        layers = {name: nn.Linear(32, 32) for name in "qkv"}
        return net(lambda m, x: m.attn(x), TOKENS, attn=Net(attend, sliding_window=window, **layers))

    text = manifest_text(model(3))
    assert worst_error(model(3), text=text) < 1e-5
    with pytest.raises(Exception, match="`attn` has `sliding_window` 4, and the manifest 3"):
        worst_error(model(4), text=text)


def test_an_op_that_no_result_needs_is_not_refused():
    assert "sort" not in manifest_text(net(lambda m, x: (x.sort(), x.relu())[1], TOKENS))


class Scaled(nn.Module):
    def __init__(self, limit=None):
        super().__init__()
        self.gain, self.limit = nn.Parameter(torch.rand(32) + 1), limit

    def forward(self, x):
        return x / torch.einsum("bchw,bchw->bhw", x, x)[:, None].div(32).add(1e-3).sqrt() * self.gain[:, None, None]


@register(Scaled)
def _scaled(module, x):
    if module.limit:
        raise Unsupported("it has a limit.")
    return Layer({"kind": "rms_norm", "eps": 1e-3, "keys": {"weight": "gain"}}, x, channels=1)


def test_a_registered_class_is_one_layer():
    example = net(lambda m, x: m.norm(x), IMAGE, norm=Scaled())
    assert "norm: {kind: rms_norm" in manifest_text(example) and worst_error(example) < 1e-5
    with pytest.raises(ShardwrightError, match=r"`norm` \(Scaled\): it has a limit"):
        manifest_text(net(lambda m, x: m.norm(x), IMAGE, norm=Scaled(limit=1)))


class OffsetRMSNorm(nn.Module):
    """By its name and its members, it would pass for an RMS norm."""

    def __init__(self):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.rand(32)), 0.1

    def forward(self, x):
        return self.weight * x / (x.pow(2).mean(-1, keepdim=True).sqrt() + self.eps)


def test_a_norm_is_told_by_its_values():
    example = net(lambda m, x: m.norm(x), TOKENS, norm=OffsetRMSNorm())
    assert "rms_norm" not in manifest_text(example) and worst_error(example) < 1e-5


def test_equal_blocks_in_a_row_fold_and_the_model_is_left_as_it_was():
    def block(width):
        return Net(lambda m, x: x + m.down(m.up(x).tanh()), up=nn.Linear(32, width), down=nn.Linear(width, 32))

    model = nn.Sequential(*map(block, (64, 64, 64, 96))).bfloat16()
    example = example_of(model, [torch.randn(TOKENS).bfloat16()])
    before = [id(its) for its in model.train().parameters()]
    manifest = yaml.safe_load(manifest_text(example))
    assert model.training and before == [id(its) for its in model.parameters()]
    assert list(manifest["blocks"]) == ["net"]
    assert manifest["modules"]["Model"]["layers"] == {
        "layer": {"kind": "net", "repeat": 3},
        "layer.3": {"kind": "net", "layers": {"up": {"out_features": 96}}},
    }
    assert worst_error(example_of(model.float(), [torch.randn(TOKENS)])) < 1e-5


def test_sizes_that_run_other_ops_are_refused():
    module = Net(lambda m, x: x / x.shape[1])
    with pytest.raises(ShardwrightError, match=r"same ops at every size.*x / 5"):
        manifest_text(*(example_of(module, [torch.randn(1, length, 8)]) for length in (4, 5)))


def test_a_later_run_of_equal_blocks_folds_too():
    def block(width):
        return Net(lambda m, x: x + m.down(m.up(x).tanh()), up=nn.Linear(32, width), down=nn.Linear(width, 32))

    example = example_of(nn.Sequential(*map(block, (96, 64, 64, 64))), [torch.randn(TOKENS)])
    assert "repeat: 3, first: 1" in manifest_text(example) and worst_error(example) < 1e-5


def test_angles_stay_in_float32():
    assert worst_error(net(sinusoids, TOKENS, (2, 1), frequencies=(16,)), rounding=True) < 0.01
    assert worst_error(net(large_table, (1, 300, 32)), rounding=True) < 0.01


def test_from_torch_compares_the_settings_that_a_forward_spells_out():
    def model(factor):
        layers = (Net(lambda m, x: m.a(x) / m.output_scale_factor, a=nn.Linear(32, 32)) for _ in range(2))
        model = nn.Sequential(*layers)
        model[0].output_scale_factor, model[1].output_scale_factor = 2.0, factor
        return example_of(model, [torch.randn(TOKENS)])

    text = manifest_text(model(2.0))
    assert worst_error(model(2.0), text=text) < 1e-5
    with pytest.raises(Exception, match=r"`1` has `output_scale_factor` 1, and the manifest 2"):
        worst_error(model(1), text=text)


def test_an_argument_of_which_only_the_shape_is_read_must_keep_it():
    planned = net(lambda m, x, other: x * other.shape[1], TOKENS, (2, 5))
    assert worst_error(planned) < 1e-5
    with pytest.raises(Exception, match=r"planned with `other` of \[2, 5\]"):
        worst_error(net(planned.module.function, TOKENS, (2, 6)), text=manifest_text(planned))


def test_bools_do_not_pass_for_a_bias():
    def attend(m, x, bias):
        return F.scaled_dot_product_attention(*[m.a(x)[:, None]] * 3, bias)

    planned = net(attend, TOKENS, (2, 1, 9, 9), a=nn.Linear(32, 32))
    with pytest.raises(Exception, match="got bools"):
        worst_error(planned._replace(args=(planned.args[0], planned.args[1] > 0)), text=manifest_text(planned))


class ByRankLayerNorm(nn.LayerNorm):
    """It normalises the channels of an image, and the features of tokens."""

    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1) if x.ndim == 4 else super().forward(x)


def test_a_norm_is_probed_at_the_rank_of_its_call():
    assert worst_error(net(lambda m, x: m.norm(x), (2, 8, 4, 8), norm=ByRankLayerNorm(8))) < 1e-5


def lends_its_weights(m, x):
    image = x.mT[..., None]
    x = (m.conv(image) + F.conv2d(image, m.conv.weight, padding=2, dilation=2))[..., 0].mT
    return F.linear(m.proj(x).relu(), m.proj.weight.t()) @ m.table.weight.T


def test_weights_that_forward_uses_beside_their_module_import_and_load():
    def model(dilation=1):
        conv = nn.Conv2d(32, 32, 3, padding=dilation, dilation=dilation)
        return net(lends_its_weights, TOKENS, conv=conv, proj=nn.Linear(32, 8), table=nn.Embedding(5, 32))

    text = manifest_text(example := model())
    assert worst_error(example, text=text) < 1e-4
    with pytest.raises(ValueError, match=r"`conv` has `dilation` \[2, 2\], and the manifest \[1, 1\]"):
        worst_error(model(dilation=2), text=text)


def test_a_weight_may_be_used_whole_and_in_part():
    def both(m, x):
        return m.proj(x)[..., :8] + F.linear(x.relu(), m.proj.weight[8:16])

    assert worst_error(net(both, TOKENS, proj=nn.Linear(32, 32))) < 1e-5


def test_a_lists_item_may_lend_its_weight():
    items = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
    assert worst_error(net(lambda m, x: m.items(x) @ m.items[1].weight, TOKENS, items=items)) < 1e-5
