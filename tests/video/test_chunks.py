"""`chunk_frames`. `verified` compares with a reference that takes the whole video at once."""

import re
from pathlib import Path

import pytest
import torch

from shardwright.emit import render_package
from shardwright.errors import ShardwrightError
from shardwright.explain import build_report
from shardwright.explain.text import render_text
from shardwright.manifest import parse_manifest
from shardwright.passes.planner import plan_manifest
from shardwright.target.hardware import SYSTEMS
from shardwright.testing import measure, mock_mesh
from shardwright.verify.reference import evaluate
from shardwright.verify.reference.scope import Scope
from support import generated_class, manifest_of, module_plan, relative_error, verified

SYSTEM = SYSTEMS["t3k"]
CAUSAL = {"kind": "conv3d", "out_channels": 8, "kernel_size": 3, "padding": 1, "causal": True}
DECODER = {
    "kind": "graph",
    "inputs": {"x": [1, 7, 5, 3, 8]},
    "chunk_frames": 2,
    "layers": {
        "first": {**CAUSAL, "padding_mode": "replicate"},
        "up": {"kind": "upsample_time"},
        "norm": {"kind": "group_norm", "groups": 2},
        "last": {**CAUSAL, "dilation": [2, 1, 1]},
    },
    "forward": "x = up(x + first(x))\ny = slice(depth_to_volume(last(silu(norm(x))), time=2), time, 3)\nreturn y",
}


@pytest.mark.parametrize(
    ("frames", "parallel"),
    [(1, {}), (2, {"height": 0, "width": 1}), (5, {"time": 0, "tensor": 1}), (3, {"time": [0, 1]}), (9, {})],
)
def test_chunks_give_what_the_whole_video_does(frames, parallel):
    verified({**DECODER, "chunk_frames": frames}, {"shape": [2, 2] if parallel else [1, 1], "parallel": parallel})


def test_explain_counts_the_collectives_of_every_chunk():
    report = build_report(plan_manifest(manifest_of(DECODER, {"shape": [1, 2], "parallel": {"height": 1}})))
    (case,) = report.meshes[0].modules[0].cases
    assert {(its.layer.partition(".")[0], its.runs) for its in case.collectives} == {
        ("first_chunk", 1),
        ("later_chunks", 2),
    }
    assert sum(its.runs * its.received_bytes for its in case.collectives) == case.received_bytes
    links = {layer.path: layer.estimated_link_seconds for layer in case.layers}
    assert links[""] == pytest.approx(links["first_chunk"] + 2 * links["later_chunks"])
    assert "in each of 2 chunks" in render_text(report)


def test_steps_go_on_for_any_length_and_reset_begins_anew():
    spec = manifest_of(DECODER).modules["mesh"]["Layer"]
    video, scope = torch.randn(1, 11, 5, 3, 8), Scope({}, torch.Generator().manual_seed(0))
    expected = evaluate(spec, video, scope)["y"]
    with mock_mesh("t3k", (1, 1), rounding=False) as device:
        layer = generated_class(DECODER).from_state_dict(scope.state, device)
        layer.warm_up()
        for _ in range(2):
            rest, results = video, []
            while rest.shape[1]:
                frames, rest = rest[:, : layer.next_frames], rest[:, layer.next_frames :]
                results.append(layer.gather_chunk(layer.step(layer.shard_chunk(frames), free_input=True)))
            assert relative_error(torch.cat(results, 1), expected) < 1e-4
            with pytest.raises(Exception, match=r"later chunk.*`reset\(\)` begins a new video"):
                layer.shard_chunk(video[:, :3])
            layer.reset()
        with pytest.raises(Exception, match=r"permute\(0, 2, 3, 4, 1\)"):
            layer.shard_input(video[:, :7].movedim(-1, 1))
        x = layer.shard_input(video[:, :7])
        with measure(device) as measured:
            layer(x)
        assert measured.programs == module_plan(DECODER).cases[0].programs
        with pytest.raises(Exception, match=r"frames of its last `forward`. Call `reset\(\)`"):
            layer.step(layer.shard_chunk(video[:, :2]))
        layer.reset()
        layer.step(layer.shard_chunk(video[:, :3]))
        layer.deallocate_weights()
        layer.load_torch_state_dict(scope.state)
        with pytest.raises(Exception, match="lost its carried frames"):
            layer.step(layer.shard_chunk(video[:, :2]))


