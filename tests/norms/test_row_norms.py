import pytest
import torch

from norm_cases import Case, forms_of, opened, reference, run, tightened, ttnn, weights_of
from shardwright.errors import ShardwrightError
from shardwright.testing import measure
from support import generated_class, import_plan, module_plan, plan_of, relative_error, verified


def chips(count):
    return {"shape": [1, count], "parallel": {"tensor": 1}} if count > 1 else {}


def rms(shape, **fields):
    return {"kind": "rms_norm", "input": shape, "eps": 1e-5, **fields}


def layer_norm(shape, **fields):
    return {"kind": "layer_norm", "input": shape, **fields}


BOTH_AXES = {"shape": [2, 4], "parallel": {"tensor": [0, 1]}}
WIDTHS = [
    (2432, chips(4), "fused"),
    (2432, chips(8), "gathered"),
    (96, chips(4), "gathered"),
    (101, chips(8), "gathered"),
    (200, BOTH_AXES, "gathered"),
    (100, chips(1), "local"),
    (5376, chips(1), "local"),
    (8192, chips(1), "local"),
    (8192, chips(2), "fused"),
    (16400, chips(2), "composite"),
]


@pytest.mark.parametrize("norm", [rms, layer_norm])
@pytest.mark.parametrize(("width", "mesh", "form"), WIDTHS)
def test_any_width_is_exact_where_eps_matters(norm, width, mesh, form):
    case = Case(norm([1, 40, width]), mesh, mean=0.001, spread=0.003)
    assert forms_of(case.plan()) == [form]
    run(case, rounding=False)


@pytest.mark.parametrize(
    ("width", "mesh"), [(4096, chips(1)), (5376, chips(8)), (2432, chips(8)), (101, chips(4)), (512, BOTH_AXES)]
)
@pytest.mark.parametrize("output_memory", ["sharded", "interleaved"])
def test_decode_keeps_its_rows_in_l1(width, mesh, output_memory):
    case = Case(rms([1, 32, width], mode="decode", output_memory=output_memory, unit_offset=True), mesh)
    (plan,) = case.plan().meshes[0].modules[0].cases
    assert plan.inputs[0].spec.l1
    assert bool(plan.outputs[0].spec.l1) == (output_memory == "sharded")
    run(tightened(case))


@pytest.mark.parametrize("norm", [rms, layer_norm])
@pytest.mark.parametrize(("count", "form"), [(3, "gathered"), (5, "gathered"), (6, "fused"), (7, "gathered")])
def test_the_fused_form_needs_an_even_number_of_chips(norm, count, form):
    case = Case(norm([1, 32, 64 * count]), chips(count))
    assert forms_of(case.plan()) == [form]
    run(case, rounding=False)


@pytest.mark.parametrize(
    ("shape", "pins"), [([4, 1, 4096], {}), ([1, 32, 64], {}), ([1, 32, 704], {}), ([1, 1, 256], {"cores": [1, 1]})]
)
def test_decode_avoids_the_sharded_kernel_where_it_would_hang(shape, pins):
    module = rms(shape, mode="decode", **pins)
    decisions = module_plan(module, chips(2)).cases[0].decisions
    assert [each.value for each in decisions if " hang " in each.reason] == ["interleaved"]
    run(Case(module, chips(2)))
    (warning,) = plan_of({**module, "subblock_w": 1}, chips(2)).warnings
    assert "`subblock_w` is for the sharded kernel" in warning.message


def test_the_check_fails_if_eps_does_not_make_up_for_filler():
    module, x = rms([1, 32, 17], eps=1e-2), torch.randn(1, 32, 17) / 100
    plan, state = plan_of(module, chips(8)), weights_of(module, 17)
    broken = import_plan(plan, lambda text: text.replace(repr(1e-2 * (17 / 24)), "0.01")).Layer
    with opened(Case(module, chips(8))) as device:
        layers = (each.from_state_dict(state, device) for each in (import_plan(plan).Layer, broken))
        right, wrong = (layer.gather_output(layer(layer.shard_input(x))) for layer in layers)
    assert relative_error(right, reference(module, x, state)) < 0.01 < relative_error(wrong, right)


@pytest.mark.parametrize("sync", ["barrier", "buffer", "host"])
@pytest.mark.parametrize("width", [256, 200])
def test_no_sync_mode_has_a_hazard(width, sync):
    run(Case(rms([1, 32, width], mode="both", sync=sync), chips(4)), values=False)


def test_a_large_mean_does_not_upset_a_layer_norm():
    for form in ("gathered", "composite"):
        run(Case(layer_norm([2, 3, 5, 101], form=form), chips(4), mean=50.0))


@pytest.mark.parametrize("norm", [rms, layer_norm])
def test_chips_that_hold_only_filler(norm):
    linear = {"kind": "linear", "out_features": 64, "split": "in"}
    block = {"kind": "sequential", "layers": {"norm": norm([1, 40, 576]), "linear": linear}}
    assert module_plan(block, chips(8)).cases[0].inputs[0].spec.local[3] == 96
    verified(block, chips(8))


