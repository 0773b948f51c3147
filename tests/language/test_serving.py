"""`prefill`, `decode`, `reset` and `generate`, as a caller meets them."""

import copy
import sys

import pytest
import torch
import ttnn
from safetensors.torch import save_file

from language_models import CONTEXT, VOCABULARY, last_logits, model_class, prompts, torch_model
from shardwright.testing import allocated_bytes, mock_mesh, warm
from support import relative_error

EXACT = 1e-4


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(1)
    return torch_model("llama", num_hidden_layers=1)


@pytest.fixture(scope="module")
def llm_class(model):
    return model_class(model)


@pytest.fixture
def device():
    with mock_mesh("t3k", (1, 1), rounding=False) as opened:
        yield opened


@pytest.fixture
def llm(llm_class, model, device):
    return llm_class.from_torch(model, device)


def cache_of(llm):
    return [ttnn.to_torch(tensor).clone() for pair in llm.kv_cache for tensor in pair]


def extended(texts, tokens):
    return [torch.cat([text, torch.tensor([token])]) for text, token in zip(texts, tokens, strict=True)]


def test_a_refused_call_changes_nothing(llm, model):
    texts = prompts(5, CONTEXT)
    llm.prefill(texts)
    before, table = cache_of(llm), torch.arange(8).view(2, 4)
    refused = [
        (lambda: llm.prefill(prompts(3, CONTEXT + 1)), "past the context of 100"),
        (lambda: llm.decode([1, 1]), "position 100 of user 1 goes past the context"),
        (lambda: llm.generate(prompts(CONTEXT - 3), max_new_tokens=4), "past the context"),
        (lambda: llm.prefill([[1], [VOCABULARY]]), "token 150 is outside the vocabulary"),
        (lambda: llm.decode([-1]), "token -1 is outside the vocabulary"),
        (lambda: llm.prefill(prompts(1, 1, 1, 1)), "users 0 to 2, and got a batch of 4"),
        (lambda: llm.generate(prompts(1, 1, 1, 1)), "a batch of 4"),
        (lambda: llm.decode([1], users=[3]), "users 0 to 2"),
        (lambda: llm.decode([1, 1], users=[0, 0]), "twice"),
        (lambda: llm.decode([1, 1], users=[0, 2]), "user 2 has no sequence"),
        (lambda: llm.prefill([[1], []]), "prompt 1 has no tokens"),
        (lambda: llm.prefill(torch.rand(1, 4)), "must be integers"),
        (lambda: llm.prefill("Hello"), "must be integers"),
        (lambda: llm.prefill(torch.ones(1, 4).long(), torch.ones(1, 3)), "attention_mask"),
        (lambda: llm.decode(torch.ones(1, 2).long()), "one number for each"),
        (lambda: llm.generate([[1]], temperature=-1), "temperature"),
        (lambda: llm.generate([[1]], top_p=2), "top_p"),
        (lambda: llm.generate([[1]], max_new_tokens=0), "max_new_tokens"),
        (lambda: llm.decode([1], positions=[3]), "go together"),
        (lambda: llm.decode([1, 1], positions=[3, CONTEXT], page_table=table), "past the context"),
        (lambda: llm.decode([1, 1], positions=[3, 3], page_table=table * 0), "another row has too"),
        (lambda: llm.prefill(prompts(40, 40), page_table=[[0, 1], [0, 2]]), "share page 0, and their prompts differ"),
        (lambda: llm.prefill([[1] * 64] * 2, page_table=[[0, 1], [1, 2]]), "share page 1"),
        (lambda: llm.prefill([[1] * 8, [1] * 4], page_table=[[0], [0]]), "share page 0"),
        (lambda: llm.prefill(prompts(40, 40), page_table=table + 12), "pages from 0 to 15"),
        (lambda: llm.prefill(prompts(40, 40), page_table=table[:, :1]), r"must be \[2, 2 or more\]"),
    ]
    for call, message in refused:
        with pytest.raises(ValueError, match=message):
            call()
        assert llm.lengths == {0: 5, 1: CONTEXT}, message
    assert all(map(torch.equal, before, cache_of(llm)))
    assert relative_error(llm.decode([7]), last_logits(model, extended(texts[:1], [7]))) < EXACT


