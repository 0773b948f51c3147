"""Ids, float32 inputs, and the layers that turn them into features."""

import pytest
import torch

from shardwright.errors import ShardwrightError
from support import generated_class, plan_of, relative_error, verified
from transformer_cases import checked

pytest.importorskip("ttnn")

from shardwright.testing import mock_mesh

ONE = {"shape": [1, 1]}
UNEVEN = {"shape": [2, 3], "parallel": {"sequence": 0, "tensor": 1}}
WORDS = {"kind": "embedding", "num_embeddings": 20, "embedding_dim": 100}
TIMES = {"kind": "timesteps", "channels": 32, "flip_sin_to_cos": True, "downscale_freq_shift": 0}


def graph(inputs, dtypes, forward, **layers):
    return {"kind": "graph", "inputs": inputs, "dtypes": dtypes, "layers": layers, "forward": forward}


@pytest.mark.parametrize(
    "mesh", [ONE, UNEVEN, {"shape": [2, 2], "parallel": {"batch": 0, "sequence": 1}}], ids=["one", "tensor", "batch"]
)
def test_embeddings_of_several_lengths(mesh):
    verified({**WORDS, "input": [[3, 45], [3, 46], [3, 64], [1, 1]]}, mesh)


@pytest.mark.parametrize("features", [8192, 8224, 16384])
def test_a_wide_embedding_fits_the_l1_that_was_planned(features):
    mesh = {"shape": [1, 1], "l1_reserve": 300_000}
    _, (result,) = checked({**WORDS, "input": [1, 64], "embedding_dim": features}, mesh, values=False)
    assert result.passed, result


def test_ids_pass_through_a_sequential_and_a_block():
    block = {"kind": "graph", "inputs": ["ids"], "layers": {"words": WORDS}, "forward": "return 2 * words(ids)"}
    layers = {"words": WORDS, "norm": {"kind": "layer_norm"}}
    verified({"kind": "sequential", "input": [2, 7], "layers": layers, "input_layout": "tile"}, UNEVEN)
    module = graph({"ids": [2, 7]}, {"ids": "ids"}, "return block(ids)", block=block)
    verified({**module, "input_placement": "sharded", "dtype": "float32"}, UNEVEN)


def test_ids_outside_the_smallest_vocabulary_are_refused():
    forward = "return large(ids) + small(ids)"
    module = graph({"ids": [1, 3]}, {"ids": "ids"}, forward, large={**WORDS, "num_embeddings": 50}, small=WORDS)
    with mock_mesh("t3k", (1, 1)) as device:
        layer = generated_class(module)(device)
        layer.shard_input(torch.tensor([[0, 19, 3]]))
        for wrong in (20, -1, 1.5, float("nan")):
            with pytest.raises(ValueError, match=f"from 0 to 19, and one is {wrong}"):
                layer.shard_input(torch.tensor([[0, wrong, 3]]))


def test_a_timestep_stays_float32_until_it_is_embedded():
    embeddings = pytest.importorskip("diffusers.models.embeddings")
    source = torch.nn.ModuleDict({"times": embeddings.Timesteps(32, True, 0)})
    module = graph({"t": [3, 2]}, {"t": "float32"}, "return times(t * t + t * 1000)", times=TIMES)
    t = torch.tensor([[0.9873, 0.0011], [0.5017, 3.5], [1.0, 0.0]])
    with mock_mesh("t3k", (2, 3)) as device:
        layer = generated_class(module, UNEVEN).from_torch(source, device)
        result = layer.gather_output(layer(layer.shard_input(t)))
        source["times"].flip_sin_to_cos = False
        with pytest.raises(Exception, match="`times` has `flip_sin_to_cos` false"):
            type(layer).from_torch(source, device)
    assert relative_error(result, embeddings.Timesteps(32, True, 0)((t * t + t * 1000).flatten()).view(3, -1)) < 0.005


def test_rotary_tables_are_those_of_flux():
    flux = pytest.importorskip("diffusers.models.transformers.transformer_flux")
    module = {"kind": "rotary_tables", "input": [1, 45, 3], "axes_dims": [4, 6, 6]}
    ids = torch.randint(600, (45, 3), generator=torch.Generator().manual_seed(0))
    with mock_mesh("t3k", (2, 3)) as device:
        layer = generated_class(module, UNEVEN).from_state_dict({}, device)
        results = list(map(layer.gather_output, layer(layer.shard_input(ids[None].float())), ("cos", "sin")))
    for result, expected in zip(results, flux.FluxPosEmbed(10000, [4, 6, 6])(ids), strict=True):
        assert relative_error(result[0], expected) < 0.005


@pytest.mark.parametrize(
    "module",
    [
        {"kind": "timesteps", "input": [3, 2], "channels": 9, "scale": 2},
        {"kind": "rotary_tables", "input": [1, 7, 2], "axes_dims": [4, 6], "pairs": "halves"},
    ],
    ids=lambda module: module["kind"],
)
def test_sinusoids_match_their_references(module):
    verified(module, UNEVEN)


@pytest.mark.parametrize(
    ("dtypes", "forward", "layers", "message"),
    [
        ({}, "return f(x)", {"f": WORDS}, "`embedding` takes ids"),
        ({}, "return f(x)", {"f": TIMES}, "`timesteps` takes float32"),
        ({"x": "ids"}, "return x + 1", {}, "`add` takes no ids"),
        ({"x": "ids"}, "return f(x)", {"f": {"kind": "layer_norm"}}, "`layer_norm` takes no ids"),
        ({"y": "ids"}, "return x + 1", {}, "`dtypes` names `y`"),
    ],
)
def test_a_wrong_dtype_is_refused(dtypes, forward, layers, message):
    with pytest.raises(ShardwrightError, match=message):
        plan_of(graph({"x": [2, 4]}, dtypes, forward, **layers))
