"""Seeded graphs of every function and of the light layers, at sizes that meshes do not divide."""

from math import prod

ACTIVATIONS = ["silu", "relu", "gelu", "gelu_tanh", "sigmoid", "tanh", "leaky_relu", "quick_gelu"]
MOST_VALUES = 60_000


class Drawing:
    """`tensors` has the sizes of each variable by the names of its dims. Every new tensor is made from the last."""

    def __init__(self, rng):
        self.rng, self.layers, self.lines, self.inputs, self.tensors = rng, {}, [], {}, {}
        batch, features = rng.choice([1, 1, 2, 3]), rng.choice([8, 36, 64, 100])
        middle = rng.choice(
            [
                {},
                *[{"sequence": rng.choice([1, 7, 45, 64, 130])}] * 3,
                *[{"height": rng.choice([2, 6, 9]), "width": rng.choice([4, 5, 32])}] * 3,
                {"time": rng.choice([1, 3, 5]), "height": rng.choice([2, 5]), "width": rng.choice([4, 6])},
                {"view": 2, "time": 3, "height": 2, "width": 4},
            ]
        )
        self.last = self.input({"batch": batch, **middle, "features": features})

    def input(self, sizes):
        name = f"in{len(self.inputs)}"
        self.inputs[name] = self.tensors[name] = sizes
        return name

    def let(self, expression, *all_sizes):
        names = [f"v{len(self.tensors) + index}" for index in range(len(all_sizes))]
        self.tensors |= zip(names, all_sizes, strict=True)
        self.lines.append(f"{', '.join(names)} = {expression}")
        self.last = self.rng.choice(names)

    def layer(self, **fields):
        name = self.rng.choice(["layer{}", "part.n{}"]).format(len(self.layers))
        self.layers[name] = fields
        return name

    def like(self, sizes):
        """An earlier tensor of these sizes, or a new input."""
        earlier = [name for name, its in self.tensors.items() if list(its.items()) == list(sizes.items())]
        return self.rng.choice(earlier) if earlier and self.rng.random() < 0.8 else self.input(sizes)

    def smaller(self):
        """One that broadcasts to the last."""
        x, rng = self.tensors[self.last], self.rng
        kept = {name: size for name, size in x.items() if name == "features" or rng.random() < 0.5}
        return self.like({name: size if rng.random() < 0.8 else 1 for name, size in kept.items()})


def _arithmetic(d, x, sizes, rng):
    other = rng.choice([d.smaller, d.smaller, lambda: d.like(sizes), lambda: rng.choice(["2", "0.5", "-1.5"])])()
    left, right = rng.sample([x, other], 2)
    operator = rng.choice("+-*/")
    d.let(
        f"{left} / (1.5 + tanh({right}))" if operator == "/" and right in d.tensors else f"{left} {operator} {right}",
        sizes,
    )


def _gated_sum(d, x, sizes, rng):
    d.let(f"{d.like(sizes)} + {d.smaller()} * {x}", sizes)


def _activation(d, x, sizes, rng):
    d.let(rng.choice([f"{rng.choice(ACTIVATIONS)}({x})", f"leaky_relu({x}, 0.2)"]), sizes)


def _some_dim(sizes, rng):
    index, name = rng.choice(list(enumerate(sizes)))
    return name, rng.choice([name, index, index - len(sizes)])


