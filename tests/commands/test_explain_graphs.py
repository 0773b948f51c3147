import json
import random
import re
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest

from random_graphs import random_graph, random_mesh
from shardwright.explain import build_report, drawing
from shardwright.explain.folding import collective_rows, layer_rows
from shardwright.explain.page import render_page
from shardwright.explain.text import render_text
from support import plan_of

FLUX = (Path(__file__).parents[2] / "shapes" / "flux1_blocks.yaml").read_text()
TENSOR_PARALLEL = {"shape": [1, 4], "parallel": {"tensor": 1}}


def only_case(report):
    (case,) = report.meshes[0].modules[0].cases
    return case


def drawings(page):
    return [ElementTree.fromstring(svg) for svg in re.findall(r"<svg.*?</svg>", page, re.DOTALL)]


def texts(svg):
    return [text.text for text in svg.iter("text")]


def stack(copies, **fields):
    layers = {"norm": {"kind": "rms_norm", "eps": 1e-6}, "mlp": {"kind": "mlp", "hidden_features": 16384}}
    block = {"kind": "graph", "layers": layers, "forward": "x = x + mlp(norm(x))\nreturn x", "repeat": copies}
    inputs = {"x": [1, 1024, 4096]}
    return {"kind": "graph", "inputs": inputs, "layers": {"blocks": block}, "forward": "return blocks(x)", **fields}


def test_a_deep_model_takes_hardly_more_room_than_a_shallow_one(cli):
    def shown(copies):
        Path("m.yaml").write_text(FLUX.replace("repeat: 19", f"repeat: {copies}"))
        assert cli("explain", "m.yaml", "--html", "m.html").exit_code == 0
        return cli("explain", "m.yaml").stdout, Path("m.html").read_text()

    (few, few_page), (text, page) = shown(8), shown(57)
    assert len(text) < 1.2 * len(few) and len(page) < 1.2 * len(few_page)
    assert len(re.findall(r"transformer_blocks\.\d-56 .* x 5\d in all, each as transformer_blocks\.\d\n", text)) == 2
    assert re.search(r"in:  prompt_cos +1x512x128", text) and re.search(r"out: prompt +1x512x3072", text)
    module, *inner = drawings(page)
    assert "transformer_blocks.0-56 \N{MULTIPLICATION SIGN} 57" in texts(module)
    assert len({ElementTree.tostring(svg) for svg in inner}) == len(inner) < 8
    assert {link[1:] for link in re.findall('href="(.*?)"', page)} <= set(re.findall(' id="(.*?)"', page))


def test_folded_rows_add_up_and_leave_out_no_copy_that_differs():
    report = build_report(plan_of(stack(12, pins={"blocks.6.mlp.*": {"weight_dtype": "bfloat8_b"}}), TENSOR_PARALLEL))
    case = only_case(report)
    blocks = [(layer, copies) for layer, copies in layer_rows(case) if layer.depth == 1]
    assert sum(copies for _, copies in blocks) == 12 > len(blocks)
    assert ("blocks.6", None) in [(layer.path, layer.same_as) for layer, _ in blocks]
    for figure in ("programs", "weight_bytes", "received_bytes"):
        every = sum(getattr(layer, figure) for layer in case.layers if layer.depth == 1)
        assert sum(getattr(layer, figure) for layer, _ in blocks) == every > 0
    rows = list(collective_rows(case))
    assert tuple(c for row in rows for c in row.collectives) == case.collectives
    assert len(rows) < len(case.collectives)


def test_collectives_between_folded_copies_are_counted():
    module = stack(6, pins={"blocks.?": {"output_placement": "sharded"}})
    module["layers"] = {f"blocks.{index}": {**module["layers"]["blocks"], "repeat": None} for index in range(6)}
    module["forward"] = "".join(f"x = pad(blocks.{index}(x), features, 0, 32)[:, :, 32:]\n" for index in range(6))
    module["forward"] += "return x"
    report = build_report(plan_of(module, TENSOR_PARALLEL))
    (row,) = (row for row in collective_rows(only_case(report)) if row.run)
    assert row.between == len(row.run.layers) - 1  # a gather for each `pad`
    assert f"with {row.between} collectives between them" in render_text(report)


