"""The `tensor` role on both axes, for which weights are uploaded folded."""

from support import verified


def test_a_norm_follows_a_row_parallel_product():
    layers = {
        "linear": {"kind": "linear", "out_features": 256, "split": "in"},
        "norm": {"kind": "rms_norm", "eps": 1e-5},
    }
    block = {"kind": "sequential", "input": [1, 32, 256], "layers": layers}
    _, steps = verified(block, {"shape": [2, 4], "parallel": {"tensor": [0, 1]}})
    assert steps.count("reduce_scatter") == 2
