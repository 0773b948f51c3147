import ast

import black
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.emit import render_package
from shardwright.emit.literal import LINE_LENGTH, docstring, literal
from shardwright.target.expressions import Name
from support import plan_of

CONV = {"kind": "conv2d", "input": [1, 8, 32, 8], "out_channels": 8, "kernel_size": 3}


def is_as_black_leaves_it(text):
    return black.format_str(text, mode=black.Mode({black.TargetVersion.PY310}, LINE_LENGTH)) == text


def test_long_names_several_shapes_and_the_runtime_are_formatted_too():
    layers = {"n" * 100: {**CONV, "input": None, "padding": 1}, "norm": {"kind": "rms_norm", "eps": 1e22}}
    module = {"kind": "sequential", "input": [[1, 8, 32, 8], [2, 9, 32, 8]], "layers": layers, "repeat": 5}
    plan = plan_of(module, {"shape": [1, 2]}, host="tt_dit", host_import="a" * 100 + ".module")
    assert [path for path, text in render_package(plan).items() if not is_as_black_leaves_it(text)] == []


@settings(derandomize=True)
@given(st.text() | st.floats(allow_nan=False, allow_infinity=False) | st.tuples(st.integers()))
def test_a_literal_reads_back_as_its_value_and_stays_on_one_line(value):
    assert ast.literal_eval(literal(value)) == value
    assert len(literal(value).splitlines()) == 1


@settings(derandomize=True)
@given(st.text(alphabet='ab "\\\n\r\x00{}'))
def test_no_text_escapes_a_docstring(text):
    (statement,) = ast.parse(f'"""{docstring(text)}"""').body
    assert isinstance(statement.value, ast.Constant)


@pytest.mark.parametrize("text", ["x; import os", "class", "a..b", ""])
def test_only_dotted_identifiers_become_code(text):
    with pytest.raises(ValueError, match="not a Python name"):
        Name(text)


def test_output_does_not_depend_on_what_was_planned_before():
    first = render_package(plan_of(CONV, {"shape": [2, 4]}))
    render_package(plan_of({**CONV, "out_channels": 64}, {"shape": [2, 4]}))
    assert render_package(plan_of(CONV, {"shape": [2, 4]})) == first
