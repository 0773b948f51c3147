import pytest

from fabrics import fabric_2d
from shardwright.errors import ShardwrightError
from shardwright.testing import mock_mesh
from support import generated_class, module_plan, plan_of, verified

MESHES = {
    "one axis": lambda role: {"shape": [1, 4], "parallel": {role: 1}},
    "both axes": lambda role: {"shape": [2, 4], "parallel": {role: [0, 1]}},
    "beside channels": lambda role: {"shape": [2, 2], "parallel": {"tensor": 1, role: 0}, "sync": "buffer"},
    "unsplit": lambda role: {"shape": [1, 2], "parallel": {"tensor": 1}},
}


@pytest.mark.parametrize("mesh", MESHES)
@pytest.mark.parametrize(
    ("dim", "left", "right", "mode"),
    [
        ("time", 2, 0, "replicate"),
        ("height", 1, 3, "zeros"),
        ("width", 0, 2, "replicate"),
        ("height", 5, 1, "replicate"),
    ],
)
def test_halos(mesh, dim, left, right, mode):
    module = {"kind": "halo", "input": [9, 14, 16, 32], "dim": dim, "left": left, "right": right, "mode": mode}
    verified(module, MESHES[mesh](dim))


@pytest.mark.parametrize(
    ("shape", "dim", "length", "offset", "mesh", "is_direct"),
    [
        ([16, 4, 8, 32], "time", 12, 2, "one axis", True),
        ([13, 4, 8, 32], "time", 15, 1, "one axis", True),
        ([1, 16, 8, 32], "height", 14, 1, "beside channels", True),
        ([32, 4, 8, 32], "time", 8, 1, "one axis", False),  # the last chip's rows lie on the first
        ([16, 4, 8, 32], "time", 8, 6, "one axis", False),
        ([2, 4, 16, 32], "width", 20, 3, "one axis", False),
        ([8, 4, 4, 32], "time", 10, 3, "beside channels", False),  # the second chip keeps none of its rows
        ([16, 4, 4, 32], "time", 8, 0, "beside channels", False),  # likewise, from the other side
        ([16, 4, 4, 3], "time", 16, 1, "one axis", False),  # misaligned pixels
        ([16, 4, 8, 32], "time", 14, 1, "both axes", False),
        ([16, 4, 8, 32], "time", 20, 5, "unsplit", False),
    ],
)
def test_reshards_use_the_direct_op_only_where_it_is_sound(shape, dim, length, offset, mesh, is_direct):
    module = {"kind": "reshard", "input": shape, "dim": dim, "length": length, "offset": offset}
    _, steps = verified(module, MESHES[mesh](dim))
    assert ("reshard" in steps) == is_direct


@pytest.mark.parametrize(("system", "channels", "form"), [("n300", 16, "direct"), ("p300", 16, "gathered")])
def test_a_direct_reshard_needs_the_chips_own_alignment(system, channels, form):
    module = {"kind": "reshard", "input": [16, 4, 4, channels], "length": 16, "offset": 1}
    (case,) = module_plan(module, {"system": system, "shape": [1, 2], "parallel": {"time": 1}}).cases
    assert [decision.value for decision in case.decisions if decision.name == "form"] == [form]


def test_a_2d_fabric_takes_only_the_gathered_reshard():
    module = {"kind": "reshard", "input": [16, 4, 8, 32], "length": 12, "offset": 2}
    mesh = {"shape": [2, 4], "parallel": {"time": 1}}
    with fabric_2d():
        with mock_mesh("t3k") as device, pytest.raises(Exception, match=r"no route on FABRIC_2D.*`form: gathered`"):
            generated_class(module, mesh)(device)
        _, steps = verified({**module, "form": "gathered"}, mesh)
    assert "reshard" not in steps


def test_a_direct_reshard_that_would_hang_cannot_be_pinned():
    module = {"kind": "reshard", "input": [8, 4, 4, 32], "length": 10, "offset": 3, "form": "direct"}
    with pytest.raises(ShardwrightError, match=r"chip 1 would keep none. Leave it out, or use `gathered`"):
        plan_of(module, MESHES["beside channels"]("time"))


def test_a_reshard_from_beyond_the_end_is_refused():
    with pytest.raises(ShardwrightError, match="nothing lies at 9"):
        plan_of({"kind": "reshard", "input": [8, 4, 4, 8], "length": 4, "offset": 9})


@pytest.mark.parametrize("shape", [[2, 7, 32, 64], [1, 8, 13, 3]])
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "bfloat8_b"])
def test_upsampling_sends_nothing(shape, dtype):
    module = {"kind": "upsample", "input": shape, "scale_factor": [2, 3], "dtype": dtype}
    (result,), _ = verified(module, {"shape": [2, 4], "parallel": {"tensor": 0, "height": 1}})
    assert result.received_bytes == 0


@pytest.mark.parametrize("function", ["silu", "relu", "gelu", "gelu_tanh", "sigmoid", "tanh"])
@pytest.mark.parametrize("fields", [{"input": [2, 50, 96]}, {"input": [1, 5, 7, 24], "input_layout": "row_major"}])
def test_activations(function, fields):
    mesh = {"shape": [2, 2], "parallel": {"sequence": 0, "tensor": 1}}
    _, steps = verified({"kind": "activation", "function": function, **fields}, mesh)
    assert "activation" in steps
