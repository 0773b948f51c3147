"""Large manifests are either refused or cheap."""

import re
import sys
from pathlib import Path

import pytest

from shardwright.emit import render_package
from shardwright.errors import ShardwrightError
from shardwright.passes.planner import plan_manifest
from support import manifest_of, module_plan

DECODER = {"kind": "vae_decoder", "input": (1, 8, 8, 4), "block_out_channels": (32, 32, 64)}


@pytest.mark.parametrize(
    ("field", "module"),
    [
        ("repeat", {"kind": "sequential", "layers": {"a": {"kind": "activation", "function": "relu"}}}),
        ("heads", {"kind": "attention"}),
    ],
)
def test_the_manual_states_the_cap_that_is_in_force(field, module):
    manual = (Path(__file__).parents[2] / "docs" / "manifest.md").read_text()
    cap = int(re.search(rf"`{field}`.* at most ([0-9,]+[0-9])", manual)[1].replace(",", ""))
    manifest_of({**module, "input": (1, 32, 32), field: cap})
    with pytest.raises(ShardwrightError, match=f"at most {cap}"):
        manifest_of({**module, "input": (1, 32, 32), field: cap + 1})


def test_a_decoders_layers_count_towards_the_limit():
    with pytest.raises(ShardwrightError, match="unrolls to 49,180 layers; the limit is 20,000"):
        manifest_of({**DECODER, "layers_per_block": 4096})
    with pytest.raises(ShardwrightError, match="the limit is 20,000"):
        manifest_of({"kind": "sequential", "repeat": 1000, "layers": {"decoder": DECODER}})


def test_a_decoders_layers_are_counted_as_they_are_planned():
    plan = module_plan({**DECODER, "post_quant_conv": True})
    kinds = [layer.kind for _, layer in plan.cases[0].walk()]
    assert plan.spec.layer_count == sum(map(kinds.count, ("conv2d", "group_norm", "vae_attention")))


def lines_run(count, span):
    """Work is counted and not timed, so that a busy machine cannot fail the test."""
    layers = {f"act{index}": {"kind": "activation", "function": "relu"} for index in range(count)}
    residual = [[f"act{end}" for end in span(index, count)] for index in range(count)]
    manifest = manifest_of({"kind": "sequential", "input": (1, 32, 32), "layers": layers, "residual": residual})
    lines, before = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace if frame.f_code.co_filename.endswith(("sequential.py", "forward.py", "variables.py")) else None

    sys.settrace(lambda frame, *rest: trace(frame, *rest) if "shardwright" in frame.f_code.co_filename else None)
    try:
        render_package(plan_manifest(manifest), formatted=False)
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize("span", [lambda i, n: (i, i), lambda i, n: (i, n - 1)], ids=["apart", "nested"])
def test_work_grows_in_step_with_residual_spans(span):
    assert lines_run(200, span) < 11 * lines_run(20, span)


def test_a_span_that_is_listed_twice_is_added_twice():
    layers = {"a": {"kind": "activation", "function": "relu"}}
    plan = module_plan({"kind": "sequential", "input": (1, 32, 32), "layers": layers, "residual": [["a", "a"]] * 2})
    assert [step.kind for step in plan.cases[0].steps].count("add") == 2
