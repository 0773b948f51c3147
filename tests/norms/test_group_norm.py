import pytest
import torch

from norm_cases import Case, forms_of, opened, reference, run, tightened
from shardwright.emit.package import render_package
from shardwright.errors import ShardwrightError
from support import generated_class, import_plan, module_plan, relative_error, verified


def mesh(shape, **roles):
    return {"shape": shape, "parallel": roles}


def norm(shape, groups=32, **fields):
    return {"kind": "group_norm", "input": shape, "groups": groups, **fields}


HEIGHT, TENSOR, PATCHES = mesh([1, 4], height=1), mesh([1, 4], tensor=1), mesh([2, 4], height=0, width=1)
MATMUL_OF_ROWS = {"form": "matmul", "input_layout": "row_major", "output_layout": "row_major"}
LAYOUTS = {
    "one chip": (norm([1, 8, 32, 128], activation="silu"), {}, "fused"),
    "height": (norm([1, 16, 32, 320], activation="silu"), HEIGHT, "fused"),
    "ragged width, in rows": (norm([1, 16, 24, 128], input_layout="row_major"), HEIGHT, "fused"),
    "two images": (norm([2, 8, 32, 128], activation="gelu"), HEIGHT, "fused"),
    "whole groups and a chip of filler": (norm([1, 4, 32, 96], 3), mesh([1, 2], tensor=1), "fused"),
    "height and channels": (norm([1, 8, 32, 128]), mesh([2, 4], height=1, tensor=0), "fused"),
    "an idle axis": (norm([1, 4, 32, 128]), mesh([2, 4], tensor=1), "fused"),
    "batch and channels": (norm([3, 4, 32, 128], activation="silu"), mesh([2, 4], batch=0, tensor=1), "local"),
    "too many groups for a core": (norm([1, 8, 12, 96], activation="silu"), {}, "composite"),
    "the same in one tile of channels": (norm([2, 8, 8, 32], weight_dtype="float32"), {}, "composite"),
    "the same on split channels": (norm([2, 8, 12, 192], 64), mesh([1, 2], tensor=1), "composite"),
    "height by width": (norm([1, 8, 128, 64], activation="silu"), PATCHES, "composite"),
    "uneven both ways": (norm([2, 7, 13, 48], 4, activation="sigmoid"), PATCHES, "composite"),
    "both axes on height": (norm([1, 13, 32, 32], 8, affine=False), mesh([2, 4], height=[0, 1]), "composite"),
    "chips that do not divide the groups": (norm([1, 4, 8, 30], 6), TENSOR, "composite"),
    "a diagonal, on uneven patches in rows": (
        norm([1, 7, 13, 64], activation="silu", **MATMUL_OF_ROWS),
        PATCHES,
        "matmul",
    ),
    "a diagonal, on uneven tiles": (
        norm([1, 15, 64, 96], activation="gelu", affine=False, form="matmul"),
        HEIGHT,
        "matmul",
    ),
    "a diagonal, on split groups": (norm([1, 4, 8, 128], 2, form="matmul"), TENSOR, "matmul"),
    "more chips than groups": (norm([2, 4, 8, 42], 2), mesh([2, 4], tensor=[0, 1]), "composite"),
}


