"""Each form that a conv can take, as generated code on ttnn, with values."""

from math import prod

import pytest
import torch

from shardwright.errors import ShardwrightError
from shardwright.testing import mock_mesh
from support import generated_class, import_plan, module_plan, plan_of, relative_error

MESH = {"shape": [2, 2], "parallel": {"height": 0, "tensor": 1}}
SIGNAL = {"kernel_size": [1, 5], "padding": 0, "bias": False}


def conv(shape, out_channels=32, **fields):
    return {"kind": "conv2d", "input": shape, "out_channels": out_channels, "kernel_size": 3, "padding": 1, **fields}


def check(module, mesh, device, edit=None):
    from shardwright.verify.check import check_module

    plan = plan_of(module, mesh)
    (result,) = check_module(import_plan(plan, edit).Layer, plan.meshes[0], device)
    return result, plan.meshes[0].modules[0]


def assert_as_planned(result, module):
    (case,) = module.cases
    assert result.passed and "values" in result.checked, str(result)
    assert result.programs == case.programs
    assert result.peak_l1_bytes <= case.peaks.l1_bytes
    assert result.peak_dram_bytes <= module.peak_dram_bytes(case)


ON_ONE_CHIP = {
    "ragged height slices": conv([2, 40, 50, 32], slices={"count": 3, "direction": "height"}),
    "slices of few channels": conv([1, 32, 64, 16], slices={"count": 2}, shard_layout="height"),
    "ttnn's own slices": conv([1, 40, 50, 16], slices="ttnn"),
    "bfloat8_b weights in slices": conv([1, 32, 64, 64], weight_dtype="bfloat8_b", slices={"count": 2}),
    "bfloat8_b flattened": conv([1, 40, 50, 32], 40, dtype="bfloat8_b", slices={"count": 2}),
    "ragged matmul": conv([2, 9, 50, 48], kernel_size=1, padding=0),
    "width shards in part of a tile": conv([1, 51, 2, 736], 96, kernel_size=[3, 7], padding=[0, 3]),
    "depthwise signal": conv([6, 1, 2454, 160], 160, groups=160, dilation=[1, 6], **SIGNAL),
    "depthwise matmul": conv([1, 1, 64, 64], 64, groups=64, kernel_size=1, padding=0, bias=False),
    "signal of one channel": conv([1, 1, 640, 1], 1, **SIGNAL),
    "causal depthwise signal": conv([1, 1, 100, 64], 64, groups=64, **SIGNAL | {"padding": [0, 0, 4, 0]}),
    "ragged depthwise in L1_SMALL": conv([1, 1, 100, 64], 64, groups=64, config_tensors="l1_small", **SIGNAL),
    "dilated depthwise in L1_SMALL": conv([1, 1, 64, 32], groups=32, dilation=2, config_tensors="l1_small", **SIGNAL),
    "pixels wider than a burst": conv([1, 32, 32, 1536]),
    "wide pixels in ttnn's own slices": conv([1, 32, 32, 1536], slices="ttnn"),
    "patches": conv([1, 64, 64, 3], kernel_size=4, stride=4, padding=0),
    "fused activation": conv([1, 32, 32, 32], activation="silu"),
    "activation after a matmul": conv([1, 32, 32, 32], kernel_size=1, padding=0, activation="relu"),
}
DEPTHWISE = {
    "signal": conv([1, 1, 26, 8192], 8192, groups=8192, **SIGNAL | {"kernel_size": [1, 4]}),
    "dilated signal with a bias": conv([2, 1, 64, 512], 512, groups=512, kernel_size=[1, 3], padding=0, dilation=2),
    "image": conv([1, 14, 14, 384], 384, groups=384, kernel_size=7, padding=3, activation="gelu"),
    "strided, ragged channels": conv([2, 9, 12, 300], 300, groups=300, stride=2, padding=[0, 1, 0, 1]),
    "two outputs a channel": conv([1, 6, 32, 256], 512, groups=256, bias=False, dtype="bfloat8_b"),
    "pixels too wide to pad": conv([1, 2, 4, 11200], 11200, groups=11200, dtype="float32"),
    "pointwise": conv([1, 4, 5, 1024], 1024, groups=1024, kernel_size=1, padding=0, dtype="float32"),
    "in L1_SMALL": conv([1, 1, 26, 8192], 8192, groups=8192, config_tensors="l1_small", **SIGNAL),
}
# conv2d can run none of these.
FALLBACKS = {
    "patches": (conv([256, 14, 14, 6], 64, kernel_size=14, stride=14, padding=0, bias=False), "matmul"),
    "tiny": (conv([8, 2, 2, 256], 256), "matmul"),
    "tiny and strided": (conv([32, 2, 2, 256], 512, stride=2), "matmul"),
    "tiny and grouped": (conv([64, 2, 2, 40], 24, groups=4, activation="relu"), "matmul"),
    "tiny and depthwise": (conv([64, 2, 2, 32], groups=32), "elementwise"),
}
PINNED = {
    "patches of an image": conv([2, 30, 45, 3], kernel_size=[4, 7], stride=[4, 7], padding=0, op="matmul"),
    "dilated": conv([1, 9, 40, 5], 7, dilation=2, stride=[1, 3], op="matmul", weight_dtype="bfloat8_b"),
    "more taps than a concat takes": conv([1, 1, 96, 8], 8, groups=8, kernel_size=[1, 65], padding=0, op="elementwise"),
}
WITHOUT_CONV2D_ON_A_MESH = {
    "groups split": conv([1, 9, 12, 70], 70, groups=70, op="elementwise", split="in"),
    "groups whole": conv([1, 9, 12, 32], groups=32, op="elementwise", split="none", padding_mode="replicate"),
    "outputs split": conv([2, 9, 12, 20], 50, op="matmul", split="out"),
    "inputs split": conv([2, 9, 12, 21], 50, op="matmul", split="in", stride=2),
}
STREAMED = {
    "outputs split": conv([2, 21, 50, 256], 192, op="conv3d", split="out", activation="gelu"),
    "inputs split": conv([1, 21, 50, 192], 64, op="conv3d", split="in"),
    "no bias": conv([1, 16, 40, 64], op="conv3d", kernel_size=[5, 3], bias=False, split="none"),
}


