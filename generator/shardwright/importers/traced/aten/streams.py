"""Follows queries, keys and values back to their projections, and makes one `attention` of it all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, TypeVar

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, arranged
from shardwright.importers.traced.aten.cutting import slice_of, sliced
from shardwright.importers.traced.program import Op, Program, Value
from shardwright.importers.traced.sources import Source

Item = TypeVar("Item")

NOT_PROJECTED = (
    "its queries, keys and values must each come from a linear layer, with only an RMS norm of each head and rotary "
    "embeddings after that."
)


@dataclass(frozen=True)
class Rope:
    settings: Mapping[str, Any]
    tables: tuple[Value, ...]


@dataclass(frozen=True)
class Stream:
    """The queries, the keys or the values of some tokens."""

    tokens: Value
    projection: Source
    width: int
    stored_rows: int  # of the projection's tensor, or 0 if the model takes only some of them
    norm: Op | None = None
    rope: Rope | None = None


def unscaled(value: Value) -> tuple[Value, float]:
    factor = 1.0
    while (op := value.made_by("multiply", "divide")) and len(op.operands) == 1:
        if op.name == "divide" and op["right"] is op.operands[0]:
            break
        number = op["right"] if op["left"] is op.operands[0] else op["left"]
        value, factor = op.operands[0], factor * number if op.name == "multiply" else factor / number
    return value, factor


def unturned(value: Value, head_dim: int) -> tuple[Value, Rope | None]:
    if not (op := value.made_by("rope")) or op.fields["head_dim"] != head_dim:
        return value, None
    source = {"theta": op.fields["theta"]} if "theta" in op.fields else {"tables": True}
    return op["x"], Rope(source | {"pairs": op.fields["pairs"]}, tuple(op.operands[1:]))


def streams(program: Program, value: Value, head_dim: int) -> list[Stream]:
    """One, or two that are joined along the tokens."""
    value, rope = unturned(value, head_dim)
    if not ((concat := value.made_by("concat")) and concat["dim"] == 1 and len(value.shape) == 3):
        return [_stream(value, head_dim, rope)]
    parts, found = concat["tensors"], []
    for part, end in zip(parts, accumulate(its.shape[1] for its in parts), strict=True):
        part, own = unturned(part, head_dim)
        if rope and (own or not rope.tables):
            raise Unsupported(NOT_PROJECTED)
        if rope:
            own = replace(rope, tables=tuple(_rows(program, its, end - part.shape[1], end) for its in rope.tables))
        found.append(_stream(part, head_dim, own))
    return found


def _rows(program: Program, table: Value, start: int, stop: int) -> Value:
    with program.at(table.op.site):
        return sliced(program, table, 1, start or None, stop if stop < table.shape[1] else None)


def _stream(value: Value, head_dim: int, rope: Rope | None) -> Stream:
    norm, width, rows = None, value.shape[-1], None
    if (merge := value.made_by("merge_features")) and (norm := merge["x"].made_by("rms_norm")):
        if not (split := norm["x"].made_by("split_features")) or split["size"] != head_dim:
            raise Unsupported(NOT_PROJECTED)
        value = split["x"]
    elif width == head_dim and (norm := value.made_by("rms_norm")):
        value = norm["x"]
    kept = range(width)
    while (cut := slice_of(value)) and cut[1] == len(value.shape) - 1:
        value, kept = cut[0], cut[2][kept.start : kept.stop]
    linear = value.made_by("linear")
    if not linear or linear.fields.keys() - {"kind", "out_features", "bias"} or linear.sources[""].module is not None:
        raise Unsupported(NOT_PROJECTED)
    source = linear.sources[""]
    if width < value.shape[-1]:
        first = source.rows[0] if source.rows else 0
        rows = first + kept.start, first + kept.stop
    if norm and (not norm.sources or norm.fields.keys() - {"kind", "eps", "unit_offset"}):
        raise Unsupported("the norms of its heads have no weights.")
    return Stream(
        linear["x"], source._replace(rows=rows or source.rows), width, 0 if source.rows else value.shape[-1], norm, rope
    )


def the_one(items: Iterable[Item], what: str) -> Item:
    first, *others = items
    if any(its != first for its in others):
        raise Unsupported(f"its {what} differ.")
    return first


def projected_attention(
    program: Program, heads: Sequence[Tracked], fields: dict[str, Any], further: Mapping[str, Value]
) -> Value:
    """`heads` are the queries, the keys and the values, each viewed as [batch, tokens, features]."""
    found = [streams(program, its.value, fields["head_dim"]) for its in heads]
    if the_one(map(len, found), "numbers of joined queries, keys and values") > 2:
        raise Unsupported("it joins more than two streams of tokens.")
    triples = list(zip(*found, strict=True))
    if is_joint := len(triples) == 2:
        if any(its.view != views.plain(its.value.shape) for its in heads):
            raise Unsupported("it regroups the tokens of its joined streams.")
        inputs = [the_one((its.tokens for its in triple), "queries' and keys' tokens") for triple in triples]
        # The prompt is the stream whose tokens have a name of their own, or else the shorter one.
        first, second = ((its.names[1] == "sequence", its.shape[1]) for its in inputs)
        is_prompt_first = first < second
        triples, inputs = (triples[::-1], inputs[::-1]) if is_prompt_first else (triples, inputs)
        fields["joint"] = True
    else:
        x, *others = (_tokens(program, stream, its) for stream, its in zip(triples[0], heads, strict=True))
        context = the_one(others, "keys' and values' tokens")
        inputs = [x] if context is x else [x, context]
        fields |= {} if context is x else {"cross": True}
    sources, tables = dict[str, Source](), dict[str, Value]()
    for (q, k, v), ours, argument in zip(triples, ("", "add_"), ("", "prompt_"), strict=False):
        if v.norm or v.rope:
            raise Unsupported(NOT_PROJECTED)
        sources |= {ours + name: source for name, source in _sources(q, k, v).items()}
        if rope := the_one((q.rope, k.rope), "queries' and keys' rotary embeddings"):
            tables |= zip((f"{argument}cos", f"{argument}sin"), rope.tables, strict=False)
    if len({repr(its) for its in sources.values()}) < len(sources):
        raise Unsupported("its projections or norms share their weights.")
    fields |= _settings(triples)
    if is_joint and fields.get("rope") and not triples[1][0].rope:
        fields["joint"] = {"rope": False}
    results = program.layer({**fields, "output": False}, sources, *inputs, **further, **tables)
    if not is_joint:
        return results[0]
    return program.call("concat", tensors=list(results[::-1] if is_prompt_first else results), dim=1)


def _tokens(program: Program, stream: Stream, heads: Tracked) -> Value:
    """A projection's input, regrouped as attention has the projection's result."""
    x = stream.tokens
    return arranged(program, Tracked(x, ()), (*heads.view[:2], views.whole(len(x.shape) - 1, x.shape[-1])))


def _sources(q: Stream, k: Stream, v: Stream) -> dict[str, Source]:
    sources = {"q_proj": q.projection, "k_proj": k.projection, "v_proj": v.projection}
    ends = [0, *accumulate(its.width for its in (q, k, v))]
    fused = q.projection._replace(rows=None)
    if q.stored_rows == ends[-1] and list(sources.values()) == [
        fused._replace(rows=(ends[n], ends[n + 1])) for n in range(3)
    ]:
        sources = {"qkv_proj": fused._replace(order=tuple(sources) if "query_key_value" in fused.prefix else None)}
    return sources | {name: its.norm.sources[""] for name, its in (("q_norm", q), ("k_norm", k)) if its.norm}


def _settings(triples: Sequence[tuple[Stream, ...]]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    biases = [
        [f"{name}_proj" for name, its in zip("qkv", triple, strict=True) if "bias" in its.projection.tensors]
        for triple in triples
    ]
    settings["bias"] = the_one(biases, "streams' biases")
    norms = (
        its.norm and {name: value for name, value in its.norm.fields.items() if name != "kind"}
        for triple in triples
        for its in triple[:2]
    )
    if norm := the_one(norms, "norms of queries and keys"):
        settings["qk_norm"] = True if norm == {"eps": 1e-6} else norm
    ropes = [triple[0].rope for triple in triples]
    if any(ropes):
        if not ropes[0] or (ropes[1:] and ropes[1] and not ropes[1].tables):
            raise Unsupported("its streams' rotary embeddings differ.")
        rope = the_one((its.settings for its in ropes if its), "streams' rotary embeddings")
        settings["rope"] = {name: value for name, value in rope.items() if value != "halves"}
    return settings