def _chunk(d, x, sizes, rng):
    name, dim = _some_dim(sizes, rng)
    if sizes[name] > 1:
        first = -(-sizes[name] // 2)
        d.let(f"chunk({x}, 2, {dim})", {**sizes, name: first}, {**sizes, name: sizes[name] - first})


def _concat(d, x, sizes, rng):
    name, dim = _some_dim(sizes, rng)
    more = rng.choice([sizes[name], 1, 32])
    parts = rng.sample([x, d.like({**sizes, name: more})], 2)
    d.let(f"concat([{', '.join(parts)}], {dim})", {**sizes, name: sizes[name] + more})


def _slice(d, x, sizes, rng):
    name, dim = _some_dim(sizes, rng)
    start = rng.choice([0, rng.randrange(sizes[name]), 32 * (sizes[name] > 32)])
    stop = rng.randint(start + 1, sizes[name])
    subscript = f"{x}[{':, ' * list(sizes).index(name)}{start}:{stop}]"
    d.let(rng.choice([f"slice({x}, {dim}, {start}, {stop})", subscript]), {**sizes, name: stop - start})


def _pad(d, x, sizes, rng):
    (name, dim), before, after = _some_dim(sizes, rng), rng.randint(0, 2), rng.randint(0, 3)
    d.let(f"pad({x}, {dim}, {before}, {after})", {**sizes, name: before + sizes[name] + after})


def _mean(d, x, sizes, rng):
    dims = rng.sample(list(sizes), rng.randint(1, min(2, len(sizes))))
    mean = f"mean({x}, [{', '.join(dims)}])"
    if "features" in dims or rng.random() < 0.6:
        d.let(f"{x} - 0.5 * {mean}", sizes)
    else:
        d.let(mean, {name: size for name, size in sizes.items() if name not in dims})


def _regroup(d, x, sizes, rng):
    (first, *middle, _), features = sizes, sizes["features"] if len(sizes) > 1 else 0
    if len(middle) > 1:
        d.let(
            f"to_tokens({x})",
            {first: sizes[first], "sequence": prod(sizes[its] for its in middle), "features": features},
        )
    elif first == "batch" and middle == ["sequence"]:
        height = rng.choice([size for size in range(1, 14) if sizes["sequence"] % size == 0])
        image = {"batch": sizes["batch"], "height": height, "width": sizes["sequence"] // height, "features": features}
        d.let(f"to_image({x}, {height}, {image['width']})", image)


def _resample(d, x, sizes, rng):
    if list(sizes)[-3:] != ["height", "width", "features"] or len(sizes) < 4:
        return
    height, width, features = list(sizes.values())[-3:]
    larger = {**sizes, "height": 2 * height, "width": 2 * width}
    if height % 2 == width % 2 == 0 and rng.random() < 0.6:
        d.let(
            f"space_to_depth({x}, 2)", {**sizes, "height": height // 2, "width": width // 2, "features": 4 * features}
        )
    elif features % 4 == 0:
        d.let(f"depth_to_space({x}, 2)", {**larger, "features": features // 4})
    elif len(sizes) == 4:
        d.let(f"upsample({x})", larger)


def _linear(d, x, sizes, rng):
    features, chunks = rng.choice([5, 32, 48, 128]), rng.choice([1, 1, 2, 3])
    layer = d.layer(kind="linear", out_features=chunks * features, **rng.choice([{}, {}, {"activation": "sigmoid"}]))
    d.let(
        f"chunk({layer}({x}), {chunks})" if chunks > 1 else f"{layer}({x})", *[{**sizes, "features": features}] * chunks
    )


def _norm(d, x, sizes, rng):
    if sizes["features"] < 8:
        return
    if rng.random() < 0.5:
        d.let(f"{d.layer(kind=rng.choice(['rms_norm', 'layer_norm']), eps=1e-2)}({x})", sizes)
        return
    scale, shift = (d.like({name: sizes[name] for name in ("batch", "features") if name in sizes}) for _ in range(2))
    d.let(f"{d.layer(kind='layer_norm', affine=False, eps=1e-2)}({x}) * (1 + {scale}) + {shift}", sizes)


def _block(d, x, sizes, rng):
    if len(sizes) in (4, 5):
        fields = {"kind": "conv2d", "out_channels": sizes["features"], "kernel_size": 3, "padding": 1}
    elif list(sizes) == ["batch", "sequence", "features"] and rng.random() < 0.5:
        fields = {"kind": "attention", "heads": 3, "head_dim": 32}
    else:
        fields = {"kind": "mlp", "hidden_features": 40, "gated": rng.random() < 0.5}
    block = {"kind": "graph", "inputs": ["x", "gate"], "layers": {"inner": fields}, "repeat": rng.choice([1, 2])}
    block["forward"] = "x = x + tanh(gate) * inner(x)\nreturn x"
    d.let(f"{d.layer(**block)}({x}, {d.smaller()})", sizes)


FUNCTIONS = (
    _arithmetic,
    _arithmetic,
    _gated_sum,
    _activation,
    _chunk,
    _concat,
    _slice,
    _pad,
    _mean,
    _regroup,
    _resample,
)
LAYERS = (_linear, _linear, _norm, _block)


def random_graph(rng, steps=6, kinds=(*FUNCTIONS, *LAYERS)):
    d = Drawing(rng)
    while len(d.lines) < steps and (not d.lines or prod(d.tensors[d.last].values()) < MOST_VALUES):
        kind, sizes = rng.choice(kinds), d.tensors[d.last]
        if kind is not _regroup or len(sizes) > 1:
            kind(d, d.last, sizes, rng)
    results = dict.fromkeys([d.last, *rng.sample(list(d.tensors), rng.choice([0, 1]))])
    forward = "\n".join([*d.lines, f"return {', '.join(results)}"])
    return {"kind": "graph", "inputs": d.inputs, "layers": d.layers, "forward": forward}


def random_mesh(rng, module, system="t3k", shapes=((1, 1), (1, 2), (1, 3), (1, 4), (2, 2), (2, 4))):
    shape = rng.choice(shapes)
    known = ("batch", "time", "height", "width", "sequence")
    roles = ["tensor", *(name for name in module["inputs"]["in0"] if name in known)]
    parallel = {}
    for axis in (axis for axis in (0, 1) if shape[axis] > 1):
        parallel.setdefault(rng.choice(roles), []).append(axis)
    mesh = {"system": system, "shape": list(shape), "sync": rng.choice(["barrier", "barrier", "barrier", "buffer"])}
    return mesh | {"parallel": "auto" if rng.random() < 0.15 else parallel}