def test_users_come_and_go(llm, model):
    first, second, third = prompts(31, 40, 3)
    llm.prefill([first, second], users=[2, 0])
    llm.reset(0)
    llm.prefill(third, users=1)
    llm.warm_up()
    texts = [first, third]
    for tokens in ([4, 5], [6, 7]):
        texts = extended(texts, tokens)
        assert relative_error(llm.decode(tokens, users=[2, 1]), last_logits(model, texts)) < EXACT
    assert llm.lengths == {1: 5, 2: 33}


def test_users_share_the_pages_of_a_small_cache(model, device):
    llm = model_class(model, users=6, cache_tokens=512).from_torch(model, device)
    llm.prefill(prompts(*[96] * 5))
    with pytest.raises(ValueError, match="need 17 pages of 32 tokens, and the cache has 16"):
        llm.decode([1, 1])
    llm.reset([3])
    assert llm.decode([1, 1]).shape == (2, VOCABULARY)


def test_a_padded_batch_with_stop_tokens_equals_that_of_transformers(llm, model):
    ids, mask = torch.stack(prompts(6, 6)), torch.tensor([[1] * 6, [0, 0, 0, 1, 1, 1]])
    plain = model.generate(ids, attention_mask=mask, max_new_tokens=4)
    options = {"attention_mask": mask, "max_new_tokens": 4, "eos_token_id": int(plain[1, 7]), "pad_token_id": 0}
    expected = model.generate(ids, **options)
    assert expected[1, -1] == 0
    assert torch.equal(llm.generate(ids, **options), expected)


def test_without_a_mask_pad_tokens_are_hidden_as_in_transformers(llm, model):
    ids, options = torch.tensor([[5, 6, 7, 8], [0, 0, 0, 9]]), {"max_new_tokens": 3, "pad_token_id": 0}
    expected = model.generate(ids, **options)
    assert not torch.equal(expected, model.generate(ids, attention_mask=torch.ones_like(ids), **options))
    assert torch.equal(llm.generate(ids, **options), expected)


def test_prompts_share_the_pages_of_a_prefix(llm, model):
    prefix, *ends = prompts(32, 5, 9)
    texts, table = [torch.cat([prefix, end]) for end in ends], [[4, 1], [4, 2]]
    llm.prefill(texts, page_table=table)
    found = llm.decode([8, 9], positions=[37, 41], page_table=table)
    assert relative_error(found, last_logits(model, extended(texts, [8, 9]))) < EXACT


@pytest.mark.parametrize(
    "options", [{"top_k": 3}, {"top_k": 100, "temperature": 0.5}, {"top_p": 0.3, "temperature": 2}]
)
def test_sampling_draws_as_transformers_would(llm, model, options, monkeypatch):
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    drawn_from = []
    monkeypatch.setattr(
        torch, "multinomial", lambda chances, *_, **__: drawn_from.append(chances) or torch.tensor([[1]])
    )
    (text,) = prompts(4)
    found = llm.generate(text, max_new_tokens=1, **options)
    scores = TemperatureLogitsWarper(float(options.get("temperature", 1)))(None, last_logits(model, [text]))
    scores = TopPLogitsWarper(options.get("top_p", 1.0))(
        None, TopKLogitsWarper(options.get("top_k", 999))(None, scores)
    )
    expected, order = scores[0].softmax(-1).sort(descending=True)
    chances = drawn_from[0][drawn_from[0] > 0]
    assert torch.allclose((chances / chances.sum()).float(), expected[expected > 0], atol=1e-4)
    assert found.tolist() == [*text.tolist(), int(order[1])]


def test_a_callers_cache_and_page_table(llm, model):
    cache, texts = llm.new_cache(20), prompts(32, 70)
    llm.use_cache(cache)
    table = torch.tensor([[19, 3, -1], [0, 17, 5]])
    assert relative_error(llm.prefill(texts, page_table=table), last_logits(model, texts)) < EXACT
    found = llm.decode([8, 9], positions=[32, 70], page_table=table)
    assert relative_error(found, last_logits(model, extended(texts, [8, 9]))) < EXACT
    llm.deallocate_weights()
    assert ttnn.to_torch(cache[0][0]).flatten(1).any(1).nonzero().flatten().tolist() == [0, 3, 5, 17, 19]
    with pytest.raises(ValueError, match="16 pages at least"):
        llm.new_cache(8)
    with pytest.raises(ValueError, match="one tensor twice"):
        llm.use_cache([(cache[0][0],) * 2])


