"""The planner prices its steps, and the mock the calls that ttnn gets. The two must agree."""

import pytest

from baselines import generated
from published_times import read_table
from shardwright.explain.steps import steps_of
from shardwright.testing import measure, mock_mesh

TOKENS, IMAGE = [1, 2048, 1024], [1, 128, 128, 128]
KERNEL = {"kind": "conv2d", "out_channels": 128, "kernel_size": 3, "padding": 1}
CONV = {**KERNEL, "input": IMAGE}
CASES = {
    "sliced conv": ({**CONV, "op": "conv2d", "slices": {"count": 2}}, "height"),
    "streamed conv": ({**CONV, "op": "conv3d"}, "height"),
    "group norm": ({"kind": "group_norm", "input": IMAGE, "groups": 32}, "height"),
    "conv with a halo buffer": ({**CONV, "halo": "buffer"}, "width"),
    "folded upsampling": (
        {
            "kind": "sequential",
            "input": IMAGE,
            "layers": {"up": {"kind": "upsample"}, "conv": {**KERNEL, "op": "auto", "upsample": "folded"}},
        },
        "height",
    ),
    "group norm by a diagonal": (
        {
            "kind": "group_norm",
            "input": [1, 256, 250, 128],
            "groups": 32,
            "form": "matmul",
            "output_layout": "row_major",
        },
        "width",
    ),
    "mlp": ({"kind": "mlp", "input": TOKENS, "hidden_features": 4096, "activation": "gelu"}, "tensor"),
    "attention": ({"kind": "attention", "input": TOKENS, "heads": 8}, "sequence"),
    "causal attention": ({"kind": "attention", "input": TOKENS, "heads": 8, "causal": True}, "tensor"),
    "rms norm": ({"kind": "rms_norm", "input": TOKENS, "eps": 1e-6}, "tensor"),
}


def document(module, role):
    return generated.manifest(module, {"system": "t3k", "shape": [1, 4], "parallel": {role: 1}})


def planned(module, role):
    return generated.plan(document(module, role)).meshes[0].modules[0].cases[0]


@pytest.mark.filterwarnings("ignore:Weights on torch")
@pytest.mark.parametrize("name", CASES)
def test_a_plan_costs_what_its_calls_do(name):
    with mock_mesh("t3k", (1, 4), values=False) as device:
        forward = generated.current(document(*CASES[name]), device)
        with measure(device) as found:
            forward()
    assert sum(kernel.programs for kernel in found.kernels) == found.programs
    assert found.seconds == pytest.approx(planned(*CASES[name]).seconds, rel=0.05)


@pytest.mark.parametrize("name", ["sliced conv", "streamed conv", "mlp", "attention"])
def test_a_higher_fidelity_takes_longer(name):
    module, role = CASES[name]
    low, high = (planned({**module, "compute": {"fidelity": its}}, role).seconds for its in ("lofi", "hifi3"))
    assert low < high


def test_a_causal_mask_saves_time():
    module, role = CASES["causal attention"]
    module = {**module, "input": [1, 16384, 1024]}
    assert planned(module, role).seconds < planned({**module, "causal": False}, role).seconds


GATHERING = {"input_placement": "sharded", "collectives": {"overlap": True}}
SMALL = [1, 256, 256]
# By an op's name in the published times: ttnn's, and a module that calls it.
PUBLISHED_OPS = {
    "all_gather_matmul": (
        "all_gather_minimal_matmul_async",
        {"kind": "linear", "input": SMALL, "out_features": 256, "split": "out", **GATHERING},
    ),
    "conv3d": ("conv3d", {**CONV, "op": "conv3d"}),
    "minimal_matmul": ("minimal_matmul", {"kind": "linear", "input": TOKENS, "out_features": 256}),
    "sdpa": ("scaled_dot_product_attention", {"kind": "attention", "input": SMALL, "heads": 4, "precision": "fast"}),
    "ternary": ("addcmul", {"kind": "graph", "input": SMALL, "forward": "return x + x * x"}),
    "typecast": ("typecast", {"kind": "graph", "input": SMALL, "forward": "return cast(x, float32)"}),
    "upsample": ("upsample", {"kind": "upsample", "input": IMAGE}),
}


@pytest.mark.parametrize(("system", "arch"), [("n300", "wormhole_b0"), ("p300", "blackhole")])
def test_a_step_is_backed_only_by_times_of_its_own_architecture(system, arch):
    published = {row.op for row in read_table().rows if row.chip.arch.name == arch}
    for name, (op, module) in PUBLISHED_OPS.items():
        plan = generated.plan(generated.manifest(module, {"system": system, "parallel": {"tensor": 1}}))
        steps = steps_of(plan.meshes[0].modules[0].cases[0])
        assert {step.is_backed for step in steps if step.op == op} == {name in published}, name