def test_a_video_cannot_go_on_after_a_failure_within_a_chunk(monkeypatch):
    spec = manifest_of(DECODER).modules["mesh"]["Layer"]
    video, scope = torch.randn(1, 5, 5, 3, 8), Scope({}, torch.Generator().manual_seed(0))
    expected = evaluate(spec, video, scope)["y"]

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with mock_mesh("t3k", (1, 1), rounding=False) as device:
        layer = generated_class(DECODER).from_state_dict(scope.state, device)
        first, later = video[:, :3], video[:, 3:]
        layer.step(layer.shard_chunk(first))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(layer.chunk.last, "forward", interrupt)  # after `first` has carried its frames over
            layer.step(layer.shard_chunk(later))
        with pytest.raises(Exception, match=r"failed within a chunk.*`reset\(\)`"):
            layer.step(layer.shard_chunk(later))
        layer.reset()
        results = [layer.gather_chunk(layer.step(layer.shard_chunk(frames))) for frames in (first, later)]
    assert relative_error(torch.cat(results, 1), expected) < 1e-4


def planned(frames, chunk="auto", **mesh):
    layers = {"a": {**CAUSAL, "out_channels": 256}, "b": CAUSAL}
    graph = {"kind": "graph", "inputs": {"x": [1, frames, 128, 128, 8]}, "layers": layers, "forward": "return b(a(x))"}
    module = module_plan({**graph, "chunk_frames": chunk}, mesh)
    (case,) = module.cases
    ends = sum(value.spec.dram_bytes(SYSTEM.chip.arch) for value in (*case.inputs, *case.outputs))
    (decision,) = (its for its in case.decisions if its.name == "chunk_frames")
    return decision.value, module.peak_dram_bytes(case) - ends


def test_dram_does_not_grow_with_the_length():
    assert planned(40) == planned(400)


def test_a_chunk_that_does_not_fit_is_shortened_or_refused():
    usual, _ = planned(40)
    scarce = {"dram_reserve": SYSTEM.chip.arch.dram_bytes - 250 * 2**20}
    assert planned(40, **scarce)[0] < usual
    with pytest.raises(ShardwrightError, match=r"of DRAM .* `chunk_frames: \d+` would fit"):
        planned(40, 32, **scarce)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"layers": {"f": {**CAUSAL, "causal": False}}}, "only a causal convolution"),
        ({"layers": {"f": {**CAUSAL, "stride": 2}}}, "a stride of 1 in time"),
        ({"layers": {"f": {"kind": "halo", "dim": "time"}}}, "`f` needs the whole video"),
        ({"layers": {"f": {"kind": "graph", "forward": "return x", "chunk_frames": 2}}}, "only a module can"),
        ({"forward": "return f(x) - mean(x, time)"}, "this `mean` needs the whole video"),
        ({"forward": "return f(x)[:, :5]"}, "this `slice` needs the whole video"),
        ({"forward": "return concat([x, f(x)], -4)"}, "this `concat` needs the whole video"),
        ({"forward": "return to_image(to_tokens(f(x)), x)"}, "`to_tokens` here gives no video"),
        ({"parameters": {"p": [1, 7, 1, 1, 8]}, "forward": "return f(x) + p"}, "`p` has a value for each frame"),
        ({"forward": "y = f(x)\nreturn x, y"}, "one result"),
        ({"inputs": {"x": [[1, 7, 5, 3, 8], [1, 9, 5, 3, 8]]}}, "one input shape"),
    ],
)
def test_what_is_not_causal_is_refused(fields, message):
    with pytest.raises(ShardwrightError, match=message):
        module_plan({**DECODER, "layers": {"f": CAUSAL}, "forward": "return f(x)", **fields})


@pytest.mark.parametrize(("start", "step"), [(2, "reshard"), (7, "all_gather")])
def test_dropping_frames_sends_only_those_that_change_chips(start, step):
    graph = {"kind": "graph", "inputs": {"x": [1, 16, 6, 7, 32]}, "forward": f"return slice(x, time, {start})"}
    graph |= {"input_layout": "row_major", "output_layout": "row_major", "input_placement": "sharded"}
    _, steps = verified(graph, {"shape": [1, 4], "parallel": {"time": 1}})
    assert step in steps


def test_the_manuals_example_generates_a_loop():
    example = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/video.md").read_text(), re.DOTALL)[0]
    short, long = (plan_manifest(parse_manifest(example.replace("21,", f"{frames},"))) for frames in (101, 1001))
    lines = [render_package(plan, formatted=False)["t3k.py"].count("\n") for plan in (short, long)]
    assert abs(lines[0] - lines[1]) < 20