def test_a_callers_cache_has_each_layers_own_heads(device):
    model = torch_model("mistral")
    llm = model_class(model, pins={"layers.1.self_attn": {"padded_heads": 4}}).from_torch(model, device)
    cache, texts = llm.new_cache(16), prompts(5)
    with pytest.raises(ValueError, match=r"layer 0 must be \[16, 3,"):
        llm.use_cache(cache[::-1])
    llm.use_cache(cache)
    llm.prefill(texts)
    assert relative_error(llm.decode([7]), last_logits(model, extended(texts, [7]))) < EXACT


def test_a_warm_step_uploads_only_tokens_and_positions(llm, device, monkeypatch):
    llm.prefill(prompts(3))
    llm.decode([1])
    held, uploads, forward, copy_to = allocated_bytes(device), [], llm.run_case, ttnn.copy_host_to_device_tensor

    def run_case(*arguments):
        with warm():
            return forward(*arguments)

    monkeypatch.setattr(llm, "run_case", run_case)
    monkeypatch.setattr(
        ttnn, "copy_host_to_device_tensor", lambda new, old: uploads.append(new.volume()) or copy_to(new, old)
    )
    llm.decode([2])
    assert uploads == [32, 3, 3]
    assert allocated_bytes(device) == held


def test_sequences_go_with_the_weights(llm, model, device):
    llm.prefill(prompts(3))
    llm.deallocate_weights()
    llm.load_torch_state_dict(model.state_dict())
    with pytest.raises(ValueError, match="no sequence"):
        llm.decode([1])


def test_another_model_is_refused(model, device):
    def loading_error(llm_class):
        return sys.modules[llm_class.__module__].runtime.LoadingError

    for fields, message in (
        ({"tied": True}, "not the embedding's"),
        ({"sliding": {"window": 8}}, "sliding_window"),
        ({"embedding_scale": 2}, "embedding_scale"),
        ({"rope": {"theta": 100}}, "rope_type"),
    ):
        llm_class = model_class(model, **fields)
        with pytest.raises(loading_error(llm_class), match=message):
            llm_class.from_torch(model, device)


@pytest.mark.parametrize(
    ("factor", "message"),
    [("logits_scaling", "`logits_scaling` of 4"), ("embedding_multiplier", "`embedding_scale` of 4")],
)
def test_factors_that_only_the_config_shows_are_refused(llm, model, device, factor, message):
    """Granite has Llama's tensors and classes of the same shape."""
    scaled = copy.deepcopy(model)
    setattr(scaled.config, factor, 4.0)
    with pytest.raises(ValueError, match=message):
        type(llm).from_torch(scaled, device)


def test_a_tied_checkpoint_loads_from_its_folder(model, device, tmp_path):
    tied = copy.deepcopy(model)
    tied.config.tie_word_embeddings = True
    tied.tie_weights()
    tied.save_pretrained(tmp_path)
    texts = prompts(5)
    found = model_class(tied).from_checkpoint(tmp_path, device).prefill(texts)
    assert relative_error(found, last_logits(tied, texts)) < EXACT
    both = {name: weight.clone() for name, weight in tied.state_dict().items()}
    save_file(both, tmp_path / "both.safetensors")
    assert torch.equal(model_class(tied).from_checkpoint(tmp_path / "both.safetensors", device).prefill(texts), found)
    save_file(model.state_dict(), tmp_path / "untied.safetensors")
    with pytest.raises(Exception, match="not the embedding's"):
        model_class(tied).from_checkpoint(tmp_path / "untied.safetensors", device)


def test_the_largest_logits_of_several_pieces(device):
    model = torch_model("llama", num_hidden_layers=1, hidden_size=32, num_attention_heads=1, vocab_size=34000)
    (text,) = prompts(3)
    best = int(last_logits(model, [text]).argmax())
    model.lm_head.weight[33999] = 2 * model.lm_head.weight[best]
    assert model_class(model).from_torch(model, device).generate(text, max_new_tokens=1)[-1] == 33999
