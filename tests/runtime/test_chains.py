"""One module's result goes into the next: it gives torch's result or `Unplanned`, and never a wrong number."""

import random
from collections import Counter
from itertools import permutations

import pytest
import torch
import ttnn

from shardwright.testing import allocated_bytes, mock_mesh, warm
from shardwright.verify.reference import evaluate
from shardwright.verify.reference.scope import Scope
from support import generated_class, import_plan, manifest_of, module_plan, plan_of, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:.*splits it again")

HEIGHT = {"shape": [2, 2], "parallel": {"height": 1}}
CONV = {"kind": "conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1}
GROUP_NORM = {"kind": "group_norm", "groups": 4}
RELU = {"kind": "activation", "function": "relu"}
MODULES = {
    "Up": {"kind": "upsample", "input": [[1, 15, 16, 32], [1, 16, 16, 32]]},
    "Norm": {**GROUP_NORM, "input": [[1, 30, 32, 32], [1, 32, 32, 32]]},
    "Conv": {**CONV, "input": [[1, 31, 16, 32], [1, 32, 16, 32]]},
    "Twin": {**GROUP_NORM, "input": [[1, 32, 16, 32], [1, 31, 16, 32]]},
}


@pytest.fixture(scope="module")
def device():
    with mock_mesh("t3k", (2, 2)) as device:
        yield device


class Link:
    """A generated layer with random weights, beside the same in torch. Unless given one, it has its own package."""

    def __init__(self, device, module, mesh, layer_class=None):
        self.spec, self.state = manifest_of(module, mesh).modules["mesh"]["Layer"], {}
        self.expected(torch.zeros(self.spec.input[0]))
        self.layer = (layer_class or generated_class(module, mesh)).from_state_dict(self.state, device)

    def expected(self, x):
        return evaluate(self.spec, x, Scope(self.state, torch.Generator().manual_seed(0)))["x"]


def example(shape):
    """Its mean changes along the rows, so that a row too many or too few shows in a norm."""
    x = torch.randn(shape, generator=torch.Generator().manual_seed(1))
    return (x + torch.linspace(0, 3, shape[1]).reshape(-1, *[1] * (len(shape) - 2))).bfloat16().float()


def chain_error(links, shape):
    expected = example(shape)
    y = links[0].layer.shard_input(expected)
    for link in links:
        y, expected = link.layer(y, free_input=True), link.expected(expected)
    return relative_error(links[-1].layer.gather_output(y), expected)


@pytest.mark.parametrize("in_one_package", [True, False])
@pytest.mark.parametrize("names", [("Up", "Norm"), ("Conv", "Twin")])
def test_modules_that_list_each_others_shapes_chain(device, names, in_one_package):
    package = import_plan(plan_of(None, HEIGHT, modules=MODULES)) if in_one_package else None
    links = [Link(device, MODULES[name], HEIGHT, getattr(package, name, None)) for name in names]
    for shape in MODULES[names[0]]["input"]:
        assert chain_error(links, shape) < 0.02


@pytest.mark.parametrize(
    ("shape", "mesh", "found"),
    [
        ((1, 31, 16, 32), HEIGHT, r"\[1, 31, 16, 32\] split on dim 1 over axis 1"),
        ((1, 16, 16, 32), {"shape": [2, 2], "parallel": {}}, r"\[1, 16, 16, 32\] replicated"),
        ((1, 32, 16, 32), {"shape": [2, 2], "parallel": {"height": 0}}, "split on dim 1 over axis 0"),
    ],
)
def test_a_result_that_only_looks_like_the_input_on_each_chip_is_refused(device, shape, mesh, found):
    first = generated_class({**RELU, "input": shape}, mesh)(device)
    second = generated_class({**RELU, "input": (1, 32, 16, 32)}, HEIGHT)(device)
    y = first(first.shard_input(example(shape)))
    assert second.CASES[0].input.holds(y)
    for use in (lambda: second(y, free_input=True), lambda: second.gather_output(y)):
        with pytest.raises(ValueError, match=rf"\[1, 32, 16, 32\] split on dim 1 over axis 1.*a shard of .*{found}"):
            use()
    assert torch.equal(first.gather_output(y), example(shape).relu())


def test_a_hand_written_neighbours_tensor_is_taken_by_its_shape_on_each_chip(device):
    link = Link(device, MODULES["Conv"], HEIGHT)
    x = example((1, 32, 16, 32))
    ttnn.deallocate(link.layer.shard_input(example((1, 31, 16, 32))))  # its address is used again, and its label not
    mapper = ttnn.ShardTensor2dMesh(device, (2, 2), (None, 1))
    plain = ttnn.from_torch(x, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=device, mesh_mapper=mapper)
    y = link.layer.gather_output(ttnn.relu(link.layer(plain)))
    assert relative_error(y, link.expected(x).relu()) < 0.01


def test_a_hand_written_neighbour_can_mark_its_result(device):
    first = generated_class({**RELU, "input": (1, 31, 16, 32)}, HEIGHT)(device)
    second = Link(device, MODULES["Twin"], HEIGHT)
    x, spread = example((1, 31, 16, 32)), first.CASES[0].output
    y = spread.mark(ttnn.neg(first(first.shard_input(x))))
    assert relative_error(second.layer.gather_output(second.layer(y)), second.expected(-x.relu())) < 0.02
    with pytest.raises(ValueError, match="cannot be marked as"):
        spread.mark(second.layer.shard_input(x))


@pytest.mark.parametrize("dtype", ["bfloat16", "bfloat8_b"])
def test_repadding_warns_and_frees_what_it_should(device, dtype):
    mesh = {"shape": [2, 2], "parallel": {"width": [0, 1]}}
    first = generated_class({"kind": "upsample", "input": (1, 2, 5, 32), "dtype": dtype}, mesh)(device)
    second = generated_class({**RELU, "input": (1, 4, 10, 32), "dtype": dtype}, mesh)(device)
    y = first(first.shard_input(example((1, 2, 5, 32))))
    expected = first.gather_output(y).relu()
    with pytest.warns(UserWarning, match=r"shards of \[1, 4, 3, 32\], and got shards of \[1, 4, 4, 32\].*`sequential`"):
        assert relative_error(second.gather_output(second(y)), expected) < 0.01
    before = allocated_bytes(device)
    with warm():
        ttnn.deallocate(second(y))
    assert allocated_bytes(device) == before
    second(y, free_input=True)
    assert not y.is_allocated()


def test_a_tt_transformers_norm_checks_labels_and_passes_them_on(device):
    norm_class = generated_class(
        {"kind": "rms_norm", "eps": 1e-5, "input": (1, 32, 32)},
        {"shape": [2, 2], "parallel": {}},
        host="tt_transformers",
    )
    norm = norm_class.from_state_dict({"weight": torch.ones(32)}, device)

    def split(shape, role):
        layer = generated_class({**RELU, "input": shape}, {"shape": [2, 2], "parallel": {role: 1}})(device)
        return layer, layer.shard_input(example(shape))

    with pytest.raises(ValueError, match=r"a shard of \[1, 1, 32, 64\] split on dim 3"):
        norm(split((1, 32, 64), "tensor")[1])
    layer, x = split((1, 64, 32), "sequence")  # it takes any rows, however they are split
    y = norm(x)
    assert relative_error(layer.gather_output(y), torch.rms_norm(example((1, 64, 32)), (32,), eps=1e-5)) < 0.01
    with pytest.raises(ValueError, match=r"a shard of \[1, 1, 64, 32\] split on dim 2"):
        norm.gather_output(y)


def test_labels_do_not_pile_up(device):
    layer = generated_class({**RELU, "input": (1, 32, 16, 32)}, HEIGHT)(device)
    sizes = []
    for _ in range(6):
        layer.warm_up()
        sizes.append([len(table) for table in ttnn._shardwright_labels_v1])
    assert sizes[1] == sizes[-1]


@pytest.mark.parametrize(
    ("module", "parallel", "shapes"),
    [
        ({"kind": "linear", "out_features": 32}, {"batch": 1}, [(2, 32, 32), (1, 32, 32)]),
        (CONV, {"height": 1}, [(1, 31, 16, 32), (1, 32, 16, 32), (1, 33, 16, 32)]),
        (RELU, {"batch": 0, "width": 1}, [(2, 4, 1, 32), (1, 4, 2, 32), (1, 4, 1, 32)]),
        ({**CONV, "stride": 2, "input_placement": "replicated"}, {"height": 1}, [(1, 4, 8, 32), (1, 2, 8, 32)]),
        # A halo's shards cannot be padded, so only the batch of two can make way.
        ({"kind": "halo", "dim": "height", "left": 1}, {"batch": 0, "height": 1}, [(2, 2, 8, 32), (1, 2, 8, 32)]),
    ],
)
def test_shapes_plan_alike_in_any_order(module, parallel, shapes):
    plans = set()
    for order in permutations(shapes):
        plan = module_plan({**module, "input": order}, {"shape": [2, 2], "parallel": parallel})
        assert tuple(case.input_types["x"].shape for case in plan.cases) == order
        plans.add(frozenset((case.inputs, case.outputs, case.steps) for case in plan.cases))
    assert len(plans) == 1


def test_an_input_that_keeps_its_shape_is_placed_alike_in_every_case():
    """Or `shard_input`, which sees only that tensor, could not place it for both."""
    module = {
        "kind": "graph",
        "inputs": {"x": [[1, 128, 64], [1, 120, 64]], "context": [1, 256, 64]},
        "layers": {"attn": {"kind": "attention", "heads": 2, "cross": True}},
        "forward": "return x + attn(x, context)",
        "input_placement": "sharded",
    }
    first, second = module_plan(module, {"shape": [1, 2], "parallel": {"sequence": 1}}).cases
    assert first.inputs[0].spec.local != second.inputs[0].spec.local
    assert first.inputs[1].spec == second.inputs[1].spec


def random_chain(rng):
    """Modules on one mesh, of which each lists what the last yields, or nearly that, in an order of its own."""
    if rng.random() < 0.6:
        roles, sizes = ["height", "height", "width", "batch", "tensor"], (rng.randint(4, 8), rng.randint(4, 8))
        shapes = [(rng.choice([1, 2, 2]), sizes[0] + more, sizes[1] + rng.randint(0, 1), 16) for more in range(3)]
        conv = {**CONV, "out_channels": 16}
        kinds = [conv, {**conv, "stride": 2}, {"kind": "upsample"}, GROUP_NORM, RELU]
    else:
        roles = ["sequence", "sequence", "batch", "tensor"]
        shapes = [(rng.choice([1, 2, 3]), length, 48) for length in rng.sample([20, 32, 33, 63, 64], 3)]
        kinds = [{"kind": "linear", "out_features": 48}, {"kind": "rms_norm", "eps": 1e-5}, {"kind": "layer_norm"}]
        kinds += [{"kind": "attention", "heads": 2}, RELU]

    def random_mesh():
        first, second = rng.choice(roles), rng.choice(roles)
        return {"shape": [2, 2], "parallel": {first: [0, 1]} if first == second else {first: 0, second: 1}}

    mesh, chain, starts = random_mesh(), [], shapes
    for _ in range(3):
        listed = rng.sample(shapes, 2 if chain and rng.random() < 0.2 else 3)
        module = {**rng.choice(kinds), "input": listed}
        chain.append((module, mesh if rng.random() < 0.9 else random_mesh()))
        spec = manifest_of(module).modules["mesh"]["Layer"]
        shapes = [
            tuple(evaluate(spec, torch.zeros(shape), Scope({}, torch.Generator()))["x"].shape) for shape in shapes
        ]
    return chain, starts


def test_random_chains_give_torchs_result_or_unplanned(device):
    rng, outcomes = random.Random(0), Counter()
    for _ in range(20):
        chain, shapes = random_chain(rng)
        links = [Link(device, module, mesh) for module, mesh in chain]
        for shape in shapes:
            try:
                assert chain_error(links, shape) < 0.03, (chain, shape)
                outcomes["right"] += 1
            except ValueError as error:
                assert type(error).__name__ == "Unplanned", (chain, shape)
                outcomes["refused"] += 1
    assert min(outcomes["right"], outcomes["refused"]) >= 15, outcomes
