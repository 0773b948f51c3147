import ast
import re
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.emit import render_package
from shardwright.errors import ShardwrightError
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest

HEAD = """\
version: 1
name: bad
meshes: {m: {system: n300, parallel: {tensor: 1}}}
"""
MODULE = """\
modules:
  Layer:
    kind: graph
    inputs: {x: [1, 8, 64], v: [1, 64]}
    layers:
      proj: {kind: linear, out_features: 64}
    forward: |
"""
FIRST_LINE, MARGIN = (HEAD + MODULE).count("\n") + 1, 6
GOOD = "y = proj(x) * v\nreturn y"


def text_with(forward):
    return HEAD + MODULE + textwrap.indent(forward, " " * MARGIN) + "\n"


def problem_of(text):
    with pytest.raises(ShardwrightError) as raised:
        plan_manifest(parse_manifest(text))
    (problem,) = raised.value.problems
    return problem


@pytest.mark.parametrize(
    ("line", "culprit", "complaint"),
    [
        ("if y: z = y", "if", "`if` cannot be here"),
        ("for i in y: z = y", "for", "`for` cannot be here"),
        ("import os", "import", "`import` cannot be here"),
        ("y = __import__('os')", "__import__", "cannot be here"),
        ("y = y ** 2", "**", "cannot be here"),
        ("y = y @ v", "@", "cannot be here"),
        ("y += v", "+=", "Write `x = x [+] y`"),
        ("y = y; y = v", ";", "cannot be here"),
        ("y = y.shape", "y.shape", "unknown name"),
        ("y = y.reshape(2)", "y.reshape", "no layer or function"),
        ("y = y + 'text'", "'text'", "not text"),
        ("y = y[..., 1:]", "...", "Use `slice"),
        ("y = self.proj(y)", "self", "Did you mean `proj`"),
        ("y = torch.cat([y, y], 1)", "torch", "Did you mean `concat`"),
        ("y = softmax(y, [1, 2])", "[", "one dim, not a list"),
        ("y = slice(y, 1, stop=silu(y))", "silu", "give a variable that holds it"),
        ("y = silu(y) z = y", "z", "a line of its own"),
        ("y = y * v[:, :8]", "*", r"split_features\(x, 1, sequence\)"),
        ("y = y[0]", "0", "a range for each dim"),
        ("y = silu(y", "(", "never closed"),
        ("silu(y)", "(", "expected `=`"),
        ("y = slu(y)", "slu", "Did you mean `silu`"),
        ("y = y + w", "w", "unknown name `w`"),
        ("y = proj + y", "proj", "Call the layer"),
        ("y = silu(y, v)", "v)", "takes 1 argument"),
        ("y = concat([y, y])", "concat", "needs `dim`"),
        ("y = chunk(y, 2)", "y = ", "2 values for 1 variable"),
        ("y = silu(chunk(y, 2))", "chunk", "has 2 results"),
        ("y, _ = chunk(y, 2.5)", "2.5", "whole number"),
        ("y, _ = chunk(y, 2, rows)", "chunk", "no dim `rows`"),
        ("y = clamp(y, None, 1)", "None", "Leave the argument out"),
        ("y = to_image(rename(rename(y, 0, items), 1, batch), 2, 4)", "to_image", "needs `batch` first"),
        ("y = y / (1 - 1)", "/", "divides by zero"),
        ("y = y * 1e99", "1e99", "too large"),
        ("z = silu(y)", "silu", "never used"),
        ("y = y + y[:, :3]", "+", "do not broadcast"),
        ("y = y + rename(y, 1, text)", "+", "do not broadcast"),
        ("y = concat([y, v], 0)", "concat", "differ in more"),
        ("y = y[:, 5:2]", "[", "is empty"),
        ("y = to_image(y, 3, 3)", "to_image", "8 tokens do not make 3 by 3"),
        ("y = pad(pad(y, 0, 60000000), 1, 60000000)", "pad", "values at most"),
    ],
)
def test_an_error_has_its_line_and_column(line, culprit, complaint):
    problem = problem_of(text_with(f"y = proj(x) * v\n{line}\nreturn y"))
    assert re.search(complaint, problem.message), problem
    assert (problem.location.line, problem.location.column) == (FIRST_LINE + 1, MARGIN + line.index(culprit) + 1)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("proj(x) * v", "x * v", "never calls the layer `proj`"),
        ("proj(x) * v", "proj(x)", "never uses the input `v`"),
        ("return y", "y = y", "must end with a `return`"),
        ("return y", "return y, y", "two results are called `y`"),
        ("return y", "return y\n      y = x", "nothing can follow"),
        ("return y", "return " + "(" * 200 + "y" + ")" * 200, "100 operations deep"),
        ("return y", "return y" + " + y" * 200, "100 operations deep"),
        ("v: [1, 64]", "ttnn: [1, 64]", "the generated code uses it"),
        ("v: [1, 64]", "v: {batch: 1, width: 64}", "the last dim is always the features"),
        ("[1, 8, 64], v: [1, 64]", "{b: 1, text: 64, d: 64}, v: {b: 1, text: 64}", "this one is called `text`"),
        ("[1, 8, 64], v: [1, 64]", "[2, 8, 64], v: [8, 64]", "declare `{sequence: 8, features: 64}`"),
        ("    layers:", "    input: [1, 9, 64]\n    layers:", "Remove `input`"),
        ("    layers:", "    pins: {*.proj: {split: in}}\n    layers:", "Put a pattern in quotes"),
        ("    layers:", "    pins: {proj: {parallel: auto}}\n    layers:", "is for a module"),
        ("forward: |", "forward: >", "keeps line ends only after"),
        ("y = proj(x) * v", "d = 2 / 2\n      y = mean(proj(x), d) * v", "both a dim's name and a variable"),
        ("v: [1, 64]", "v: {b: 1, n: 2, d: 64}", "both `batch`"),
        ("{x: [1, 8, 64], v: [1, 64]}", "[x, v]", "needs `inputs` with their whole shapes"),
        ("x: [1, 8, 64], v: [1, 64]", "x: [1x8x64, 1x9x64, 2x9x64], v: [1x64, 2x64]", "They pair up in order"),
        ("    layers:", "    repeat: 2\n    layers:", "there is no input `y`"),
        ("    layers:", "    state: {h: [1, 64]}\n    layers:", "never assigns to the state `h`"),
        ("linear, out_features: 64", "conv2d, out_channels: 64, kernel_size: 1", "takes .N, H, W, C."),
    ],
)
def test_other_mistakes_are_located(old, new, complaint):
    problem = problem_of(text_with(GOOD).replace(old, new))
    assert re.search(complaint, problem.message) and problem.location.line > HEAD.count("\n"), problem


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("attention, heads: 2", "{sequence: 8, batch: 2, features: 64}"),
        ("conv2d, out_channels: 64, kernel_size: 3", "{batch: 1, width: 5, height: 7, features: 64}"),
        ("conv2d, out_channels: 64, kernel_size: 3", "{batch: 1, height: 4, width: 4, view: 3, features: 64}"),
        ("max_pool2d, kernel_size: 2", "{batch: 1, height: 4, width: 4, time: 2, features: 64}"),
    ],
)
def test_only_a_layer_that_finds_dims_by_position_refuses_them_in_another_order(layer, shape):
    text = text_with(GOOD).replace("[1, 8, 64]", shape)
    plan_manifest(parse_manifest(text))
    problem = problem_of(text.replace("linear, out_features: 64", layer))
    assert "in that order" in problem.message and problem.location.line == FIRST_LINE


