"""Rotary embeddings that are written as a product of complex numbers, as in Qwen-Image."""

from functools import partial

import torch

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, literal
from shardwright.importers.traced.aten.arithmetic import combined, each, operand
from shardwright.importers.traced.aten.cutting import concatenated, cut
from shardwright.importers.traced.aten.rotary import rotated
from shardwright.importers.traced.aten.shapes import RESHAPES
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.program import Program
from shardwright.importers.traced.stand_ins import MAX_LITERAL_VALUES
from shardwright.importers.traced.translator import CASTS, COPIES, Translator, translates

_ONLY_TURNS = "a manifest has complex numbers only as a rotary embedding, with a table that is fixed or from `polar`."


@translates("view_as_real")
def _turned(t: Translator, node: Node) -> Tracked:
    program, product = t.program, node.first
    if product.op != "mul" or len(product.inputs) != 2:
        raise Unsupported(_ONLY_TURNS)
    given, table = sorted(product.inputs, key=lambda its: its.op != "view_as_complex")
    if given.op != "view_as_complex" or given.shape != product.shape:
        raise Unsupported(_ONLY_TURNS)
    x, angles = t.tracked(given.first), _angles(t, table)
    with program.at(table.site):
        cos, sin = (each(program, function, angles) for function in ("cos", "sin"))
    lead = views.expanded(cos.view, product.shape)
    if node.site not in t.plain_sites and len(lead) > 2:
        rows = x._replace(view=(*x.view[:-2], views.flat(x.view[-2:])))
        twice = (its._replace(view=(*lead[:-1], lead[-1] + views.repeated(2))) for its in (cos, sin))
        if y := rotated(t, rows, "adjacent", (None, None), twice):
            return y._replace(view=views.reshaped(y.view, node.shape))
    times, last = partial(combined, program, "multiply"), len(lead)
    real, imaginary = cut(program, x, last, 0, 1), cut(program, x, last, 1, 2)
    cos, sin = (its._replace(view=(*lead, ())) for its in (cos, sin))
    first = combined(program, "subtract", times(real, cos), times(imaginary, sin))
    return concatenated(program, [first, combined(program, "add", times(real, sin), times(imaginary, cos))], last)


def _angles(t: Translator, node: Node) -> Tracked:
    """Of complex numbers whose absolute values are 1."""
    if (key := (node, "angles")) not in t.recognised:
        with t.program.at(node.site):
            t.recognised[key] = _fixed_angles(t.program, t.constant(node)) or _traced_angles(t, node)
    return t.recognised[key]  # type: ignore[no-any-return]


def _traced_angles(t: Translator, node: Node) -> Tracked:
    if node.op == "polar" and t.number(node.first) == 1:
        return operand(t, node["angle"], node.shape)
    if node.op == "cat":
        return concatenated(t.program, [_angles(t, its) for its in node["tensors"]], node["dim"] % len(node.shape))
    if node.op not in (*RESHAPES, *COPIES, *CASTS, "expand"):
        raise Unsupported(_ONLY_TURNS)
    x = _angles(t, node.first)
    return x._replace(view=(views.expanded if node.op == "expand" else views.reshaped)(x.view, node.shape))


def _fixed_angles(program: Program, table: torch.Tensor | None) -> Tracked | None:
    """Those of a table that is too large to list may grow by equal steps from each row to the next."""
    if table is None or not torch.allclose(table.abs().float(), torch.ones(())):
        return None
    if (listed := literal(program, table.angle())).value.type.size <= MAX_LITERAL_VALUES:
        return listed
    rows = table.reshape(-1, table.shape[-1]).to(torch.complex128)
    places, first = torch.arange(len(rows))[:, None], rows[0].angle()
    step = (rows[1:] / rows[:-1]).angle().mean(0)
    tolerance = 1e-5 + 2e-7 * MAX_LITERAL_VALUES  # the model's own angles are rounded to float32
    if not (torch.exp(1j * (first + places * step)) - rows).abs().max() < tolerance:
        return None
    *factors, start = (literal(program, its.expand(rows.shape)) for its in (places, step, first))
    angles = combined(program, "add", combined(program, "multiply", *factors), start)
    return angles._replace(view=views.reshaped(angles.view, table.shape))
