import random
from math import prod

import pytest

from shardwright.errors import ShardwrightError
from support import plan_of, verified


def module(shape, parts, order, result):
    return {
        "kind": "graph",
        "inputs": {"x": shape},
        "forward": f"return rearrange(tanh(x), {parts}, {order}, {result})",
    }


@pytest.mark.parametrize("seed", range(8))
def test_any_permutation_of_parts_is_exact(seed):
    rng = random.Random(seed)
    parts = [rng.choice([2, 3, 5]) for _ in range(5)] + [rng.choice([3, 40])]
    order = [0, *rng.sample(range(1, 5), 4), 5] if seed % 2 else rng.sample(range(6), 6)
    moved = [parts[place] for place in order]
    shape, result = [parts[0], prod(parts[1:3]), prod(parts[3:5]), parts[5]], [moved[0], prod(moved[1:5]), moved[5]]
    parallel = rng.choice([{"batch": 0, "tensor": 1}, {"height": 0, "width": 1}])
    verified(module(shape, parts, order, result), {"shape": [2, 4], "parallel": parallel})


@pytest.mark.parametrize(
    ("parts", "order", "cause"),
    [([2, 5], [0, 1], "do not make"), ([2, 6], [1, 1], "once"), ([-1, 6], [0, 1], "negative")],
)
def test_wrong_sizes_are_refused(parts, order, cause):
    with pytest.raises(ShardwrightError, match=cause):
        plan_of(module([3, 4], parts, order, [12]))
