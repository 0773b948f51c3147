import pytest

from graphs.flux_block import errors, small_flux
from shardwright.emit import render_package
from shardwright.testing import mock_mesh
from support import module_plan, plan_of

SEQUENCE_BY_TENSOR = {"shape": [2, 4], "parallel": {"sequence": 0, "tensor": 1}}


@pytest.mark.parametrize(
    "mesh", [{"shape": [1, 4]}, {"shape": [1, 4], "parallel": {"tensor": 1}}, SEQUENCE_BY_TENSOR], ids=str
)
def test_hand_written_blocks_match_diffusers(mesh):
    assert max(errors(mesh, mock_mesh("t3k", mesh["shape"]))) < 0.03


def test_they_are_exact_without_rounding():
    assert max(errors(SEQUENCE_BY_TENSOR, mock_mesh("t3k", (2, 4), rounding=False))) < 1e-4


def test_the_prompt_stays_whole_while_the_image_is_split():
    module, blocks = small_flux(8, 4096, 512, 3)
    x, prompt, *_ = module_plan(module, SEQUENCE_BY_TENSOR, blocks=blocks).cases[0].inputs
    assert (x.spec.local[2], prompt.spec.local[2]) == (2048, 512)


def test_more_copies_add_no_code():
    texts = []
    for copies in (8, 57):
        module, blocks = small_flux(8, 4096, 512, copies)
        texts.append(render_package(plan_of(module, SEQUENCE_BY_TENSOR, blocks=blocks), formatted=False)["mesh.py"])
    assert texts[0].count("\n") == texts[1].count("\n") and "for block in self.transformer_blocks" in texts[1]