class TestOneChip:
    @pytest.fixture(scope="class")
    @classmethod
    def device(cls):
        with mock_mesh("t3k", (1, 1)) as device:
            yield device

    @pytest.mark.parametrize("module", ON_ONE_CHIP.values(), ids=ON_ONE_CHIP)
    def test_it_runs_as_planned(self, module, device):
        assert_as_planned(*check(module, {}, device))

    @pytest.mark.parametrize("module", DEPTHWISE.values(), ids=DEPTHWISE)
    def test_depthwise_weights_are_not_made_dense(self, module, device):
        result, planned = check(module, {}, device)
        assert_as_planned(result, planned)
        stored = sum(prod(tensor.shape) for tensor in planned.checkpoint) * 4
        assert planned.layer.dram_bytes <= 40 * stored  # a row of weights fills a row of tiles, in every bank

    @pytest.mark.parametrize(("module", "form"), FALLBACKS.values(), ids=FALLBACKS)
    def test_another_form_runs_what_conv2d_cannot(self, module, form, device):
        assert_as_planned(*check(module, {}, device))
        with pytest.raises(ShardwrightError, match=f"remove `op`: it then runs as `op: {form}`"):
            module_plan(module | {"op": "conv2d"})

    @pytest.mark.parametrize("module", PINNED.values(), ids=PINNED)
    def test_a_pinned_form_runs_as_planned(self, module, device):
        assert_as_planned(*check(module, {}, device))

    @pytest.mark.parametrize("op", ["elementwise", "matmul"])
    def test_weights_saved_for_conv2d_load_into_another_form_and_can_be_updated(self, op, device, tmp_path):
        source, x = torch.nn.Conv2d(32, 32, 3, padding=1, groups=32), torch.randn(1, 32, 8, 8)
        module = conv([1, 8, 8, 32], groups=32)
        generated_class(module | {"op": "conv2d"}).from_torch(source, device).save(tmp_path)
        layer = generated_class(module | {"op": op})(device)
        layer.load(tmp_path)
        y = layer.gather_output(layer(layer.shard_input(x.permute(0, 2, 3, 1))))
        assert relative_error(y, source(x).permute(0, 2, 3, 1)) < 0.01

        source.reset_parameters()
        layer.update_weights(source.state_dict())
        y = layer.gather_output(layer(layer.shard_input(x.permute(0, 2, 3, 1))))
        assert relative_error(y, source(x).permute(0, 2, 3, 1)) < 0.01

    def test_a_block_that_was_not_planned_overflows(self, device):
        def enlarge(text):
            assert "act_block_h_override=32" in text
            return text.replace("act_block_h_override=32", "act_block_h_override=0")

        result, _ = check(conv([1, 128, 128, 512], 512, act_block_h=32), {}, device, enlarge)
        assert "L1" in result.failure


