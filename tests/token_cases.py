"""Seeded modules of attention's forms, of embeddings, and of the functions and tensors that whole models add."""

import random

import random_graphs
import transformer_cases
from random_graphs import _some_dim
from real_kernels.random_tokens import KINDS, random_embedding


def _of_each_value(d, x, sizes, rng):
    positive = f"(abs({x}) + 0.5)"
    forms = [f"{name}({x})" for name in ("elu", "erf", "hardswish", "mish", "softplus", "square")]
    forms += [f"{name}{positive}" for name in ("log", "rsqrt", "sqrt")]
    forms += [f"exp(tanh({x}))", f"cos(tanh({x}))", f"pow({positive}, -0.5)", f"clamp({x}, -2, 3)"]
    d.let(rng.choice([*forms, f"cast({x}, float32) * 3", f"cast(tanh(cast({x}, float32)), default)"]), sizes)


def _drop_a_dim(d, x, sizes, rng):
    name, dim = _some_dim(sizes, rng)
    kept = {its: 1 if its == name else size for its, size in sizes.items() if its != name or its == "features"}
    d.let(rng.choice([f"select({x}, {dim}, {rng.randrange(-sizes[name], sizes[name])})", f"sum({x}, {dim})"]), kept)


def _expand(d, x, sizes, rng):
    name, dim = _some_dim(sizes, rng)
    one = d.like({**sizes, name: 1})
    d.let(f"{x} * expand({one}, {dim}, {rng.choice([x, sizes[name]])})", sizes)


def _features(d, x, sizes, rng):
    *outer, features = sizes.items()
    if features[1] % 2 == 0 and "pairs" not in sizes and rng.random() < 0.5:
        d.let(f"split_features({x}, 2, pairs)", {**dict(outer), "pairs": features[1] // 2, "features": 2})
    elif len(outer) > 1 and rng.random() < 0.5:
        d.let(f"transpose({x})", {**sizes, outer[-1][0]: features[1], "features": outer[-1][1]})
    elif len(outer) > 1:
        d.let(f"merge_features({x})", {**dict(outer[:-1]), "features": outer[-1][1] * features[1]})


def _held(d, x, sizes, rng):
    shape = {name: size for name, size in sizes.items() if name == "features" or rng.random() < 0.5}
    own = (
        {"parameters": {"a.b": shape}} if rng.random() < 0.7 else {"constants": {"a.b": {"shape": shape, "values": 2}}}
    )
    forward = f"x = x {rng.choice('+*')} a.b\nreturn x"
    d.let(f"{d.layer(kind='graph', forward=forward, repeat=rng.choice([1, 2]), **own)}({x})", sizes)


def _rms_norm(d, x, sizes, rng):
    norm = f"{d.layer(kind='rms_norm', affine=False, eps=1e-2)}({x})"
    if rng.random() < 0.6:
        vector = {name: sizes[name] for name in ("batch", "features") if name in sizes}
        norm = f"{norm} * (1 + {d.like(vector)}) + {d.like(vector)}"
    d.let(norm, sizes)


STEPS = (_of_each_value, _of_each_value, _drop_a_dim, _expand, _features, _held, _rms_norm, random_graphs._linear)


def _attention(rng):
    batch, tokens, features = rng.choice([1, 2, 3]), rng.choice([1, 7, 45, 64, 130]), rng.choice([24, 64, 100])
    heads, head_dim = rng.choice([1, 3, 4, 6]), rng.choice([8, 32, 40])
    layer = {"kind": "attention", "heads": heads, "head_dim": head_dim}
    layer |= {name: True for name in ("mask", "score_bias", "qk_norm") if rng.random() < 0.4}
    if heads % 2 == 0 and "score_bias" not in layer and rng.random() < 0.5:
        layer["kv_heads"] = 2
    of_output = rng.choice([{}, {"output": False}, {"out_features": 50}]) | {"bias": rng.random() < 0.5}
    of_order = rng.choice([{}, {"causal": True}, {"rope": {"theta": 100}}])
    form = rng.choice(["self", "cross", "bare"])
    if form == "bare":
        layer, features = layer | of_order | {"projections": False}, heads * head_dim
    else:
        layer |= of_output | (
            {"cross": {"tokens": rng.choice([1, 7, 64]), "features": 40}} if form == "cross" else of_order
        )
    return layer | {"input": [batch, tokens, features]}


def drawn(seed):
    """A module and its mesh."""
    rng = random.Random(f"tokens {seed}")
    if seed % 3 == 0:
        module = random_graphs.random_graph(rng, 4, STEPS)
        mesh = random_graphs.random_mesh(rng, module)
    else:
        module = _attention(rng) if seed % 3 == 1 else random_embedding(rng, rng.choice(KINDS))
        mesh = transformer_cases.random_mesh(rng, shapes=((1, 1), (1, 3), (1, 4), (2, 2), (2, 4)))
    for field, values in {
        "dtype": ["float32", "bfloat8_b"],
        "input_placement": ["sharded", "replicated"],
        "output_placement": ["sharded", "replicated"],
    }.items():
        if rng.random() < 0.2:
            module[field] = rng.choice(values)
    return module, mesh
