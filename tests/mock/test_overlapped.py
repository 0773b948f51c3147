"""Calls of the fused ops that ttnn accepts, and that go wrong in their kernels. Each is an edit of right code."""

import pytest

from shardwright.ops import scattering_matmul
from shardwright.testing import HazardWarning
from transformer_cases import checked

FORCED = {"collectives": {"overlap": True}}
TENSOR = {"shape": [1, 2], "parallel": {"tensor": 1}} | FORCED
RING = TENSOR | {"shape": [1, 8], "fabric": "ring"}
SEQUENCE = TENSOR | {"parallel": {"sequence": 1}}
LINEAR = {"kind": "linear", "input": [1, 32, 256], "out_features": 256, "input_placement": "sharded"}
SCATTERING = LINEAR | {"split": "in", "input": [1, 32, 8192]}
JOINT = {"kind": "attention", "input": [1, 64, 64], "heads": 2, "qk_norm": True, "k_chunk": 64}
JOINT |= {"joint": {"tokens": 64, "split": True}}
TURNED = {"kind": "attention", "input": [1, 1000, 32], "heads": 2, "head_dim": 64, "qk_norm": True}
TURNED |= {"rope": {"theta": 100, "pairs": "adjacent"}}
TABLES = "rope_cos=self.cos(), rope_sin=self.sin(), transformation_mat=self.quarter_turn()"


@pytest.mark.parametrize(
    ("module", "mesh", "right", "wrong", "message"),
    [
        (LINEAR | {"split": "out"}, TENSOR, "CoreCoord(8, 7)", "CoreCoord(8, 8)", "last row of cores"),
        (LINEAR | {"split": "out"}, TENSOR, "self._scratch(x, dim=3, axis=1)", "None", "race"),
        (SCATTERING, RING, "CoreCoord(8, 7)", "CoreCoord(8, 8)", "cores that also reduce"),
        (JOINT, SEQUENCE, "logical_l=64", "logical_l=40", "attends to its padding"),
        (TURNED, {}, "per_head_norm=True", f"per_head_norm=True, {TABLES}", "turns 1000 tokens"),
        (
            {"kind": "layer_norm", "input": [1, 32, 256], "form": "fused"},
            TENSOR,
            "self.reciprocals()",
            "ttnn.add(self.reciprocals(), 1.0)",
            "not those of 1 to 128",
        ),
    ],
)
def test_hazards(module, mesh, right, wrong, message):
    _, (result,) = checked(module, mesh, values="reciprocals" in right, edit=lambda code: code.replace(right, wrong))
    assert message in result.failure


def test_a_shallow_product_that_reduces_its_own_sums_is_a_risk(monkeypatch):
    monkeypatch.setattr(scattering_matmul, "LEAST_SCATTERING_FEATURES", 0)
    with pytest.warns(HazardWarning, match="32 input features on a chip. It hangs"):
        checked(LINEAR | {"split": "in"}, RING, values=False)
