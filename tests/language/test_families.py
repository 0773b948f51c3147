"""Whole models against transformers. benchmarks/language_sweep.py has every family on every mesh."""

import pytest
import torch

from language_models import BUCKET, last_logits, model_class, prompts, torch_model
from shardwright.testing import mock_mesh
from support import relative_error

STEPS = 4
CASES = [
    ("llama", (1, 8)),
    ("qwen2", (1, 4)),
    ("qwen3", (1, 2)),
    ("mistral", (1, 1)),
    ("phi3", (1, 2)),
    ("gemma3_text", (2, 2)),
]


def texts():
    """One is short, one grows past a bucket, a page and LongRoPE's short context, and one takes two chunks."""
    return prompts(2, BUCKET - 2, BUCKET + 7)


@pytest.mark.parametrize(("family", "shape"), CASES)
def test_greedy_tokens_equal_those_of_transformers(family, shape):
    model, given = torch_model(family), texts()
    with mock_mesh("t3k", shape, rounding=False) as device:
        found = model_class(model, shape).from_torch(model, device).generate(given, max_new_tokens=STEPS)
    expected = [model.generate(text[None], max_new_tokens=STEPS, use_cache=False)[0] for text in given]
    assert [row.tolist() for row in found] == [row.tolist() for row in expected]


@pytest.mark.parametrize(
    ("family", "shape"), [(family, (1, 2 if index % 2 else 1)) for index, (family, _) in enumerate(CASES)]
)
def test_logits_in_bfloat16(family, shape):
    model, given = torch_model(family), texts()
    with mock_mesh("t3k", shape) as device:
        llm = model_class(model, shape).from_torch(model, device)
        found = llm.prefill(given)
        for _ in range(STEPS - 1):
            assert max(map(relative_error, found, last_logits(model, given))) < 0.03
            tokens = prompts(len(given))[0]
            found, given = (
                llm.decode(tokens),
                [torch.cat([text, new[None]]) for text, new in zip(given, tokens, strict=True)],
            )
        assert max(map(relative_error, found, last_logits(model, given))) < 0.03