def test_a_shared_conversion_is_drawn_once_on_the_edge_to_its_readers():
    linear = {"kind": "linear", "out_features": 1024, "split": "out"}
    module = {"kind": "graph", "inputs": {"x": [1, 256, 1024]}, "input_placement": "sharded"}
    module |= {"layers": {"a": linear, "b": linear}, "forward": "y = a(x) * b(x)\nreturn y"}
    report = build_report(plan_of(module, TENSOR_PARALLEL))
    (graph,) = only_case(report).graphs
    given, gather, a, b, product, returned = graph.nodes
    assert (gather.role, [c.op for c in gather.collectives]) == ("conversion", ["all_gather"])
    assert (given.results, a.operands, b.operands) == (gather.operands, gather.results, gather.results)
    assert (product.operands, returned.operands) == (a.results + b.results, product.results)
    assert [(c.layer, c.op) for c in only_case(report).collectives] == [("a", "all_gather")]
    (svg,) = drawings(render_page([report]))
    (row,) = (node for node in svg if node.get("class") == "node collective")
    assert texts(row) == ["all_gather on axis 1, 384.0 KiB", "x: 1x256x1024, replicated"]
    assert "y: 1x256x1024, features over axis 1" in texts(svg)


def test_state_is_drawn_where_it_is_read_and_where_it_is_written():
    module = {"kind": "graph", "inputs": {"x": [1, 32, 32]}, "state": {"total": [1, 32, 32]}}
    (svg,) = drawings(render_page([build_report(plan_of({**module, "forward": "total = total + x\nreturn total"}))]))
    assert {"input x", "state total", "add", "return total", "update total"} <= set(texts(svg))


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_is_drawn_with_all_its_collectives_and_no_wires_on_each_other(seed):
    rng = random.Random(seed)
    module = random_graph(rng)
    case = only_case(build_report(plan_of(module, random_mesh(rng, module, shapes=((1, 2), (1, 3), (1, 4))))))
    drawn = [c for graph in case.graphs for node in graph.nodes for c in node.collectives * graph.uses]
    assert (len(drawn), sum(c.received_bytes for c in drawn)) == (len(case.collectives), case.received_bytes)
    for graph in case.graphs:
        picture = drawing.draw(graph, drawing.palette(case.graphs))
        for one, other in combinations(picture.wires, 2):
            assert one.x != other.x or one.bottom <= other.top or other.bottom <= one.top
        for row in picture.rows:
            arriving = {wire.x for wire in picture.wires if wire.top < row.y <= wire.bottom}
            assert {x for x, _ in row.reads} <= arriving


def test_a_graph_that_is_too_large_to_draw_says_so(monkeypatch):
    monkeypatch.setattr(drawing, "MAX_NODES", 3)
    page = render_page([build_report(plan_of(stack(2)))])
    assert len(drawings(page)) == 1
    assert "too many to draw" in page


def test_a_module_with_a_parallel_plan_of_its_own_is_shown_with_it(cli, demo):
    own = "  Own: {kind: linear, input: [1, 256, 1024], out_features: 4096, parallel: auto}\n"
    demo.write_text(demo.read_text() + own)
    command = ("explain", demo, "--mesh", "rows")
    shared, module = json.loads(cli(*command, "--json", "--html", "m.html").stdout)["meshes"][0]["modules"]
    assert (shared["parallel"], shared["decisions"], shared["alternatives"]) == ("{height: 1}", [], [])
    assert module["parallel"] == module["decisions"][0]["value"] == module["alternatives"][0]["parallel"]
    assert module["parallel"] != shared["parallel"] and len(module["alternatives"]) > 1
    assert module["cases"][0]["inputs"][0]["name"] == "x"
    for shown in (cli(*command).stdout, Path("m.html").read_text()):
        assert "is for the modules other than Own." in shown
        assert all(its["reason"] in shown.partition("Parallel plan of Own")[2] for its in module["alternatives"])
