"""A graph's own tensors, and the functions that whole models need, on shards that nothing divides."""

import pytest
import torch

from shardwright.errors import ShardwrightError
from shardwright.manifest.functions import MATHEMATICS, MORE_ACTIVATIONS
from support import generated_class, module_plan, plan_of, relative_error, verified
from token_cases import drawn
from transformer_cases import checked, faults

pytest.importorskip("ttnn")

from shardwright.testing import mock_mesh

UNEVEN = {"shape": [2, 3], "parallel": {"sequence": 0, "tensor": 1}}
BATCHES = {"shape": [2, 2], "parallel": {"batch": 0, "sequence": 1}}
TOKENS = {"x": [3, 45, 100]}


def graph(forward, inputs=TOKENS, **fields):
    return {"kind": "graph", "inputs": inputs, "forward": forward, **fields}


def test_functions_of_each_value_keep_padding_finite():
    lines = [f"{name}_y = mean({name}(size), [sequence, features])" for name in ("exp", "log", "rsqrt", "sqrt")]
    lines += [f"{name}_y = {name}(x)" for name in (*MATHEMATICS, *MORE_ACTIVATIONS) if f"{name}_y =" not in str(lines)]
    lines += ["power = sum(pow(size, -1.5), sequence)", "clamped = clamp(x, -1, 0.5) + clamp(x, max=0)"]
    # Padding arrives as 30, so this is far below zero there, and its exponential overflows.
    size = "size = 0.5 + abs(x) - relu(x - 20) * 10\nhuge = sum(exp(relu(x - 20) * 10), sequence)"
    names = ", ".join(line.partition(" =")[0] for line in lines)
    verified(graph("\n".join([size, *lines, f"return huge, {names}"]), input_placement="sharded"), UNEVEN)


@pytest.mark.parametrize("mesh", [UNEVEN, BATCHES], ids=["tensor", "batch"])
def test_functions_that_rearrange(mesh):
    forward = """
runs = split_features(x, 20, heads)
merged, swapped = merge_features(tanh(runs)), transpose(x)
first, last = select(x, sequence, 0), select(runs, features, -1)
joined = concat([expand(token, batch, x), text, x], sequence)
tail, head = slice(joined, 1, start=text), slice(joined, sequence, stop=x)
pixels = unpatchify(to_image(x, 5, 9), 2)
return merged, swapped, first, last, tail, head, pixels
"""
    inputs = {**TOKENS, "text": {"batch": 3, "text": 7, "features": 100}}
    verified(graph(forward, inputs, parameters={"token": [1, 1, 100]}, input_placement="sharded"), mesh)


@pytest.mark.parametrize("mesh", [UNEVEN, BATCHES], ids=["tensor", "batch"])
def test_tokens_are_taken_by_their_ids(mesh):
    forward = """
x = x + words(ids) + words(kinds)
pooled = sum(x * split_features(mask, 1, sequence), sequence) / sum(mask, features)
return take(x, argmax(ids)), take(x, find(ids, 3)), take(x, at), pooled, cast(ids, float32) / 7, number_tokens(ids, 1)
"""
    inputs = {**TOKENS, "ids": [3, 45], "mask": [3, 45], "at": [1, 1]}
    layers = {"words": {"kind": "embedding", "num_embeddings": 9, "embedding_dim": 100}}
    fields = {"dtypes": {"ids": "ids", "at": "ids", "mask": "mask"}, "input_placement": "sharded"}
    module = graph(forward, inputs, layers=layers, **fields)
    module["constants"] = {"kinds": {"shape": [1, 1], "values": 8, "dtype": "ids"}}
    verified(module, mesh)
    assert module_plan(module, mesh).cases[0].input_types["at"].limit == 45


@pytest.mark.parametrize(
    ("mesh", "dtype"), [(UNEVEN, "bfloat16"), (BATCHES, "float32")], ids=["tensor", "batch_in_float32"]
)
def test_products_and_maxima_are_exact_and_cost_what_was_planned(mesh, dtype):
    forward = """
x = masked_fill(x, relu(sign(hidden)), -3)
own, shared = matmul(softmax(x), other), matmul(softmax(x, sequence), matrix)
return own, shared, amax(x, [batch, features]), softmax(image, height), mean(image, [batch, height])
"""
    inputs = {**TOKENS, "hidden": [3, 100], "other": [3, 100, 7], "matrix": [1, 100, 45], "image": [3, 5, 64, 32]}
    assert faults(*checked(graph(forward, inputs, input_placement="sharded", dtype=dtype), mesh)) == []


@pytest.mark.parametrize("seed", [*range(9), 26])
def test_a_random_module_is_exact_and_costs_what_was_planned(seed):
    assert faults(*checked(*drawn(seed), tolerance=1e-3)) == []


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(2, 100))
        self.inner = torch.nn.Module()
        self.inner.register_buffer("places", torch.randn(100, 45), persistent=False)
        self.act = torch.nn.Mish()

    def forward(self, x):
        return self.act(x * self.table[0] + self.table[1] + self.inner.places.T) * torch.arange(1, 4)[:, None, None]