@pytest.mark.parametrize("dim", ["height", "[width, height]"])
def test_a_number_named_like_a_dim_is_not_taken_for_its_position(dim):
    text = text_with(f"height = 2\ny = to_image(proj(x) * v, height, 4)\nreturn mean(y, dim={dim})")
    problem = problem_of(text)
    assert "both a dim's name and a variable" in problem.message and problem.location.line == FIRST_LINE + 2
    plan_manifest(parse_manifest(text.replace(f"dim={dim}", "dim=" + dim.replace("height", '"height"'))))


def test_a_layer_with_state_inside_cannot_be_called_twice():
    total = 'graph, state: {s: [1, 8, 64]}, forward: "s = s + x\\nreturn s"'
    outer = f"graph, layers: {{total: {{kind: {total}}}}}, forward: return total(x)"
    problem = problem_of(text_with("y = proj(x) * v\nreturn proj(y)").replace("linear, out_features: 64", outer))
    assert "called only once" in problem.message and problem.location.line == FIRST_LINE + 1


def blocks(**calls):
    lines = (
        f"  {name}: {{layers: {{a: {{kind: {its}}}, b: {{kind: {its}}}}}, forward: return a(b(x))}}"
        for name, its in calls.items()
    )
    return (
        HEAD
        + "blocks:\n"
        + "\n".join(lines)
        + "\n  leaf: {forward: return x + 1}\nmodules: {Layer: {kind: b0, input: [1, 64]}}\n"
    )


