import pytest
import torch
import ttnn

from shardwright.testing import Hazard

E, T = ttnn.experimental, ttnn.transformer


def attend(q, k, v, mask=0.0, scale=None):
    k, v = (x[:, torch.arange(q.shape[1]) * x.shape[1] // q.shape[1]] for x in (k, v))
    return (q @ k.mT * (scale or q.shape[-1] ** -0.5) + mask).softmax(-1) @ v


def test_attention_with_fewer_kv_heads(chip):
    q, (k, v) = torch.randn(2, 4, 50, 64), torch.randn(2, 2, 2, 50, 64)
    tensors = [chip.up(x) for x in (q, k, v)]
    causal = torch.full((50, 50), -torch.inf).triu(1)
    chip.check(T.scaled_dot_product_attention(*tensors), attend(q, k, v, causal))
    golden = ttnn.get_golden_function(T.scaled_dot_product_attention)(q, k, v, is_causal=False, scale=0.3)
    chip.check(T.scaled_dot_product_attention(*tensors, is_causal=False, scale=0.3), golden)
    mask = torch.randn(2, 1, 50, 50)
    filled = ttnn.fill_implicit_tile_padding(chip.up(mask), -1e9)
    chip.check(T.scaled_dot_product_attention(*tensors, is_causal=False, attn_mask=filled), attend(q, k, v, mask))
    with pytest.raises(Hazard, match="tile padding hides nothing"):
        T.scaled_dot_product_attention(*tensors, is_causal=False, attn_mask=chip.up(mask))


def test_windows_over_queries_split_among_chips(mesh):
    q, k, v = torch.randn(3, 1, 2, 128, 32)
    tensors = mesh.up(q, (None, 2)), mesh.up(k), mesh.up(v)

    def run(offsets, is_causal):
        return T.scaled_dot_product_attention(
            *tensors,
            is_causal=is_causal,
            cu_window_seqlens=mesh.rows(torch.tensor([0, 50, 128]), dtype=ttnn.int32),
            windowed_q_token_offset_tensor=mesh.rows(torch.tensor(offsets), (None, 0), dtype=ttnn.int32),
        )

    windows = torch.block_diag(torch.ones(50, 50), torch.ones(78, 78))
    mesh.check(run([0, 32, 64, 96], False), attend(q, k, v, windows.log()), 2)
    mesh.check(run([0, 32, 64, 96], True), attend(q, k, v, windows.tril().log()), 2)
    for wrong in (80, 128):
        with pytest.raises(Hazard, match=f"offset {wrong}"):
            run([0, 32, 64, wrong], True)


@pytest.mark.parametrize("is_causal", [True, False])
def test_a_sliding_window_matches_tenstorrents_golden_function(chip, is_causal):
    parts, options = torch.randn(3, 1, 2, 64, 32), {"is_causal": is_causal, "sliding_window_size": 16}
    golden = ttnn.get_golden_function(T.scaled_dot_product_attention)(*parts, **options)
    chip.check(T.scaled_dot_product_attention(*map(chip.up, parts), **options), golden)


def test_joint_attention(chip):
    image, prompt = torch.randn(3, 1, 2, 70, 64), torch.randn(3, 1, 2, 13, 64)
    config = ttnn.SDPAProgramConfig(compute_with_storage_grid_size=(8, 8), q_chunk_size=32, k_chunk_size=32)
    results = T.joint_scaled_dot_product_attention(
        *map(chip.up, [*image, *prompt]), joint_strategy="rear", program_config=config
    )
    for result, expected in zip(results, attend(*torch.cat([image, prompt], 3)).split(70, 2), strict=True):
        chip.check(result, expected)


def test_heads_are_split_as_tenstorrents_golden_function_does(chip):
    x = torch.randn(2, 1, 50, 8 * 32)
    golden = ttnn.get_golden_function(T.split_query_key_value_and_split_heads)(x[:, 0], num_heads=4, num_kv_heads=2)
    for parts in ([x], [x[..., :128], x[..., 128:]]):
        heads = E.nlp_create_qkv_heads(*map(chip.up, parts), num_heads=4, num_kv_heads=2)
        for tensor, expected in zip(heads, golden, strict=True):
            chip.check(tensor, expected)
    chip.check(E.nlp_concat_heads(heads[0]), x[..., :128])


def test_rotary_embeddings_multiply_by_unit_complex_numbers(chip):
    x, angles = torch.randn(1, 2, 64, 64), torch.randn(1, 1, 64, 32)
    turn = torch.polar(torch.ones_like(angles), angles)

    halves = torch.complex(x[..., :32], x[..., 32:]) * turn
    tables = [chip.up(table.repeat(1, 1, 1, 2)) for table in (turn.real, turn.imag)]
    expected = torch.cat([halves.real, halves.imag], -1)
    chip.check(E.rotary_embedding(chip.up(x), *tables), expected)
    chip.check(E.rotary_embedding(chip.up(x[:, :, :50]), *tables)[:, :, :50], expected[:, :, :50])

    pairs = torch.view_as_real(torch.complex(x[..., ::2], x[..., 1::2]) * turn).flatten(-2)
    tables = [chip.up(table.repeat_interleave(2, -1)) for table in (turn.real, turn.imag)]
    matrix = torch.kron(torch.eye(16), torch.tensor([[0.0, 1.0], [-1.0, 0.0]]))[None, None]
    chip.check(E.rotary_embedding_llama(chip.up(x), *tables, chip.up(matrix)), pairs)


def test_a_ragged_head_size_is_a_hazard(chip):
    heads, table = chip.allocate([1, 2, 32, 48]), chip.allocate([1, 1, 32, 48])
    for call in (
        lambda: E.nlp_create_qkv_heads(chip.allocate([1, 1, 32, 6 * 48]), num_heads=2),
        lambda: E.nlp_concat_heads(heads),
        lambda: E.rotary_embedding(heads, table, table),
    ):
        with pytest.raises(Hazard, match="head size of 48"):
            call()
    E.nlp_create_qkv_heads(chip.allocate([1, 1, 32, 6 * 64]), num_heads=2)
