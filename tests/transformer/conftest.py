import pytest
import torch

from shardwright.testing import mock_mesh
from support import generated_class


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def run():
    """Loads `state` into the generated layer and calls it as a user would. Gives each result, whole."""

    def run_(module, shape, parallel, state, *inputs, rounding=False):
        mesh = {"shape": shape} | ({"parallel": parallel} if parallel else {})
        with mock_mesh("t3k", shape, rounding=rounding) as device:
            layer = generated_class({"input": list(inputs[0].shape), **module}, mesh)(device)
            layer.load_torch_state_dict(state)
            case = layer.CASES[0]
            results = layer(*map(layer.shard_input, inputs, case.inputs))
            if isinstance(results, tuple):
                return [layer.gather_output(y, name) for y, name in zip(results, case.outputs, strict=True)]
            return layer.gather_output(results)

    return run_