def test_blocks_may_not_contain_each_other():
    problem = problem_of(blocks(b0="b1", b1="b2", b2="b1"))
    assert "`b1` contains `b2` contains `b1`" in problem.message and problem.location.line == 7


def test_blocks_that_double_at_each_level_meet_a_limit():
    assert (
        "limit of 20,000"
        in problem_of(blocks(**{f"b{level}": f"b{level + 1}" for level in range(25)}, b25="leaf")).message
    )


def test_an_error_in_a_block_points_into_it_even_if_nothing_uses_it():
    problem = problem_of(blocks(b0="leaf").replace("modules:", "  spare: {forward: return x + w}\nmodules:"))
    assert (problem.location.line, problem.location.column) == (7, len("  spare: {forward: return x + w"))


def test_the_command_exits_with_2_and_writes_nothing(cli):
    Path("bad.yaml").write_text(text_with("y = proj(x) * v\nreturn open(y)"))
    result = cli("generate", "bad.yaml")
    assert (result.exit_code, Path("generated").exists()) == (2, False)
    assert f"bad.yaml:{FIRST_LINE + 1}:14" in result.stderr


def test_variables_and_comments_cannot_change_the_code():
    forward = (
        'ttnn = proj(x)  # """; evil()\nself = ttnn * v\nfree_input = silu(self)\nblock = free_input + 1\nreturn block'
    )
    code = render_package(plan_manifest(parse_manifest(text_with(forward))), formatted=False)["m.py"]
    stored = {
        node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    assert "evil" not in code and stored.isdisjoint({"ttnn", "self", "free_input", "block"})


WORDS = [
    "x",
    "v",
    "y",
    "proj",
    "silu",
    "chunk",
    "concat",
    "mean",
    "pad",
    "slice",
    "to_image",
    "rename",
    "features",
    "dim",
]
WORDS += [*"+-*/=,:()[]._#'\"\n\t\\é", "return", "0", "1", "-1", "2", "64", "1e9", "0.5", "1e-300", "\n      "]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 2), st.sampled_from([*WORDS, ""])), min_size=1, max_size=3)
)
def test_a_damaged_forward_generates_or_is_refused_with_its_place(edits):
    tokens = re.findall(
        r"\w+|.|\n", "a, b = chunk(proj(x), 2, -1)\ny = concat([b, a[:, 0:8]], 2) * (1 + v)\nreturn y - mean(y, 1)"
    )
    for place, length, word in edits:
        tokens[place % len(tokens) : place % len(tokens) + length] = [word]
    try:
        code = render_package(plan_manifest(parse_manifest(text_with("".join(tokens)))), formatted=False)["m.py"]
    except ShardwrightError as error:
        assert all(problem.location.line for problem in error.problems)
    else:
        ast.parse(code)


def test_an_expression_does_not_feed_an_input_that_happens_to_be_called_y():
    text = text_with("return x + proj(y)").replace("v: [1, 64]}", "y: [1, 8, 64]}\n    repeat: 2")
    assert "would feed the next copy's `y`" in problem_of(text).message


def test_a_layer_that_a_use_of_a_block_replaces_leaves_no_fields_behind():
    blocks = """\
blocks:
  bare: {layers: {proj: {kind: linear, out_features: 64}}, forward: return proj(x)}
  activated: {layers: {proj: {kind: linear, out_features: 64, activation: relu}}, forward: return proj(x)}
  outer:
    layers: {inner: {kind: activated}, norm: {kind: rms_norm, eps: 0.5}, last: {kind: layer_norm, eps: 0.5}}
    forward: return last(norm(inner(x)))
modules:
  Layer:
    kind: outer
    inputs: {x: [1, 8, 64]}
    layers: {inner: {kind: bare}, norm: {kind: layer_norm}, last: {kind: layer_norm, bias: false}}
"""
    layers = parse_manifest(HEAD + blocks).modules["m"]["Layer"].layers
    assert (layers["inner"].layers["proj"].activation, layers["norm"].eps, layers["last"].eps) == (None, 1e-5, 0.5)
