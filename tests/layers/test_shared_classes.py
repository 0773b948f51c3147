"""Layers that differ only in their literals share a class, and still make the calls that were planned for each."""

import ast
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.emit import render_package
from shardwright.emit.cases import inner_dispatch
from shardwright.emit.literal import LINE_LENGTH, literal, resolved
from shardwright.emit.merging import Merger, outline
from shardwright.emit.tables import table_row
from shardwright.emit.views import Maker
from shardwright.target.expressions import Name, call, dict_of
from shardwright.testing import mock_mesh
from shardwright.verify.check import check_module
from support import import_plan, plan_of, verified

TENSOR = {"shape": [1, 4], "parallel": {"tensor": 1}}
DECODER = Path(__file__).parents[2] / "generated/sd35_vae/t3k_1x4.py"


def linear(features, **fields):
    return {"kind": "linear", "out_features": features, "split": "out", **fields}


def classes_of(code):
    return {node.name: node for node in ast.parse(code).body if isinstance(node, ast.ClassDef)}


def test_the_decoder_is_short_and_begins_with_its_model():
    code = DECODER.read_text()
    assert len(code.splitlines()) < 800
    first, *others = classes_of(code)
    assert first == "Decoder" and all(name.isalpha() for name in others)
    assert (code.count("CASES ="), code.count("@runtime.checked"), code.count("neighbor_pad_async")) == (1, 1, 1)
    configs = [ast.unparse(node) for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Dict)]
    computes = [text for text in configs if "MathFidelity" in text]
    assert code.count("MathFidelity") == len(computes) == len(set(computes)) > 0
    assert "the fewest that fit" in code


def test_one_class_serves_other_sizes_activations_and_input_shapes():
    """`config` and `options` are also names that the class uses for itself."""
    layers = {"config": linear(256), "options": linear(384, activation="relu"), "layout_hash": linear(128)}
    blocks = {
        name: {"kind": "sequential", "layers": {**layers, "config": linear(features)}}
        for name, features in (("first", 256), ("second", 512))
    }
    module = {"kind": "sequential", "input": [[1, 32, 128], [2, 70, 128]], "layers": blocks}
    code = render_package(plan_of(module, TENSOR), formatted=False)["mesh.py"]
    assert [name for name in classes_of(code) if "Linear" in name] == ["Linear"]
    verified(module, TENSOR)


def test_one_class_takes_tiles_and_rows():
    conv = {"kind": "conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1, "op": "conv2d"}
    module = {"kind": "sequential", "input": [1, 16, 32, 32], "input_layout": "tile", "layers": {"a": conv, "b": conv}}
    mesh = {"shape": [1, 2], "parallel": {"height": 1}}
    code = render_package(plan_of(module, mesh), formatted=False)["mesh.py"]
    assert list(classes_of(code)) == ["Layer", "Conv"] and "if x.layout != ttnn.ROW_MAJOR_LAYOUT:" in code
    verified(module, mesh)


def test_blocks_that_differ_in_their_last_calls_share_their_first():
    def block(ending):
        layers = {name: linear(128) for name in "abcd"}
        graph = {"kind": "graph", "layers": layers, "forward": f"y = d(c(b(a(x))))\nreturn {ending}"}
        return {"kind": "sequential", "layers": {"block": graph}}

    module = {"kind": "sequential", "input": [1, 32, 128], "layers": {"one": block("y + x"), "two": block("y * x")}}
    code = render_package(plan_of(module), formatted=False)["mesh.py"]
    assert (code.count("self.a("), code.count("def _finish(")) == (1, 2)
    verified(module, {"shape": [1, 1]})


def test_cases_of_one_shape_on_a_chip_are_told_apart():
    plan = plan_of({"kind": "rms_norm", "eps": 1e-5, "input": [1, 32, 512], "mode": ["decode", "prefill"]}, TENSOR)
    forms, given = map(literal, inner_dispatch(plan.meshes[0].modules[0].cases))
    module = import_plan(plan)
    with mock_mesh("t3k", (1, 4)) as device:
        inputs = [case.input.allocate(device) for case in module.Layer.CASES]
        assert tuple(inputs[0].shape) == tuple(inputs[1].shape)
        assert [eval(f"{forms}.index({given})", {**vars(module), "x": x}) for x in inputs] == [0, 1]


@pytest.mark.parametrize("name", ["Linear", "all_gather", "linear_128_to_256", "COMPUTE_HIFI2", "config", "make"])
def test_a_module_may_have_a_name_that_the_file_would_use(name):
    layers = {"a": linear(256), "b": linear(128), "mlp": {"kind": "mlp", "hidden_features": 128, "gated": True}}
    plan = plan_of(None, TENSOR, modules={name: {"kind": "sequential", "input": [1, 32, 128], "layers": layers}})
    with mock_mesh("t3k", (1, 4)) as device:
        (result,) = check_module(getattr(import_plan(plan), name), plan.meshes[0], device)
    assert result.passed, str(result)


@pytest.mark.parametrize(("window", "is_refused"), [(63, True), (64, False)])
def test_a_part_knows_its_longest_input(window, is_refused):
    attention = torch.nn.ModuleDict({f"{name}_proj": torch.nn.Linear(64, 64, bias=False) for name in "qkvo"})
    attention.sliding_window = window
    layers = {"attn": {"kind": "attention", "heads": 2, "bias": False}}
    layer_class = import_plan(
        plan_of({"kind": "sequential", "input": [[1, 32, 64], [1, 64, 64]], "layers": layers})
    ).Layer
    refusal = pytest.raises(ValueError, match="sliding_window") if is_refused else nullcontext()
    with mock_mesh("t3k", (1, 1)) as device, refusal:
        assert layer_class.from_torch(torch.nn.ModuleDict({"attn": attention}), device).is_loaded()


SCALARS = st.sampled_from([0, 1, 1.0, True, 2, 32, None, "a"])
LITERALS = SCALARS | st.lists(st.integers(1, 3), max_size=2).map(tuple)
CALLS = st.builds(
    lambda first, entry, keywords: call("f", first, dict_of({"in": entry}), **keywords),
    LITERALS,
    LITERALS,
    st.dictionaries(st.sampled_from(["size", "options", "y"]), LITERALS),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(CALLS, min_size=1, max_size=4))
def test_a_merged_call_reads_back_as_each_of_its_calls(calls):
    def arguments(expression):
        return eval(literal(expression), {"f": lambda *given, **named: repr((given, sorted(named.items())))})

    assert len(set(map(outline, calls))) == 1
    column = {Maker(index): one for index, one in enumerate(calls)}
    earlier = Merger()
    earlier.merge(column, "y")
    merger = Merger(earlier)
    merged = merger.merge(column, "y")
    assert all(Name(field) for field in merger.fields)
    for at, one in column.items():
        assert arguments(resolved(merged, lambda field, at=at: merger.fields[field.name][at])) == arguments(one)


@settings(derandomize=True, deadline=None)
@given(st.recursive(st.just("x" * 30) | SCALARS, lambda parts: st.lists(parts, max_size=6).map(tuple), max_leaves=40))
def test_a_row_of_the_table_reads_back_and_fits_its_lines(value):
    text = table_row(value, Name("row"))
    assert repr(ast.literal_eval(ast.parse(text).body[0].value)) == repr(value)
    assert max(map(len, text.splitlines())) <= LINE_LENGTH
