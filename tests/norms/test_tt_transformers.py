"""A generated norm inside a stand-in for the parts of tt_transformers that build and call one."""

import enum
import inspect
import itertools

import pytest
import torch

from norm_cases import Case, opened, reference, ttnn
from shardwright.testing import allocated_bytes, measure
from shardwright.verify.check import check_module
from support import import_plan, plan_of, relative_error

DIM = 1024
MESH = {"shape": [1, 4], "parallel": {"tensor": 1}}
MODULE = {"kind": "rms_norm", "input": [[1, 32, DIM], [1, 128, DIM]], "eps": 1e-6, "mode": "both", "unit_offset": True}
KEY = "layers.3.attention_norm.weight"


class Mode(enum.Enum):
    PREFILL = "prefill"
    DECODE = "decode"


class Ccl:
    def __init__(self, device):
        cores = ttnn.num_cores_to_corerangeset(64, device.compute_with_storage_grid_size())
        gather, barrier = ([ttnn.create_global_semaphore(device, cores, 0) for _ in range(count)] for count in (4, 2))
        self._gather, self._barrier = itertools.cycle([gather[:2], gather[2:]]), itertools.cycle(barrier)

    def get_and_cycle_ag_semaphore_handles(self, cluster_axis=None):
        return next(self._gather)

    def get_and_cycle_barrier_semaphore_handle(self, cluster_axis=None):
        return next(self._barrier)


class Pipeline:
    def __init__(self, device, norm_class):
        self.device, self.norm_class, self.ccl = device, norm_class, Ccl(device)
        self.weight = torch.randn(DIM) / 4

    def build(self, **changes):
        arguments = {
            "device": self.device,
            "dim": DIM,
            "eps": 1e-6,
            "state_dict": {KEY: self.weight},
            "layer_num": 3,
            "weight_key": "attention_norm",
            "weight_dtype": ttnn.bfloat16,
            "is_distributed": lambda mode: mode == Mode.PREFILL,
            "add_unit_offset": True,
            "ccl_topology": ttnn.Topology.Linear,
            "tt_ccl": self.ccl,
        }
        return self.norm_class(**(arguments | changes))

    def call(self, norm, tokens, *arguments, split=False, memory=ttnn.DRAM_MEMORY_CONFIG, **keywords):
        """Gives the result's memory config, once its values are found right and nothing has leaked."""
        x = torch.randn(1, 1, tokens, DIM).bfloat16()
        mapper = ttnn.ShardTensorToMesh(self.device, 3) if split else ttnn.ReplicateTensorToMesh(self.device)
        host = ttnn.from_torch(x, layout=ttnn.TILE_LAYOUT, mesh_mapper=mapper)
        given = ttnn.to_device(host, self.device, memory_config=memory)
        ttnn.deallocate(norm(given, *arguments, **keywords))
        before = [allocated_bytes(self.device, name) for name in ("dram", "l1")]
        y = norm(given, *arguments, **keywords)
        parts, where = [ttnn.to_torch(part) for part in ttnn.get_device_tensors(y)], y.memory_config()
        expected = reference(MODULE, x, {"weight": self.weight})
        assert relative_error(torch.cat(parts, 3) if split else parts[-1], expected) < 0.01
        ttnn.deallocate(y)
        assert given.is_allocated()
        assert [allocated_bytes(self.device, name) for name in ("dram", "l1")] == before
        return where


def sharded(columns, rows):
    grid = ttnn.CoreGrid(x=columns, y=rows)
    return ttnn.create_sharded_memory_config((32, DIM), grid, ttnn.ShardStrategy.WIDTH)


@pytest.fixture(scope="module")
def plan():
    return plan_of(MODULE, MESH, host="tt_transformers")


@pytest.fixture
def pipeline(plan):
    with opened(Case(MODULE, MESH)) as device:
        yield Pipeline(device, import_plan(plan).Layer)


