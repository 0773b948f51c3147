"""The head plan, and the padding functions that a generated package offers."""

import importlib
import itertools

import pytest
import torch
import torch.nn.functional as F

from shardwright_templates.package.head_layout import HeadLayout
from support import import_plan, module_plan, plan_of


def test_every_layout_gives_each_query_head_its_own_keys_once():
    for kv_heads, group, chips, spare in itertools.product(range(1, 10), range(1, 10), (1, 2, 4, 8, 32), range(3)):
        heads = kv_heads * group
        fewest = HeadLayout.fewest(heads=heads, kv_heads=kv_heads, head_dim=64, chips=chips).padded_heads
        assert fewest % chips == 0 and 0 <= fewest - heads < chips
        layout = HeadLayout(heads, kv_heads, 64, chips, fewest + spare * chips)
        seen = []
        for chip in range(chips):
            queries, keys = layout.query_heads_of(chip), layout.kv_heads_of(chip)
            assert len(queries) == layout.heads_per_chip and len(queries) % len(keys) == 0
            for place, head in enumerate(queries):
                if head is not None:
                    assert keys[place // (len(queries) // len(keys))] == head // group
                    seen.append(head)
        assert seen == list(range(heads))


@pytest.mark.parametrize(
    ("heads", "kv_heads", "chips", "padded", "stored"),
    [(38, 38, 4, 40, 40), (28, 4, 8, 32, 8), (28, 4, 2, 28, 4), (32, 8, 32, 32, 32), (8, 1, 4, 8, 4), (9, 3, 4, 12, 4)],
)
def test_kv_heads_are_copied_no_more_than_needed(heads, kv_heads, chips, padded, stored):
    layout = HeadLayout.fewest(heads=heads, kv_heads=kv_heads, head_dim=64, chips=chips)
    assert (layout.padded_heads, layout.stored_kv_heads) == (padded, stored)


def test_the_plan_records_each_chips_heads_and_the_waste():
    module = {"kind": "attention", "input": [1, 64, 3584], "heads": 28, "kv_heads": 4}
    (case,) = module_plan(module, {"shape": [1, 8], "parallel": {"tensor": 1}}).cases
    (plan,) = case.facts
    assert (plan.query_heads_of(3), plan.kv_heads_of(3), plan.waste) == ((11, 12, 13, None), (1,), 0.125)
    assert {decision.name: decision.value for decision in case.decisions}["padded_heads"] == 32


@pytest.fixture(scope="module")
def padding():
    generated = import_plan(plan_of({"kind": "attention", "input": [1, 32, 64], "heads": 2}))
    return importlib.import_module(f"{generated.__package__}.padding")


def test_a_hand_written_layer_can_use_the_padding_functions(padding):
    heads, kv_heads, size, chips = 14, 2, 20, 4
    layout = padding.HeadLayout.fewest(heads=heads, kv_heads=kv_heads, head_dim=size, chips=chips)
    x, gamma = torch.randn(5, 48), torch.randn(size)
    q, k, v, o = (torch.randn(count * size, 48) / 7 for count in (heads, kv_heads, kv_heads, heads))
    q_bias, v_bias = torch.randn(heads * size), torch.randn(kv_heads * size)

    def attend(qkv, counts, gamma, eps):
        q, k, v = qkv.unflatten(1, (sum(counts), -1)).transpose(0, 1).split(counts)
        q = F.rms_norm(q, gamma.shape, gamma, eps)
        return F.scaled_dot_product_attention(q, k, v, scale=size**-0.5, enable_gqa=True).transpose(0, 1).flatten(1)

    whole_bias = torch.cat([q_bias, torch.zeros_like(v_bias), v_bias])
    expected = attend(F.linear(x, torch.cat([q, k, v]), whole_bias), [heads, kv_heads, kv_heads], gamma, 0.5) @ o

    weight = padding.fuse_qkv(q, k, v, layout)
    assert torch.equal(weight, padding.pad_fused_qkv(torch.cat([q, k, v]), layout))
    shares = F.linear(x, weight, padding.fuse_qkv(q_bias, None, v_bias, layout)).chunk(chips, 1)
    counts = [layout.heads_per_chip, layout.kv_heads_per_chip, layout.kv_heads_per_chip]
    attended = [attend(share, counts, padding.pad_norm(gamma, layout)[0], layout.norm_eps(0.5)) for share in shares]
    torch.testing.assert_close(F.linear(torch.cat(attended, 1), padding.pad_output(o.T, layout)), expected)


def test_padding_functions_refuse_other_sizes(padding):
    layout = padding.HeadLayout.fewest(heads=4, head_dim=16, chips=2)
    with pytest.raises(ValueError, match="4 heads of 16 make 64 features, and this tensor has 60"):
        padding.pad_query(torch.zeros(60, 8), layout)
    with pytest.raises(ValueError, match="all None"):
        padding.fuse_qkv(None, None, None, layout)
    assert padding.pad_sequence(torch.ones(1, 333, 8), chips=4).shape == (1, 384, 8)
