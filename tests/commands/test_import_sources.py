import json

import pytest

from shardwright.errors import ShardwrightError
from shardwright.importers.source import Sizes, load_source

BERT = {"model_type": "bert", "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 50}


def test_a_function_gives_its_module_and_arguments(tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\ndef build(): return torch.nn.Linear(2, 3), (torch.ones(1, 2),), {}"
    )
    (example,) = load_source(f"{tmp_path}/model.py:build")["Model"]
    assert example.call().shape == (1, 3)


@pytest.mark.parametrize(
    ("text", "function", "cause"),
    [
        ("", "", "name the function"),
        ("", ":build", "no function `build`"),
        ("def build(): return 1", ":build", r"returns \(int\)"),
        ("def build():\n  return 1 / 0", ":build", "model.py:2:1: ZeroDivisionError"),
    ],
)
def test_a_faulty_function_is_refused(text, function, cause, tmp_path):
    (tmp_path / "model.py").write_text(text)
    with pytest.raises(ShardwrightError, match=cause):
        load_source(f"{tmp_path}/model.py{function}")


def test_a_config_is_built_without_weights_but_with_its_buffers(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(BERT))
    short, long = load_source(tmp_path, Sizes(lengths=[8, 16], batch=2))["Model"]
    assert (short.kwargs["input_ids"].shape, long.kwargs["input_ids"].shape) == ((2, 8), (2, 16))
    assert all(parameter.is_meta for parameter in short.module.parameters())
    assert short.module.embeddings.position_ids[0, 5] == 5


def test_random_weights_are_seeded(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(BERT))
    first, second = (load_source(tmp_path, Sizes(lengths=[8]), weights=True)["Model"][0].call()[0] for _ in range(2))
    assert first.equal(second)


def test_fields_that_transformers_does_not_read_are_named(tmp_path, capsys):
    def load(**fields):
        (tmp_path / "config.json").write_text(json.dumps(BERT | fields))
        load_source(tmp_path, Sizes(lengths=[8]))
        return capsys.readouterr().err

    assert "warning" not in load(position_embedding_type="absolute", layer_norm_eps=1e-5, gradient_checkpointing=False)
    assert "ignored `mup_scale`:" in load(mup_scale=3)
    with pytest.raises(ShardwrightError, match="`position_embedding_type` is `relative_key`"):
        load(position_embedding_type="relative_key")


def test_a_config_that_flax_saved_is_the_same_model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"_class_name": "FlaxAutoencoderKL", "sample_size": 32}))
    assert type(load_source(tmp_path)["Decoder"][0].module).__name__ == "AutoencoderKL"
