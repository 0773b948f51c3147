import pytest

from shardwright.errors import ShardwrightError
from support import plan_of, verified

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
        ([16, 4, 8, 32], "time", 14, 1, "both axes", False),
        ([16, 4, 8, 32], "time", 20, 5, "unsplit", False),
    ],
)
def test_reshards_use_the_direct_op_only_where_it_is_sound(shape, dim, length, offset, mesh, is_direct):
    module = {"kind": "reshard", "input": shape, "dim": dim, "length": length, "offset": offset}
    _, steps = verified(module, MESHES[mesh](dim))
    assert ("reshard" in steps) == is_direct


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