class TestOnAMesh:
    @pytest.fixture(scope="class")
    @classmethod
    def device(cls):
        with mock_mesh("t3k", (2, 2)) as device:
            yield device

    @pytest.mark.parametrize("module", STREAMED.values(), ids=STREAMED)
    def test_it_runs_as_planned(self, module, device):
        assert_as_planned(*check(module, MESH, device))

    @pytest.mark.parametrize("module", WITHOUT_CONV2D_ON_A_MESH.values(), ids=WITHOUT_CONV2D_ON_A_MESH)
    def test_each_chip_converts_its_own_weights(self, module, device):
        assert_as_planned(*check(module, MESH, device))

    def test_weights_prepared_for_another_block_are_noticed(self, device):
        def mislay(text):
            prepared = "runtime.prepare_conv3d, self.weight, self.bias, self.conv_arguments"
            assert prepared in text
            return text.replace(prepared, prepared + " | {'config': ttnn.Conv3dConfig(C_in_block=32)}")

        result, _ = check(STREAMED["outputs split"], MESH, device, mislay)
        assert "differs from torch" in result.failure


@pytest.mark.parametrize(
    ("module", "programs"),
    [
        (conv([1, 512, 512, 256], 256), 20),
        (conv([1, 512, 512, 256], 256, op="auto"), 3),  # with a change of layout on either side
        (conv([1, 64, 64, 256], 256, op="auto"), 4),
        (conv([1, 512, 512, 256], 256, op="auto", slices={"count": 8}), 40),
        (conv([1, 512, 512, 256], 3, op="auto"), 20),
    ],
)
def test_auto_streams_only_what_would_be_sliced(module, programs):
    assert module_plan(module).cases[0].programs == programs


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"stride": 2}, "only with a stride"), ({"act_block_h": 64}, "`act_block_h` tunes conv2d only")],
)
def test_a_pin_of_conv3d_is_checked(fields, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan(conv([1, 64, 64, 64], op="conv3d", **fields))


def test_only_a_depthwise_conv_can_be_pinned_to_elementwise_ops():
    with pytest.raises(ShardwrightError, match="only for a depthwise conv"):
        module_plan(conv([1, 8, 8, 64], groups=2, op="elementwise"))


@pytest.mark.parametrize(
    ("channels", "fields", "is_conv2d"),
    [(64, {}, True), (1024, {}, False), (1024, {"op": "conv2d"}, True), (1024, {"act_block_h": 32}, True)],
)
def test_a_depthwise_conv_stays_with_conv2d_if_it_is_small_or_pinned(channels, fields, is_conv2d):
    (case,) = module_plan(conv([1, 16, 16, channels], channels, groups=channels, **fields)).cases
    assert any(step.kind == "conv" for step in case.steps) == is_conv2d
