"""Matrix products and softmaxes that are neither a linear layer nor attention."""

from collections.abc import Hashable, Sequence

from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, arranged, isolated
from shardwright.importers.traced.aten.arithmetic import as_floats, combined, each, reduced
from shardwright.importers.traced.nodes import Node
from shardwright.importers.traced.program import Program
from shardwright.importers.traced.translator import Translator, translates
from shardwright.importers.traced.views import Group

Labels = Sequence[Hashable]  # one for each dim, as in `einsum`


def contracted(
    program: Program, left: Tracked, right: Tracked, labels: tuple[Labels, Labels], result: Labels
) -> Tracked:
    """`einsum` of two tensors."""
    first, second = (dict(zip(names, x.view, strict=True)) for names, x in zip(labels, (left, right), strict=True))
    if (len(first), len(second)) != (len(left.view), len(right.view)):
        raise Unsupported("it takes a diagonal.")
    sizes = {its: max(views.size_of(side.get(its, ())) for side in (first, second)) for its in first | second}

    def group(side: dict[Hashable, Group], names: Labels) -> Group:
        return views.flat(side.get(its) or views.repeated(sizes[its]) for its in names)

    def as_stored(side: dict[Hashable, Group], names: Labels) -> list[Hashable]:
        return sorted(
            names, key=lambda its: next(((run.dim, -run.stride) for run in views.real(group(side, [its]))), ())
        )

    inner = as_stored(first, [its for its in sizes if its not in result and sizes[its] > 1])
    if not inner:  # a matmul would round float32 operands, such as positions and frequencies
        sides = (
            x._replace(view=tuple(group(side, [its]) for its in result)) for x, side in ((left, first), (right, second))
        )
        return combined(program, "multiply", *sides)
    of_first, of_second = ([its for its in result if views.real(side.get(its, ()))] for side in (first, second))
    batch = as_stored(first, [its for its in of_first if its in of_second])
    rows = as_stored(first, [its for its in result if its not in of_second and sizes[its] > 1])
    columns = as_stored(second, [its for its in of_second if its not in batch])
    # The first dim stays one of its own, so that it can stay split.
    lead = [batch[:1], batch[1:]] if batch[1:] else [batch or (rows[:1] if rows[1:] else [])]
    rows = [its for its in rows if its not in lead[0]]
    x = arranged(program, left, tuple(group(first, its) for its in (*lead, rows, inner)))
    other = arranged(program, right, tuple(group(second, its) for its in (*(lead if batch else [[]]), inner, columns)))
    y, order = program.call("matmul", x=x, other=other), [its for names in (*lead, rows, columns) for its in names]
    found = dict(zip(order, views.reshaped(views.plain(y.shape), [sizes[its] for its in order]), strict=True))
    return Tracked(y, tuple(found.get(its, ()) for its in result))


def product(program: Program, left: Tracked, right: Tracked) -> Tracked:
    """torch's `matmul`."""
    first = [*range(2 - len(left.view), 0), "rows", "inner"][-len(left.view) :]
    second = [*range(2 - len(right.view), 0), "inner", "columns"][: None if right.view[1:] else 1]
    result = [
        *range(2 - max(len(first), len(second)), 0),
        *(its for its in ("rows", "columns") if its in first + second),
    ]
    return contracted(program, left, right, (first, second), result)


def transposed(x: Tracked) -> Tracked:
    return x._replace(view=views.moved(x.view, -1, -2))


def softmax(program: Program, x: Tracked, dim: int) -> Tracked:
    if not x.view[dim]:
        return combined(program, "add", combined(program, "multiply", x, 0), 1)
    x = isolated(program, as_floats(program, x), [dim])
    ours = x.value.names[x.view[dim][0].dim or 0]
    return x._replace(value=program.call("softmax", x=x.value, dim=-1 if ours == "features" else ours))


@translates("softmax", "_softmax")
def _softmax(t: Translator, node: Node) -> Tracked:
    return softmax(t.program, t.tracked(node.first), node["dim"])


@translates("log_softmax", "_log_softmax")
def _log_softmax(t: Translator, node: Node) -> Tracked:
    """The logarithm of a softmax would lose the values whose exponentials are too small."""
    program, dims = t.program, [node["dim"] % len(node.shape)]

    def less(x: Tracked, other: Tracked) -> Tracked:
        return combined(program, "subtract", x, other._replace(view=views.expanded(other.view, node.shape)))

    x = less(t.tracked(node.first), reduced(program, "amax", t.tracked(node.first), dims))
    return less(x, each(program, "log", reduced(program, "sum", each(program, "exp", x), dims)))


@translates("baddbmm")
def _scaled_product(t: Translator, node: Node) -> Tracked:
    program = t.program
    y = combined(program, "multiply", product(program, *map(t.tracked, node.args[1:3])), node["alpha"])
    if not node["beta"]:
        return y
    added = combined(program, "multiply", t.tracked(node.first), node["beta"])
    return combined(program, "add", y, added._replace(view=views.expanded(added.view, node.shape)))


@translates("einsum")
def _einsum(t: Translator, node: Node) -> Tracked:
    before, arrow, after = node["equation"].replace(" ", "").partition("->")
    tensors, terms = [t.tracked(its) for its in node["tensors"]], before.split(",")
    after = (
        after if arrow else "..." + "".join(its for its in sorted(before) if its.isalpha() and before.count(its) == 1)
    )
    labels, result = (
        [_labels(term, len(x.view)) for term, x in zip(terms, tensors, strict=True)],
        _labels(after, len(node.shape)),
    )
    x, names = tensors[0], labels[0]
    for place in range(1, len(tensors)):
        later = {its for names in (result, *labels[place + 1 :]) for its in names}
        kept = [its for its in dict.fromkeys([*names, *labels[place]]) if its in later]
        x, names = contracted(t.program, x, tensors[place], (names, labels[place]), kept), kept
    if len(set(names)) < len(names):
        raise Unsupported("it takes a diagonal.")
    x = reduced(t.program, "sum", x, [dim for dim, its in enumerate(names) if its not in result])
    return Tracked(x.value, tuple(x.view[names.index(its)] for its in result), node.site)


def _labels(term: str, rank: int) -> list[Hashable]:
    """The dims of an ellipsis are numbered from its end."""
    before, _, after = term.partition("...")
    return [*before, *range(len(before) + len(after) - rank, 0), *after]
