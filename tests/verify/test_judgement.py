import json
from typing import get_args

import pytest
import torch

from runtime.samples import CONV, KERNEL, TENSOR
from shardwright.manifest.kinds import AnyLayer
from shardwright.verify.comparison import compare
from shardwright.verify.examples import Examples
from shardwright.verify.report import Report
from shardwright.verify.results import CaseResult
from shardwright.verify.subject import subject_of
from shardwright.verify.tolerance import BY_KIND, tolerance_of
from support import manifest_of, plan_of

EXPECTED = torch.randn(4, 256, 256, generator=torch.Generator().manual_seed(0))


def with_entry(value):
    changed = EXPECTED.clone()
    changed[2, 0, 255] += value
    return changed


def test_rounding_passes():
    assert compare(EXPECTED.bfloat16(), EXPECTED).fault(0.01) is None
    assert compare(torch.zeros(3), torch.zeros(3)).fault(0.01) is None


def test_a_wrong_scale_fails_although_it_correlates():
    comparison = compare(EXPECTED * 1.026, EXPECTED)
    assert comparison.correlation == pytest.approx(1)
    assert "relative error is 2.60%" in comparison.fault(0.01)


def test_noise_under_a_large_mean_fails_by_correlation():
    assert "correlation" in compare(EXPECTED + 8 + 0.07 * EXPECTED.flip(0), EXPECTED + 8).fault(0.01)


def examples_of(module, count):
    (mesh,) = plan_of(module).meshes
    subject = subject_of(mesh, mesh.modules[0], "all")
    examples = Examples(subject, {}, seed=0)
    return [examples.make(subject.trials[0]) for _ in range(count)]


@pytest.mark.parametrize("features", [1, 3])
def test_a_few_values_near_0_by_chance_pass_and_wrong_ones_fail(features):
    """Real kernels were 0.0006 off in the second call of this layer, whose one value is -0.019."""
    linear = {"kind": "linear", "input": [1, 1, 24], "out_features": features, "bias": False, "activation": "gelu_tanh"}
    false_alarms = 0
    for example in examples_of(linear, 40):
        expected, usual = example.expected["x"], example.usual_sizes["x"]
        rounded = expected + 0.002 * torch.tensor([1, -1, 1])[:features]
        false_alarms += compare(rounded, expected).fault(0.015) is not None
        assert compare(rounded, expected, usual).fault(0.015) is None
        assert compare(expected + 0.1, expected, usual).fault(0.015)
    assert false_alarms


def test_many_values_are_judged_by_their_own_size():
    (example,) = examples_of({"kind": "linear", "input": [1, 1, 24], "out_features": 32}, 1)
    assert example.usual_sizes == {}


def test_one_wrong_entry_fails_and_is_named():
    comparison = compare(with_entry(1), EXPECTED)
    assert comparison.error < 0.01
    assert "entry at [2, 0, 255]" in comparison.fault(0.01)
    assert "NaN or an infinity at [2, 0, 255]" in compare(with_entry(float("nan")), EXPECTED).fault(0.01)


@pytest.mark.parametrize(
    ("module", "tolerance"),
    [
        (CONV, 0.01),
        ({**CONV, "weight_dtype": "bfloat8_b"}, 0.03),
        ({"kind": "vae_decoder", "input": [1, 8, 8, 4]}, 0.05),
        ({"kind": "sequential", "input": CONV["input"], "repeat": 2, "layers": {"a": KERNEL, "b": KERNEL}}, 0.02),
    ],
)
def test_tolerances(module, tolerance):
    assert tolerance_of(manifest_of(module).modules["mesh"]["Layer"]) == pytest.approx(tolerance)


@pytest.mark.parametrize(
    ("compute", "tolerance"), [({}, 0.015), ({"fidelity": "lofi"}, 0.045), ({"fp32_accumulation": False}, 0.045)]
)
def test_only_real_kernels_lose_bits_to_their_settings(compute, tolerance):
    spec = manifest_of({**CONV, "compute": compute}).modules["mesh"]["Layer"]
    assert (tolerance_of(spec), tolerance_of(spec, on_card=True)) == pytest.approx((0.01, tolerance))


def test_every_kind_has_a_tolerance_and_any_other_is_an_error():
    kinds = {get_args(spec.model_fields["kind"].annotation)[0] for spec in get_args(get_args(AnyLayer)[0])}
    assert set(BY_KIND) == kinds - {"sequential", "graph"}
    spec = manifest_of(CONV).modules["mesh"]["Layer"]
    with pytest.raises(LookupError, match="`pool` has no tolerance"):
        tolerance_of(spec.model_copy(update={"kind": "pool"}))


def test_values_are_left_out_only_where_they_cost_too_much():
    (mesh,) = plan_of({**CONV, "input": [[1, size, size, 128] for size in (32, 640, 4096)]}, TENSOR).meshes

    def valued_calls(values):
        return [trial.valued_calls for trial in subject_of(mesh, mesh.modules[0], values).trials]

    assert (valued_calls("auto"), valued_calls("all"), valued_calls("none")) == ([3, 1, 0], [3, 3, 3], [0, 0, 0])


def test_the_report_says_what_was_not_checked_and_its_json_has_no_nan():
    fit_only = CaseResult("m", "Big", (1, 8), checked=("fit", "hazards"), why_no_values="values would take too long")
    report = Report(
        "mock", "0.81.1", {"p": [fit_only, CaseResult("m", "Bad", (1, 8), failure="!", error=float("nan"))]}
    )
    for phrase in ("ok, fit only", "without values (values would take too long)", "1 of 2 failed", "mock cluster"):
        assert phrase in report.as_text()
    assert json.loads(report.as_json(), parse_constant=pytest.fail)["cases"][1]["error"] is None
