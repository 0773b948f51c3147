"""examples/diffusers_pipeline: diffusers' own pipelines, with every model swapped for a generated one."""

import gc
import importlib
import sys
import weakref
from pathlib import Path

import pytest
import torch

from shardwright.testing import mock_mesh

pytest.importorskip("diffusers")
pytest.importorskip("transformers")

ROOT = Path(__file__).parents[2]
LONG = pytest.mark.slow_kernels


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "examples" / "diffusers_pipeline")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("run")
    for name in [name for name in sys.modules if name.partition(".")[0] in ("run", "small_pipeline")]:
        del sys.modules[name]


@pytest.mark.parametrize("family", ["flux", pytest.param("sd3", marks=LONG), pytest.param("sdxl", marks=LONG)])
def test_the_picture_is_torchs(family, example, cli, tmp_path):
    def command(*arguments):
        result = cli(*arguments)
        assert result.exit_code == 0, result.output

    pipeline, arguments = example.small_models.build(family)
    expected = example.draw(pipeline, arguments)
    assert example.difference(example.draw(pipeline, arguments, "two cats"), expected) > 2 * example.TOLERANCE
    models = [name for name, part in pipeline.components.items() if isinstance(part, torch.nn.Module)]
    weights = [weakref.ref(weight) for name in models for weight in getattr(pipeline, name).parameters()]

    example.generate(pipeline, arguments, "1x2", tmp_path, command)
    importlib.invalidate_caches()
    with mock_mesh("t3k", (1, 2)) as device:
        importlib.import_module("small_pipeline").swap_into(pipeline, device)
        gc.collect()
        assert not any(weight() is not None for weight in weights)
        assert 0 < example.difference(example.draw(pipeline, arguments), expected) < example.TOLERANCE

        picture = 2 * expected - 1
        encoded = pipeline.vae.encode(picture).latent_dist
        original = example.small_models.build(family)[0].vae.encode(picture).latent_dist
        assert (
            type(encoded) is type(original)
            and (encoded.mode() - original.mode()).norm() < 0.05 * original.mode().norm()
        )
        with pytest.raises(ValueError, match="was planned for"):
            example.draw(pipeline, {**arguments, "height": 2 * arguments["height"]})
