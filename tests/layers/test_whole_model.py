import json

import pytest

from shardwright.errors import ShardwrightError
from shardwright.manifest import parse_manifest
from shardwright.passes.memory import gap_bytes
from shardwright.passes.planner import plan_manifest
from shardwright.target.sizes import MIB
from shardwright.verify.check import check_module
from shardwright.verify.devices import open_mesh
from support import import_plan, plan_of

SD35 = {"kind": "vae_decoder", "block_out_channels": [128, 256, 512, 512], "layers_per_block": 2}
CONV = {"kind": "conv2d", "out_channels": 128, "kernel_size": 3, "padding": 1}


def plan_modules(modules, **mesh):
    document = {"version": 1, "name": "many", "meshes": {"mesh": {"system": "n150", **mesh}}, "modules": modules}
    return plan_manifest(parse_manifest(json.dumps(document, indent=1)))


def test_what_cannot_fit_names_the_layer_the_shortfall_and_a_mesh_that_would_do():
    too_large = {**SD35, "input": [1, 512, 512, 16]}
    with pytest.raises(ShardwrightError, match=r"`Layer\.up_blocks\..* GiB short.*It fits a whole `system: t3k`"):
        plan_of(too_large, {"system": "n150"})
    assert plan_of(too_large, {"shape": [2, 4]})


def test_a_pinned_layout_that_does_not_fit_is_told_of_one_that_does():
    with pytest.raises(ShardwrightError, match="It fits this mesh with `parallel: auto`"):
        plan_of({**CONV, "input": [1, 8192, 4096, 128]}, {"shape": [1, 4], "parallel": {"batch": 1}})


@pytest.mark.parametrize(
    "module",
    [
        {**CONV, "input": [1, 1024, 1024, 128]},
        {**SD35, "input": [1, 64, 64, 16], "block_out_channels": [64, 128], "layers_per_block": 1},
    ],
    ids=["conv", "decoder"],
)
def test_the_least_dram_that_a_plan_accepts_is_enough_despite_gaps(module):
    mesh = {"shape": [1, 2], "parallel": {"height": 1}}
    (planned,) = plan_of(module, mesh).meshes
    arch = planned.mesh.chip.arch
    least = planned.dram_bytes + gap_bytes(planned.modules[0].cases[0], arch)
    with pytest.raises(ShardwrightError, match="allowed for gaps"):
        plan_of(module, {**mesh, "dram_reserve": arch.dram_bytes - least + MIB})
    plan = plan_of(module, {**mesh, "dram_reserve": arch.dram_bytes - least - MIB})
    with open_mesh(plan.meshes[0].mesh, values=False) as device:
        (result,) = check_module(import_plan(plan).Layer, plan.meshes[0], device)
    assert result.passed, result


def test_convs_that_fit_l1_small_alone_are_refused_together():
    convs = {
        f"Conv{side}": {**CONV, "input": [1, side, 512, 128], "config_tensors": "l1_small"}
        for side in range(256, 800, 8)
    }
    assert all(plan_modules({name: conv}) for name, conv in convs.items())
    with pytest.raises(ShardwrightError, match=r"together need .* of L1_SMALL.*config_tensors: dram"):
        plan_modules(convs)
    assert (
        plan_modules({name: {**conv, "config_tensors": "dram"} for name, conv in convs.items()})
        .meshes[0]
        .l1_small_bytes
        == 0
    )


def test_weights_of_all_modules_count_together():
    linears = {f"Linear{n}": {"kind": "linear", "input": [1, 32, 32768], "out_features": 65536} for n in range(3)}
    assert plan_modules(dict(list(linears.items())[:2]))
    with pytest.raises(ShardwrightError, match="with every module loaded"):
        plan_modules(linears)


def test_every_modules_error_is_reported_at_its_own_line():
    modules = {
        "A": {**CONV, "input": [1, 8, 8, 8], "groups": 3},
        "B": {**CONV, "input": [1, 8, 8, 8], "kernel_size": 99},
    }
    with pytest.raises(ShardwrightError) as caught:
        plan_modules(modules)
    assert len({problem.location.line for problem in caught.value.problems}) == 2


@pytest.mark.parametrize(
    ("module", "role"),
    [
        ({**SD35, "input": [1, 128, 128, 16]}, "height"),
        ({**CONV, "input": [8, 64, 64, 128]}, "batch"),
        ({**CONV, "input": [1, 1, 65536, 128], "kernel_size": [1, 7]}, "width"),
        ({**CONV, "input": [1, 512, 512, 128], "split": "out"}, "tensor"),
        ({"kind": "linear", "input": [1, 32, 8192], "out_features": 16384}, "tensor"),
        ({"kind": "mlp", "input": [1, 16384, 512], "hidden_features": 2048}, "sequence"),
    ],
)
def test_auto_picks_the_role_that_suits_the_shape_and_ranks_the_rest(module, role):
    (mesh,) = plan_of(module, {"shape": [1, 4]}).meshes
    assert mesh.roles == mesh.alternatives[0].roles == (None, role)
    seconds = [round(option.seconds, 9) for option in mesh.alternatives if option.seconds]
    assert len(mesh.alternatives) > 1 and seconds == sorted(seconds)


def test_auto_passes_over_layouts_that_do_not_fit_and_says_why():
    (mesh,) = plan_of({**CONV, "input": [1, 8192, 4096, 128]}, {"shape": [1, 4]}).meshes
    (replicated,) = (option for option in mesh.alternatives if option.roles == (None, None))
    assert replicated.seconds is None and "DRAM" in replicated.reason
