"""tests/language/test_plans.py has the twins."""

from pathlib import Path

import pytest

MANIFEST = """
version: 1
name: small
meshes: {two: {system: n300, parallel: {tensor: 1}}}
modules:
  Model: {kind: language_model, context: 80, users: 3, buckets: [64], page_size: 32, vocabulary: 150, features: 128,
    depth: 1, heads: 4, kv_heads: 2, head_dim: 64, hidden_features: 256, eps: 1e-5, rope: {theta: 100}}
"""


@pytest.mark.slow_kernels
def test_prefill_and_three_decode_steps_match_torch_on_two_chips(simulator, cli):
    simulator("wh_x2")
    Path("small.yaml").write_text(MANIFEST)
    result = cli("verify", "small.yaml", "--simulator")
    assert result.exit_code == 0 and "2 passed for fit, compilation and values" in result.output, result.output
