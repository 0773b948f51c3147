import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

CONV = "{kind: conv2d, out_channels: 32, kernel_size: 3, padding: 1}"


def meshes_of(cli, manifest, *options):
    return {mesh["name"]: mesh for mesh in json.loads(cli("explain", manifest, "--json", *options).stdout)["meshes"]}


def first_case(mesh):
    return mesh["modules"][0]["cases"][0]


def test_each_decision_is_shown_with_its_reason_and_origin(cli, demo, edit):
    edit(demo, "padding: 1", "padding: 1, act_block_h: 32")
    decisions = first_case(meshes_of(cli, demo)["one"])["layers"][0]["decisions"]
    lines = cli("explain", demo, "--mesh", "one").stdout.splitlines()
    assert {d["name"]: d["origin"] for d in decisions if d["origin"] == "pinned"} == {"act_block_h": "pinned"}
    for d in decisions:
        assert any(f"{d['name']}: " in line and d["origin"] in line and d["reason"] in line for line in lines)


def test_chips_hold_every_row_once(cli, demo):
    held = first_case(meshes_of(cli, demo)["rows"])["input_holdings"]
    shares = [(share["dim"], share["start"], share["stop"], share["filler"]) for h in held for share in h["shares"]]
    assert shares == [("rows", 0, 16, 0), ("rows", 16, 32, 0), ("rows", 32, 48, 0), ("rows", 48, 62, 2)]


def test_the_schedule_is_in_order_and_adds_up(cli, demo):
    block = f"  Block: {{kind: sequential, input: [1, 64, 64, 32], repeat: 3, layers: {{b: {CONV}, a: {CONV}}}}}\n"
    demo.write_text(demo.read_text() + block)
    case = first_case(meshes_of(cli, demo, "--module", "Block")["rows"])
    halo_bytes = 2 * 64 * 32 * 2  # a row of bfloat16 from each neighbour
    schedule = [(c["layer"], c["op"], c["received_bytes"]) for c in case["collectives"]]
    assert schedule == [(f"layers.{index}.{name}", "halo", halo_bytes) for index in range(3) for name in "ba"]
    assert case["received_bytes"] == case["layers"][0]["received_bytes"] == 6 * halo_bytes
    assert cli("explain", demo, "--module", "Block").stdout.count(" halo ") == 6


def test_steps_add_up_and_say_what_bounds_them(cli, demo):
    block = f"  Block: {{kind: sequential, input: [1, 64, 64, 32], repeat: 3, layers: {{b: {CONV}, a: {CONV}}}}}\n"
    demo.write_text(demo.read_text() + block)
    case = first_case(meshes_of(cli, demo, "--module", "Block")["rows"])
    steps = case["steps"]
    assert sum(step["runs"] * step["estimated_seconds"] for step in steps) == pytest.approx(case["estimated_seconds"])
    assert sum(step["runs"] * step["programs"] for step in steps) == case["programs"]
    assert all(0 < step["roofline_seconds"] < step["estimated_seconds"] for step in steps)
    assert {step["is_backed"] for step in steps if step["op"].startswith("neighbor_pad")} == {False}
    lines = cli("explain", demo, "--module", "Block", "--mesh", "rows").stdout.splitlines()
    for step in steps:
        marks = (f" {step['op']} ", f" {step['bound']} ")
        assert any(all(m in line for m in marks) and line.endswith("unbacked") != step["is_backed"] for line in lines)


def test_layouts_are_ranked_with_why_each_lost(cli, demo, edit):
    edit(demo, "{height: 1}", "auto")
    mesh, text = meshes_of(cli, demo)["rows"], cli("explain", demo).stdout
    seconds = [layout["estimated_seconds"] for layout in mesh["alternatives"]]
    assert len(seconds) > 2
    assert seconds[0] == pytest.approx(min(seconds))
    assert mesh["alternatives"][0]["parallel"] == mesh["parallel"]
    assert all(layout["reason"] in text for layout in mesh["alternatives"])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text


def test_the_page_stands_alone_and_text_stays_text(cli, demo):
    odd = demo.rename(demo.with_name("<img src=x>&amp;[bold]'\".yaml"))
    assert cli("explain", odd, "--html", "out/plan.html").exit_code == 0
    page = Page(Path("out/plan.html").read_text())
    assert odd.name in page.text
    assert odd.name in cli("explain", odd).stdout
    assert not {tag for tag, _ in page.tags} & {"img", "script", "link", "iframe"}
    assert all(attributes.get("href", "#").startswith("#") for _, attributes in page.tags)
    classes = [attributes.get("class") for _, attributes in page.tags]
    assert classes.count("chip") == 1 + 4
    assert {"bar l1", "bar dram", "bar traffic"} <= set(classes)
    assert cli("explain", odd, "--mesh", "one", "--html", "out/plan.html").exit_code == 0  # our own page is replaced


def test_each_chip_is_shown_with_its_heads_and_their_keys(cli, demo, edit):
    edit(demo, "[1, 4], parallel: {height: 1}", "[1, 8], parallel: {tensor: 1}")
    demo.write_text(demo.read_text() + "  Qwen: {kind: attention, input: [1, 64, 3584], heads: 28, kv_heads: 4}\n")
    heads = first_case(meshes_of(cli, demo, "--module", "Qwen")["rows"])["layers"][0]["heads"]
    held = [(head, share["kv_heads"]) for share in heads["shares"] for head in share["query_heads"] if head is not None]
    assert held == [(head, [head // 7]) for head in range(28)]
    cli("explain", demo, "--html", "plan.html")
    for shown in (cli("explain", demo).stdout, Page(Path("plan.html").read_text()).text):
        assert "4-6 + 1 padding" in shown
        assert "12.5% waste" in shown


def test_no_layer_takes_more_than_the_block_around_it(cli, demo):
    block = f"{{kind: sequential, layers: {{up: {{kind: upsample}}, conv: {CONV}}}}}"
    demo.write_text(
        demo.read_text() + f"  Up: {{kind: sequential, input: [1, 64, 64, 32], layers: {{block: {block}}}}}\n"
    )
    whole, *parts = first_case(meshes_of(cli, demo, "--module", "Up")["rows"])["layers"]
    assert [part["path"] for part in parts] == ["block", "block.up", "block.conv"]
    for figure in ("dram_bytes", "l1_bytes", "weight_bytes", "received_bytes"):
        assert 0 < max(part[figure] for part in parts) <= whole[figure]
