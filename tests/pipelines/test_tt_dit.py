"""Generated layers under the stand-in for tt_dit that the example pipeline has."""

import importlib
import runpy
import sys
from pathlib import Path

import pytest
import torch

from runtime.samples import CONV, HEIGHT, STACK, TENSOR, conv_state, dram_in_use, output_of, stack_state
from shardwright.testing import allocated_bytes, measure
from shardwright.verify.check import check_module
from support import generated_class, import_plan, plan_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "pipeline"
HOST = {"host": "tt_dit", "host_import": "tiny_dit"}


@pytest.fixture
def host(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return importlib.import_module("tiny_dit")


def parent_of(host, **children):
    parent = type("Parent", (host.Module,), {"forward": None})()
    vars(parent).update(children)
    return parent


def test_the_example(host, capsys):
    assert runpy.run_path(str(EXAMPLE / "run.py"))["main"]()
    assert "equal after reloading: True\ndevice memory leaked: 0 bytes" in capsys.readouterr().out


@pytest.mark.parametrize("values", ["all", "none"])
def test_layers_are_the_hosts_and_pass_verify(host, mesh_device, values):
    plan = plan_of(STACK, TENSOR, **HOST)
    layer_class = import_plan(plan).Layer
    assert isinstance(layer_class(mesh_device).layers[0].norm.weight, host.Parameter)
    assert layer_class.deallocate_weights is host.Module.deallocate_weights  # or tt_dit would refuse to `shard` it
    assert [result.failure for result in check_module(layer_class, plan.meshes[0], mesh_device, values=values)] == [
        None
    ]


@pytest.mark.parametrize("has_hooks", [True, False])
def test_a_parent_loads_saves_evicts_and_reloads(host, mesh_device, tmp_path, monkeypatch, has_hooks):
    if not has_hooks:  # as in older releases
        monkeypatch.delattr(host.Module, "register_eviction_hook")
    parent = parent_of(host, stack=generated_class(STACK, {**TENSOR, "sync": "buffer"}, **HOST)(mesh_device))
    empty = dram_in_use(mesh_device)
    parent.load_torch_state_dict({f"stack.{key}": tensor for key, tensor in stack_state().items()})
    first = output_of(parent.stack)
    parent.save(tmp_path)
    parent.deallocate_weights()
    assert dram_in_use(mesh_device) == empty
    parent.load(tmp_path)
    assert parent.stack.is_loaded() and parent.stack.layers[1].norm.is_loaded()
    assert torch.equal(output_of(parent.stack), first)


def test_a_parents_cache_of_another_layout_is_refused(host, mesh_device, tmp_path):
    old, new = (generated_class({**CONV, "split": split}, TENSOR, **HOST) for split in ("in", "out"))
    parent_of(host, conv=old.from_state_dict(conv_state(), mesh_device)).save(tmp_path)
    with pytest.raises(ValueError, match="another layout"):
        parent_of(host, conv=new(mesh_device)).load(tmp_path)


def test_a_refused_state_dict_does_not_count_as_loaded(host, mesh_device):
    layer = generated_class(CONV, TENSOR, **HOST)(mesh_device)
    with pytest.raises(ValueError, match="lacks weight, bias"):
        layer.load_torch_state_dict({})
    assert not layer.is_loaded()


class TTCCL:
    """As tt_transformers' manager, which has no semaphores for halos."""

    def __init__(self, mesh_device):
        in_turn = sys.modules["tiny_dit"].in_turn
        self.get_and_cycle_ag_semaphore_handles = in_turn(mesh_device, 2)
        self.get_and_cycle_rs_semaphore_handles = in_turn(mesh_device, 3)
        self.get_and_cycle_barrier_semaphore_handle = in_turn(mesh_device, 1)


@pytest.mark.parametrize(
    ("manager_name", "mesh", "needs_ours"),
    [("CCLManager", TENSOR, False), ("CCLManager", HEIGHT, False), ("TT_CCL", TENSOR, False), ("TT_CCL", HEIGHT, True)],
)
def test_the_pipelines_semaphores_are_used_where_it_has_them(host, mesh_device, manager_name, mesh, needs_ours):
    layer_class = generated_class(
        {**CONV, "split": "in", "output_placement": "replicated"} if mesh is TENSOR else CONV, mesh
    )
    manager = (host.CCLManager if manager_name == "CCLManager" else TTCCL)(mesh_device)
    with measure(mesh_device, graph=False) as measured:
        layers = [layer_class.from_state_dict(conv_state(), mesh_device, manager) for _ in range(2)]
        results = [output_of(layer) for layer in 3 * layers]
    assert measured.collectives
    assert ("create_global_semaphore" in measured.calls) == needs_ours
    assert torch.equal(results[-1], output_of(layer_class.from_state_dict(conv_state(), mesh_device)))


def test_without_a_manager_layers_share_ours_and_it_goes_with_the_last(mesh_device):
    layer_class, empty = generated_class(CONV, HEIGHT), allocated_bytes(mesh_device, "l1")
    first = layer_class(mesh_device)
    with_one = allocated_bytes(mesh_device, "l1")
    second = layer_class(mesh_device)
    assert allocated_bytes(mesh_device, "l1") == with_one > empty
    del first, second
    assert allocated_bytes(mesh_device, "l1") == empty


def test_what_is_no_manager_is_refused(mesh_device):
    with pytest.raises(TypeError, match="CCLManager, tt_transformers' TT_CCL or None, not dict"):
        generated_class(CONV, HEIGHT)(mesh_device, {})