def test_the_arguments_are_the_pipelines(pipeline):
    constructor = (
        "device dim state_dict weight_key layer_num state_dict_prefix weight_cache_path weight_memory_config "
        "weight_dtype is_distributed eps add_unit_offset sharded_program_config sharded_output_config "
        "output_mem_config ccl_topology tt_ccl fp32_dest_acc_en"
    )
    assert list(inspect.signature(pipeline.norm_class).parameters) == constructor.split()
    forward = ["x", "mode", "in_sharded", "out_sharded", "norm_config"]
    assert list(inspect.signature(pipeline.build().forward).parameters) == forward


@pytest.mark.parametrize(("tokens", "op"), [(128, "dit_fused_distributed_rmsnorm"), (96, "rms_norm_post_all_gather")])
def test_a_distributed_prefill_of_any_length_takes_the_pipelines_semaphores(pipeline, tokens, op):
    with measure(pipeline.device, graph=False) as measured:
        pipeline.call(pipeline.build(), tokens, Mode.PREFILL, split=True)
    assert op in measured.calls
    assert "create_global_semaphore" not in measured.calls


def test_the_callers_norm_config_is_honoured(pipeline):
    norm, given, wanted = pipeline.build(), sharded(8, 2), sharded(8, 1)
    program = ttnn.LayerNormShardedMultiCoreProgramConfig(
        compute_with_storage_grid_size=[8, 2], subblock_w=2, block_h=1, block_w=2, inplace=False
    )
    config = {"sharded_program_config": program, "sharded_output_config": given, "output_mem_config": None}

    def decode(out_sharded, **changes):
        return pipeline.call(norm, 32, "decode", True, out_sharded, config | changes, memory=given)

    assert decode(True).shard_spec == given.shard_spec
    assert decode(True, output_mem_config=wanted).shard_spec == wanted.shard_spec
    assert decode(False) == ttnn.DRAM_MEMORY_CONFIG
    program.block_w = 4
    with pytest.raises(RuntimeError, match="block_w"):
        decode(True)
    for name in ("output_mem_config", "distributed_output_mem_config"):
        where = pipeline.call(norm, 128, Mode.PREFILL, norm_config={name: ttnn.L1_MEMORY_CONFIG}, split=True)
        assert where == ttnn.L1_MEMORY_CONFIG


def test_update_takes_a_device_tensor_and_keeps_both_addresses(pipeline):
    norm = pipeline.build(fp32_dest_acc_en=False)
    addresses = norm.weight.buffer_address(), norm.weight_distributed.buffer_address()
    pipeline.weight = torch.randn(DIM).bfloat16()
    norm.update(
        weight=ttnn.from_torch(pipeline.weight[None, None, None], layout=ttnn.TILE_LAYOUT, device=pipeline.device)
    )
    assert (norm.weight.buffer_address(), norm.weight_distributed.buffer_address()) == addresses
    assert not norm.compute_config.fp32_dest_acc_en
    for split in (False, True):
        pipeline.call(norm, 128, Mode.PREFILL, split=split)


def test_the_weight_cache_spares_the_state_dict(pipeline, tmp_path):
    pipeline.build(weight_cache_path=tmp_path, layer_num=None, state_dict_prefix="layers.3.")
    pipeline.call(pipeline.build(weight_cache_path=tmp_path, state_dict={}), 64, "prefill", split=True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dim": 2048}, "planned for dim=1024, and got 2048. Change `input`"),
        ({"eps": 1e-5}, "Change `eps`"),
        ({"add_unit_offset": False}, "Change `unit_offset`"),
        ({"layer_num": 4}, "lacks layers.4.attention_norm.weight"),
    ],
)
def test_settings_that_were_not_planned_are_refused(pipeline, changes, message):
    with pytest.raises(Exception, match=message):
        pipeline.build(**changes)


def test_verify_drives_it_through_the_pipelines_forward(pipeline, plan):
    results = check_module(pipeline.norm_class, plan.meshes[0], pipeline.device)
    assert [result.failure for result in results] == [None] * 3