@pytest.mark.parametrize(("module", "mesh", "form"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_is_exact(module, mesh, form):
    case = Case(module, mesh)
    assert forms_of(case.plan()) == [form]
    run(case, rounding=False)


@pytest.mark.parametrize("mean", [100.0, -3000.0])
@pytest.mark.parametrize("form", ["matmul", "composite"])
def test_a_large_mean_does_not_upset_plain_sums(form, mean):
    run(Case(norm([1, 7, 64, 64], 8, form=form), PATCHES, mean=mean, spread=abs(mean) / 100))


@pytest.mark.parametrize("sync", ["barrier", "buffer", "host"])
@pytest.mark.parametrize("mesh", [HEIGHT, PATCHES])
def test_no_sync_mode_has_a_hazard(mesh, sync):
    run(Case(norm([1, 8, 128, 64], sync=sync), mesh), values=False)


def test_the_fused_form_is_one_program_that_sends_only_statistics():
    case = Case(norm([1, 1024, 1024, 128], activation="silu", form="fused"), HEIGHT)
    (plan,) = case.plan().meshes[0].modules[0].cases
    assert (plan.programs, plan.received_bytes) == (1, 768)
    run(tightened(case), values=False)


@pytest.mark.parametrize(
    ("shape", "in_l1"),
    [
        ([1, 512, 512, 256], "input, squares, result"),
        ([1, 1001, 1000, 128], "squares, result"),
        ([1, 512, 512, 512], "squares"),
        ([1, 1024, 1024, 256], "nothing"),
    ],
)
def test_a_large_image_takes_the_diagonal_and_keeps_in_l1_what_fits(shape, in_l1):
    case = Case(norm(shape, activation="silu", input_layout="row_major", output_layout="row_major"), HEIGHT)
    decided = {its.name: its.value for its in case.plan().meshes[0].modules[0].cases[0].decisions}
    assert (decided["form"], decided["in L1"]) == ("matmul", in_l1)
    run(tightened(case), values=False)


def test_the_composite_counts_the_programs_of_a_long_row():
    run(Case(norm([1, 2, 640, 32], form="composite")), values=False)


def test_scarce_l1_changes_the_form():
    case = Case(norm([1, 256, 256, 128], compute={"fidelity": "hifi2"}), {"l1_reserve": 1_000_000})
    assert forms_of(case.plan()) == ["local"]
    run(tightened(case), values=False)


def test_the_local_form_takes_the_newer_kernel():
    plan = Case(norm([2, 8, 12, 320])).plan()
    assert (forms_of(plan), plan.warnings) == (["local"], ())
    assert "use_welford=True" in render_package(plan, formatted=False)["mesh.py"]


@pytest.mark.filterwarnings("ignore::shardwright.mock.errors.HazardWarning")
def test_the_older_kernel_needs_a_pin_and_shares_its_saved_weights(tmp_path):
    module, source = norm([1, 8, 12, 96]), torch.nn.GroupNorm(32, 96)
    torch.nn.init.normal_(source.weight)
    pinned = Case({**module, "form": "local"}).plan()
    assert "less accurate kernel" in pinned.warnings[0].message
    with opened(Case(module)) as device:
        import_plan(pinned).Layer.from_torch(source, device).save(tmp_path)
        layer, x = generated_class(module)(device), torch.randn(module["input"])
        assert layer.LAYOUT_HASH == "9efc6704a434b0b2"  # as commit 807a29f, which chose `local`, saved it
        layer.load(tmp_path)
        y = layer.gather_output(layer(layer.shard_input(x)))
    assert relative_error(y, reference(module, x, source.state_dict())) < 0.01


def test_channels_from_a_reduce_scatter_stay_where_they_are():
    conv = {"kind": "conv2d", "out_channels": 42, "kernel_size": 1, "split": "in"}
    layers = {"conv": conv, "norm": {"kind": "group_norm", "groups": 6}}
    block = {"kind": "sequential", "input": [1, 4, 32, 128], "layers": layers}
    norm_plan = module_plan(block, TENSOR).cases[0].children["norm"]
    assert norm_plan.inputs[0].spec.padded[3] == norm_plan.outputs[0].spec.padded[3] > 42
    verified(block, TENSOR)


def test_shapes_that_take_different_forms_share_a_checkpoint():
    module = norm([[1, 8, 32, 64], [1, 5, 9, 64]])
    source = torch.nn.GroupNorm(32, 64)
    torch.nn.init.normal_(source.weight)
    assert forms_of(Case(module, HEIGHT).plan()) == ["fused", "composite"]
    with opened(Case(module, HEIGHT)) as device:
        layer = generated_class(module, HEIGHT).from_torch(source, device)
        for x in map(torch.randn, module["input"]):
            y = layer.gather_output(layer(layer.shard_input(x)))
            assert relative_error(y, reference(module, x, source.state_dict())) < 0.01


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (norm([1, 8, 8, 100]), "32 groups do not divide 100 channels. 25 would"),
        (norm([1, 8, 64]), r"takes \[N, H, W, C\]"),
        (
            norm([1, 9, 32, 64], form="fused"),
            "would count the padding of uneven shards. .* use `matmul` or `composite`",
        ),
        (norm([1, 8, 32, 64], form="local"), "cannot span chips"),
        (norm([2, 8, 32, 64], form="matmul"), "takes one image, and a chip has 2"),
    ],
)
def test_refusals_say_what_to_do(module, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan(module, HEIGHT)