@pytest.mark.parametrize("width", [8192, 14336, 70001])
def test_a_form_fits_any_width_beside_a_large_reserve(width):
    for mesh in (chips(1), chips(2)):
        run(Case(rms([1, 64, width]), {**mesh, "l1_reserve": 1_200_000}), values=False)


@pytest.mark.parametrize("module", [rms([1, 50, 18176]), rms([3, 50, 1024], mode="decode")])
def test_shapes_that_the_first_choice_of_kernel_refuses(module):
    run(Case(module, chips(4)), values=False)


def test_each_length_has_statistics_buffers_of_its_own_size():
    run(Case(rms([[1, tokens, 256] for tokens in (32, 64, 96, 128)]), chips(4)), values=False)


@pytest.mark.parametrize("width", [512, 576])
def test_a_decoding_norm_inside_a_block(width):
    layers = {"norm": rms([1, 32, width], mode="decode"), "mlp": {"kind": "mlp", "hidden_features": 256}}
    verified({"kind": "sequential", "layers": layers, "residual": True, "repeat": 2}, chips(8))


def test_only_statistics_travel():
    fused, gathered = (module_plan(rms([1, 2048, 8192], form=form), chips(8)).cases[0] for form in (None, "gathered"))
    assert (fused.programs, fused.received_bytes) == (1, 7 * 2048 * 4)
    assert (gathered.programs, gathered.received_bytes) == (3, 7 * 2048 * 32 * 4)


@pytest.mark.parametrize("width", [256, 101])
def test_update_serves_both_modes_in_place(width):
    module = rms([1, 32, width], mode=["prefill", "decode"], unit_offset=True)
    x, new = torch.randn(1, 32, width), weights_of(module, width)
    with opened(Case(module, chips(4))) as device:
        layer = generated_class(module, chips(4)).from_state_dict(weights_of(module, width), device)
        ((_, weight),) = layer.named_parameters()
        address = weight.data.buffer_address()
        layer.update(new["weight"])
        assert weight.data.buffer_address() == address
        for mode in ("prefill", "decode"):
            y = layer(layer.shard_input(x, mode=mode))
            assert y.is_sharded() == (mode == "decode")
            assert relative_error(layer.gather_output(y), reference(module, x, new)) < 0.01
        with pytest.raises(Exception, match=rf"planned for a `weight` of shape \[{width}\]"):
            layer.update(torch.ones(7))


def test_a_layer_norm_updates_its_bias_too():
    module, x = layer_norm([1, 8, 64]), torch.randn(1, 8, 64)
    new = weights_of(module, 64)
    with opened(Case(module)) as device:
        layer = generated_class(module).from_torch(torch.nn.LayerNorm(64), device)
        layer.update(**new)
        assert relative_error(layer.gather_output(layer(layer.shard_input(x))), reference(module, x, new)) < 0.01


def test_pins_reach_ttnn_and_another_cut_is_refused():
    module = rms([1, 32, 4096], mode="decode", cores=[4, 4], subblock_w=2)
    with opened(Case(module), values=False) as device:
        layer = generated_class(module).from_state_dict(weights_of(module, 4096), device)
        assert (layer.program_config.block_w, layer.program_config.subblock_w) == (8, 2)
        x = layer.shard_input(torch.zeros(1, 32, 4096))
        with measure(device) as measured:
            layer(x)
        assert measured.programs == 1
        other = ttnn.create_sharded_memory_config((32, 4096), ttnn.CoreGrid(y=4, x=8), ttnn.ShardStrategy.WIDTH)
        with pytest.raises(Exception, match=r"shards of \[32, 256\] over 4x4 cores. It got .* over 8x4 cores"):
            layer(ttnn.to_memory_config(x, other))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (rms([1, 32, 4096], mode="decode", cores=[3, 1]), r"divide a row's 32 tiles evenly. \[8, 4\] would"),
        (rms([1, 32, 4096], mode="decode", cores=[16, 1]), "must lie in the 8x8 grid"),
        (rms([1, 32, 4096], mode="decode", subblock_w=3), "must divide a core's 1 tiles"),
        (rms([1, 65536, 8192], mode="decode"), "Use `mode: prefill`"),
        (rms([1, 32, 100], form="fused"), "needs whole tiles. Leave it out, or use `gathered` or `composite`"),
        (rms([1, 32, 32768], form="gathered"), "needs .* of L1"),
        (rms([1, 32, 128], form="local"), "the features are split over 4 chips"),
        (rms([1, 32, 128], cores=[1, 1]), "`cores` is for decode mode"),
        (rms([1, 32, 128], mode="both", input_layout="row_major"), "decode mode takes tiles in L1"),
        (rms([1, 128, 128], mode="both"), "no input has at most 32 tokens"),
    ],
)
def test_refusals_say_what_to_do(module, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan(module, chips(4))
