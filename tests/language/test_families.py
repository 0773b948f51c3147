"""Whole models against transformers. benchmarks/language_sweep.py has every family on every mesh."""

import pytest
import torch
from transformers import Gemma3Config, Gemma3ForConditionalGeneration

from language_models import BUCKET, last_logits, model_class, prompts, torch_model
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.testing import mock_mesh
from support import import_plan, relative_error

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


@pytest.mark.parametrize(("family", "length"), [("mistral", 20), ("qwen3", 40), ("phi3", 40), ("phi3", 70)])
def test_a_single_layer(family, length, cli):
    model = torch_model(family, num_hidden_layers=1, **({"sliding_window": None} if family == "phi3" else {}))
    model.config.save_pretrained(".")
    imported = cli("import", "config.json", "--system", "t3k:1x1", "--length", length)
    layer_class = import_plan(plan_manifest(parse_manifest(imported.stdout))).DecoderLayer
    x, theirs = torch.randn(1, length, model.config.hidden_size), model.model.layers[0]
    model.model.norm = torch.nn.Identity()
    with mock_mesh("t3k", (1, 1), rounding=False) as device:
        layer = layer_class.from_torch(theirs, device)
        found = layer.gather_output(layer(layer.shard_input(x)))
    assert relative_error(found, model.model(inputs_embeds=x).last_hidden_state) < 1e-4


def test_the_text_of_a_multimodal_gemma(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = torch_model("gemma3_text", num_hidden_layers=1, layer_types=["sliding_attention"])
    config = Gemma3Config(text_config=text.config, vision_config=vision | {"image_size": 32}, mm_tokens_per_image=4)
    model, given = Gemma3ForConditionalGeneration(config).eval(), prompts(30)
    model.save_pretrained(tmp_path)
    llm_class = model_class(model)
    with mock_mesh("t3k", (1, 1), rounding=False) as device:
        for llm in (llm_class.from_torch(model, device), llm_class.from_checkpoint(tmp_path, device)):
            assert relative_error(llm.prefill(given), last_logits(model, given)) < 1e-4
