"""What programs written against commit 807a29f call."""

from types import SimpleNamespace

import pytest
import torch
import ttnn

from shardwright.checkpoints import match_module
from shardwright.testing import mock_mesh
from support import import_plan, module_plan, plan_of, relative_error

LINEAR = {"kind": "linear", "input": [2, 40, 64], "out_features": 32}
CONV = {"kind": "conv2d", "input": [1, 8, 32, 32], "out_channels": 64, "kernel_size": 3}


@pytest.mark.parametrize(("module", "result"), [(LINEAR, (2, 40, 32)), (CONV, (1, 6, 30, 64))])
def test_a_plan_gives_shapes_as_the_user_has_them(module, result):
    from shardwright.planning.placement import device_shape

    plan = module_plan(module)
    (output,) = plan.cases[0].outputs
    assert (plan.tokens, plan.user_shape(output.spec)) == (module is LINEAR, result)
    assert device_shape(result) == output.spec.shape


def test_memory_has_its_unit():
    from shardwright.planning.memory import MIB

    assert MIB == 2**20


def test_long_lines_are_formatted():
    from shardwright.render.formatting import formatted

    assert formatted(f"f({', '.join(['argument'] * 20)})\n").count("\n") == 22


def test_a_match_has_the_checkpoints_names_and_its_rivals():
    shapes = {"weight": (32, 64), "bias": (32,)}
    stored = {f"{n}.{key}": SimpleNamespace(shape=shape) for n in "ab" for key, shape in shapes.items()}
    match = match_module(module_plan(LINEAR), stored)
    assert (match.prefix, match.found, match.rivals) == ("a", {"weight": "a.weight", "bias": "a.bias"}, ("b",))


def test_a_convs_arguments_serve_a_hand_written_call():
    generated, conv, image = import_plan(plan_of(CONV)), torch.nn.Conv2d(32, 64, 3), torch.randn(CONV["input"])
    with mock_mesh("t3k", (1, 1)) as device:
        layer = generated.Layer.from_torch(conv, device)
        x, arguments = layer.shard_input(image), layer.conv_arguments
        assert (arguments["stride"], arguments["dilation"], arguments["groups"]) == ((1, 1), (1, 1), 1)
        weights = generated.runtime.prepare_conv(x, layer.weight, layer.bias, arguments, dtype=ttnn.float32)
        y = ttnn.to_torch(ttnn.conv2d(input_tensor=x, device=device, dtype=ttnn.float32, **weights, **arguments))
    assert relative_error(y.reshape(1, 6, 30, 64), conv(image.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)) < 0.01


def test_a_subclass_edits_the_state_dict_with_the_runtimes_helpers():
    generated = import_plan(plan_of(LINEAR))
    runtime = generated.runtime

    class Scaled(generated.Layer):
        def _prepare_torch_state(self, state):
            runtime.unwrap(state, "head", drop=["body"])
            runtime.move_numbered(state, "items")
            runtime.rename(state, {"items.0": "weight"})
            if taken := self.take(state, {"half_bias": (32,)}):
                state["bias"] = 2 * taken["half_bias"]
            super()._prepare_torch_state(state)

    weight, half, tokens = torch.randn(32, 64), torch.randn(32), torch.randn(LINEAR["input"])
    with mock_mesh("t3k", (1, 1)) as device:
        layer = Scaled.from_state_dict({"head.0": weight, "head.half_bias": half, "body.weight": weight}, device)
        assert (
            relative_error(layer.gather_output(layer(layer.shard_input(tokens))), tokens @ weight.T + 2 * half) < 0.01
        )
        with pytest.raises(runtime.LoadingError, match=r"`half_bias` of shape \[32\]"):
            layer.load_torch_state_dict({"weight": weight, "half_bias": weight})
