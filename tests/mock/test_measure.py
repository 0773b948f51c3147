import gc
from pathlib import Path

import pytest
import torch
import ttnn

from shardwright.testing import MockError, allocated_bytes, measure, warm

DRAM_BANKS = 12


@pytest.mark.parametrize("options", [{}, {"values": False}, {"wrappers": False}], ids=str)
def test_programs_and_peaks_agree_with_the_allocator(open_mesh, options):
    mesh = open_mesh(l1_reserve=4096, **options)
    x = mesh.allocate([1, 1, 512, 512])
    resident = allocated_bytes(mesh.device)
    with measure(mesh.device) as m:
        y = ttnn.neg(x)
        narrow = mesh.allocate([1000, 3], ttnn.ROW_MAJOR_LAYOUT)  # its pages are padded for alignment
        most = allocated_bytes(mesh.device)
        del narrow
        z = ttnn.neg(y, memory_config=ttnn.L1_MEMORY_CONFIG)
        in_l1 = allocated_bytes(mesh.device, "l1")
        del y, z
    assert m.programs == 2
    assert m.peak_dram == most == resident + DRAM_BANKS * (22 * 2048 + 84 * 32)
    assert m.peak_l1 == in_l1 - 4096 == 4 * 2048


def test_host_work_is_counted_in_nested_blocks(open_mesh):
    mesh = open_mesh(values=False)
    with measure(mesh.device, graph=False) as outer:
        x = mesh.up(torch.ones(1, 1, 32, 32))
        with measure(mesh.device, graph=False) as inner:
            ttnn.deallocate(mesh.gather(x + x))
        ttnn.synchronize_device(mesh.device)
    assert (outer.uploads, outer.created, outer.synchronizations) == (1, 3, 1)
    assert (inner.uploads, inner.programs, inner.received_bytes) == (0, 0, 3 * 2048)
    assert inner.calls == ["add", *["create_global_semaphore"] * 3, "all_gather_async", "deallocate"]


def test_an_error_ends_the_capture(chip):
    with pytest.raises(ZeroDivisionError), measure(chip.device):
        raise ZeroDivisionError
    assert not ttnn.graph.is_graph_capture_active()


def test_the_wrappers_keep_no_tensor_alive(mesh):
    before = allocated_bytes(mesh.device)
    gc.disable()
    try:
        mesh.chips(ttnn.rms_norm(mesh.gather(mesh.up(torch.ones(1, 1, 32, 128), (None, 3)) * 2.0)))
        assert allocated_bytes(mesh.device) == before
    finally:
        gc.enable()


def test_misuse_says_what_to_do(open_mesh):
    chip = open_mesh((1, 1), wrappers=False)
    with pytest.raises(MockError, match="wrappers=False"), warm():
        pass
    with pytest.raises(MockError, match="dram, l1, l1_small"):
        allocated_bytes(chip.device, "sram")


def test_the_example_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/mock.md").read_text()
    names = {}
    exec(manual.split("```python")[1].split("```")[0], names)
    assert names["m"].calls == ["relu", "all_gather"]


def test_a_collective_that_chooses_its_own_route_is_priced_on_the_fabrics(open_mesh):
    mesh = open_mesh((1, 8), fabric="ring", values=False)
    x = mesh.allocate([1, 1, 1024, 1024])

    def seconds(gather, **options):
        with measure(mesh.device) as m:
            ttnn.deallocate(gather(x, dim=3, **options))
        return m.seconds

    on_a_ring = seconds(mesh.gather, topology=ttnn.Topology.Ring)
    assert seconds(ttnn.all_gather, cluster_axis=1) == on_a_ring < seconds(mesh.gather)
