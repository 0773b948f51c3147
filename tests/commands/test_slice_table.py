"""The exported counts against those that ttnn was found to need with the hand-written Conv2d's settings."""

import csv
import re
from pathlib import Path

import pytest
import yaml

with (Path(__file__).parents[1] / "data" / "hand_slice_table.csv").open() as file:
    ROWS = list(csv.DictReader(file))


def exported(cli, meshes, modules):
    Path("m.yaml").write_text(yaml.safe_dump({"version": 1, "name": "m", "meshes": meshes, "modules": modules}))
    result, names = cli("slice-table", "m.yaml"), {}
    assert result.exit_code == 0, result.stderr
    exec(result.stdout, names)
    return names["SLICE_PARAMS"], result.stdout


def conv(height, width, in_channels, out_channels, **fields):
    sizes = {"input": [1, height, width, in_channels], "out_channels": out_channels}
    return {"kind": "conv2d", "kernel_size": 3, "padding": 1, **sizes, **fields}


@pytest.mark.parametrize(("system", "chip"), [("t3k", "n150"), ("p150x4", "p150")])
@pytest.mark.parametrize("parallel", [{"tensor": 1}, {"height": 1}])
def test_counts_are_the_fewest_that_ttnn_runs(system, chip, parallel, cli):
    fewest = {
        tuple(int(row[name]) for name in ("height", "width", "in_channels", "out_channels")): int(count)
        for row in ROWS
        if int(row["height"]) <= 1024 and (count := row[f"{chip}_fewest_width"]).isdigit()
    }
    mesh = {"system": system, "shape": [1, 4], "parallel": parallel, "l1_reserve": 0}
    table, _ = exported(cli, {"mesh": mesh}, {f"Conv{index}": conv(*key) for index, key in enumerate(fewest)})
    assert len(fewest) > 25
    assert table == {(1, 4): fewest}


def test_convs_that_share_a_key_get_a_count_that_serves_both(cli):
    meshes, key = {"mesh": {"system": "n150"}}, (512, 512, 256, 256)
    small, large = {"Small": conv(*key)}, {"Large": conv(*key, input=[2, 512, 512, 256])}
    counts = [exported(cli, meshes, modules)[0][1, 1][key] for modules in (small, large, small | large)]
    assert counts[0] < counts[1] == counts[2]


@pytest.mark.parametrize("form", ["folded", "first"])
def test_a_conv_is_keyed_by_its_input_after_a_fused_upsampling(form, cli):
    meshes, plain = {"mesh": {"system": "n150"}}, conv(512, 512, 256, 256)
    fused = {name: value for name, value in plain.items() if name != "input"} | {"op": "auto", "upsample": form}
    block = {"kind": "sequential", "input": [1, 256, 256, 256], "layers": {"a": {"kind": "upsample"}, "b": fused}}
    assert exported(cli, meshes, {"Block": block})[0] == exported(cli, meshes, {"Plain": plain})[0]


def test_what_conv2d_cannot_run_is_left_out_with_its_reason(cli):
    table, text = exported(cli, {"mesh": {"system": "n150"}}, {"Grouped": conv(64, 64, 32, 32, groups=4)})
    assert table == {(1, 1): {}}
    assert "(64, 64, 32, 32) is left out: Conv2d has no groups" in text


def run_with_tables_in_l1_small(table, l1_small_size):
    """As releases of tt_dit's Conv2d do that have no `config_tensors_in_dram`."""
    from shardwright.testing import allocated_bytes, mock_mesh

    with mock_mesh("t3k", (1, 1), l1_small_size=l1_small_size, wrappers=False) as device:
        import torch
        import ttnn

        for (height, width, inputs, outputs), count in table.items():
            shape = ttnn.Shape([1, height, width, inputs])
            ttnn.conv2d(
                input_tensor=ttnn.allocate_tensor_on_device(shape, ttnn.bfloat16, ttnn.TILE_LAYOUT, device),
                weight_tensor=ttnn.from_torch(torch.zeros(outputs, inputs, 3, 3), ttnn.bfloat16),
                bias_tensor=ttnn.from_torch(torch.zeros(1, 1, 1, outputs), ttnn.bfloat16),
                device=device,
                in_channels=inputs,
                out_channels=outputs,
                batch_size=1,
                input_height=height,
                input_width=width,
                kernel_size=(3, 3),
                padding=(1, 1),
                conv_config=ttnn.Conv2dConfig(act_block_h_override=32),
                compute_config=ttnn.init_device_compute_kernel_config(device.arch(), fp32_dest_acc_en=True),
                slice_config=ttnn.Conv2dSliceConfig(num_slices=count, slice_type=ttnn.Conv2dDRAMSliceWidth),
            )
        return allocated_bytes(device, "l1_small")


def test_the_l1_small_size_that_a_warning_asks_for_is_enough(cli):
    modules = {"Large": conv(512, 512, 128, 32), "Deep": conv(256, 256, 512, 128), "Small": conv(64, 64, 64, 64)}

    def table_and_warning(l1_small_size):
        table, _ = exported(cli, {"mesh": {"system": "n150", "l1_small_size": l1_small_size}}, modules)
        return table[1, 1], cli("slice-table", "m.yaml").stderr

    table, warning = table_and_warning(1024)
    with pytest.raises(RuntimeError, match="Out of Memory"):
        run_with_tables_in_l1_small(table, 1024)
    needed = int(re.search(r"set `l1_small_size: (\d+)`", warning)[1])
    table, warning = table_and_warning(needed)
    assert not warning
    assert needed / 3 < run_with_tables_in_l1_small(table, needed) <= needed
