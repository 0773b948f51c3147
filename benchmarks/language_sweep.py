"""Language models on the mock: `python benchmarks/language_sweep.py [--families] [--count N]`.

By default it verifies random ones. With --families it compares each family with transformers on 1, 2, 4 and 8 chips.
"""

import argparse
import random
import sys
from pathlib import Path

from shardwright.testing import mock_mesh, quieten_ttnn

quieten_ttnn()
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import torch  # noqa: E402

from real_kernels.random_language import draw  # noqa: E402
from shardwright.verify.check import check_module  # noqa: E402
from support import import_plan, plan_of, relative_error  # noqa: E402

SHAPES = ((1, 1), (1, 2), (1, 4), (1, 8), (2, 4))
STEPS, TOLERANCE = 4, 0.03


def random_model(seed: int) -> bool:
    rng = random.Random(seed)
    module, mesh = draw(rng, {"system": "t3k", "shape": rng.choice(SHAPES)})
    plan = plan_of(module, mesh)
    with mock_mesh("t3k", mesh["shape"]) as device:
        results = check_module(import_plan(plan).Layer, plan.meshes[0], device)
    faults = [f"{result}" for result in results if not result.passed]
    print(
        seed,
        f"{max(result.error or 0 for result in results):.2%}",
        *faults,
        (module, mesh) if faults else "",
        flush=True,
    )
    return not faults


def family_on(family: str, shape: tuple[int, int]) -> bool:
    from language_models import BUCKET, last_logits, model_class, prompts, torch_model

    torch.manual_seed(0)
    model, texts = torch_model(family), prompts(2, BUCKET - 2, BUCKET + 7)
    llm_class = model_class(model, shape)
    expected = [model.generate(text[None], max_new_tokens=STEPS, use_cache=False)[0] for text in texts]
    with mock_mesh("t3k", shape, rounding=False) as device:
        is_equal = all(
            map(torch.equal, llm_class.from_torch(model, device).generate(texts, max_new_tokens=STEPS), expected)
        )
    with mock_mesh("t3k", shape) as device:
        llm = llm_class.from_torch(model, device)
        errors = list(map(relative_error, llm.prefill(texts), last_logits(model, texts)))
        for step in range(1, STEPS):
            so_far = [whole[: len(text) + step] for whole, text in zip(expected, texts, strict=True)]
            errors += map(relative_error, llm.decode([int(text[-1]) for text in so_far]), last_logits(model, so_far))
    print(
        f"{family:12} {shape[0]}x{shape[1]} tokens {'equal' if is_equal else 'DIFFER'}, logits {max(errors):.2%}",
        flush=True,
    )
    return is_equal and max(errors) <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", action="store_true")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    with torch.no_grad():
        if options.families:
            from language_models import FAMILIES

            passed = [family_on(family, shape) for family in FAMILIES for shape in SHAPES[:4]]
        else:
            passed = [random_model(seed) for seed in range(options.first_seed, options.first_seed + options.count)]
    print(f"{sum(passed)} of {len(passed)} passed")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
