"""Weights that commit 807a29f saved still load, and mean what they meant."""

import shutil

import pytest
import torch

from runtime.release_saves import ARCHIVE, MESHES, MODULES, weights_of
from shardwright.testing import mock_mesh
from support import import_plan, plan_of, relative_error


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saves")
    shutil.unpack_archive(ARCHIVE, folder, filter="data")
    return folder


def first_result(layer):
    generator, case = torch.Generator().manual_seed(0), layer.CASES[0]
    inputs = [layer.shard_input(torch.randn(x.shape, generator=generator), name) for name, x in case.inputs.items()]
    results = layer(*inputs)
    return layer.gather_output(results[0] if isinstance(results, tuple) else results, "x")


@pytest.mark.parametrize(("mesh", "name"), [(mesh, name) for mesh, modules in MODULES.items() for name in modules])
def test_a_save_of_the_release_gives_the_results_of_its_checkpoint(saves, mesh, name):
    plan = plan_of(MODULES[mesh][name], MESHES[mesh])
    layer_class = import_plan(plan).Layer
    with mock_mesh("t3k", MESHES[mesh]["shape"]) as device:
        layer = layer_class(device)
        layer.load(saves / mesh / name)
        expected = first_result(layer_class.from_state_dict(weights_of(plan), device))
        assert relative_error(first_result(layer), expected) < 0.005