def test_each_copy_of_a_block_loads_its_own_parameters_and_buffers():
    parameters = {
        "table": {"shape": [200], "stored": [2, 100]},
        "inner.places": {"shape": [1, 45, 100], "stored": [100, 45], "permute": [1, 0]},
    }
    forward = "scale, shift = chunk(table, 2)\nx = mish(x * scale + shift + inner.places) * items\nreturn x"
    block = graph(forward, ["x"], parameters=parameters, constants={"items": {"shape": [3, 1], "values": [1, 2, 3]}})
    module = graph("return blocks(x)", layers={"blocks": {**block, "repeat": 2}})
    source, x = torch.nn.ModuleDict({"blocks": torch.nn.Sequential(Scaled(), Scaled())}), torch.randn(3, 45, 100)
    with mock_mesh("t3k", UNEVEN["shape"], rounding=False) as device, torch.no_grad():
        layer = generated_class(module, UNEVEN).from_torch(source, device)
        assert relative_error(layer.gather_output(layer(layer.shard_input(x))), source["blocks"](x)) < 1e-5
        with pytest.raises(Exception, match=r"lacks `?blocks\.0\.inner\.places"):
            layer.load_torch_state_dict(source.state_dict())
    verified(graph("return x + bias, bias", parameters={"bias": [100]}, keys={"bias": "head.b"}), UNEVEN)


@pytest.mark.parametrize(("batch", "dtype"), [(1, "bfloat16"), (2, "bfloat16"), (1, "bfloat8_b")])
def test_an_rms_norm_without_a_weight_takes_a_scale_and_a_shift(batch, dtype):
    inputs = {"x": [2, 45, 100], "scale": [batch, 100], "shift": [batch, 100]}
    layers = {"norm": {"kind": "rms_norm", "affine": False, "eps": 0.1}}
    module = graph("return norm(x) * (1 + scale) + shift, norm(x)", inputs, layers=layers, input_placement="sharded")
    verified({**module, "dtype": dtype}, UNEVEN)
    assert "scale and shift" in [decision.value for decision in module_plan(module, UNEVEN).cases[0].decisions]


WORDS = {"words": {"kind": "embedding", "num_embeddings": 2, "embedding_dim": 100}}


@pytest.mark.parametrize(
    ("forward", "fields", "message"),
    [
        ("return x", {"parameters": {"p": [3]}}, "never uses the parameter `p`"),
        ("return x", {"parameters": {"x": [3]}}, "no other tensor's or layer's name"),
        ("return x + p", {"parameters": {"p": {"shape": [100], "stored": [3]}}}, "`stored` has 3 values"),
        ("return x + c", {"constants": {"c": {"shape": [100], "values": [1, 2]}}}, "Give one for all, or 100"),
        (
            "return x + words(c)",
            {"constants": {"c": {"shape": [1, 1], "values": 2, "dtype": "ids"}}, "layers": WORDS},
            "takes ids from 0 to 1, and it has 2",
        ),
        ("return select(x, 1, 45)", {}, "has no entry 45"),
        ("return expand(x, batch, 6)", {}, "repeats a dim of size 1"),
        ("return clamp(x, 1, 0)", {}, "`clamp` needs"),
        ("return matmul(x, x)", {}, "`matmul` takes"),
        ("return softmax(x, height)", {}, "has no dim `height`"),
        ("return masked_fill(mean(x, sequence), x, 0)", {}, "must broadcast to its tensor"),
        ("return argmax(x)", {}, "`argmax` takes ids"),
        ("return cast(x, int8)", {}, "and not `int8`"),
        ("return split_features(x, 7, heads)", {}, "do not divide into runs of 7"),
    ],
)
def test_mistakes_are_refused(forward, fields, message):
    with pytest.raises(ShardwrightError, match=message):
        plan_of(graph(forward, **fields))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        ("return take(x, argmax(ids))", "`argmax` can give 45 here, and what reads that takes ids from 0 to 44"),
        ("return take(x, find(ids, 3))", "`find` can give 45"),
        ("return take(x, inner(ids))", "`inner` can give 45"),
        ("return x, words(number_tokens(ids, 1))", "`number_tokens` can give 47 here, .* from 0 to 1"),
    ],
)
def test_positions_beyond_what_reads_them_are_refused(forward, message):
    layers = {**WORDS, "inner": graph("return argmax(x)", ["x"])}
    used = {name: layer for name, layer in layers.items() if name in forward}
    with pytest.raises(ShardwrightError, match=message):
        plan_of(graph(forward, {**TOKENS, "ids": [3, 46]}, dtypes={"ids": "ids"}, layers=used))


def test_verify_judges_a_result_of_a_few_ids():
    verified(graph("return argmax(x)", {"x": [2, 9]}, dtypes={"x": "ids"}), {"shape": [1, 2]})


def test_verify_does_not_blame_the_layer_for_torchs_own_nan():
    with pytest.raises(AssertionError, match="cannot be judged: torch's own has a NaN"):
        verified(graph("return log(x)"), {"shape": [1, 2]})
