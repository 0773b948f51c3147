"""Follows each torch tensor as one of ours under a view, and moves its values when an op needs that."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, groupby
from typing import Any, NamedTuple

import torch

from shardwright.graph.types import TensorType
from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.moves import MAX_RANK, Move, cost, find_moves, rearrangement
from shardwright.importers.traced.nodes import Site
from shardwright.importers.traced.program import Op, Program, Refusal, Value, number_text
from shardwright.importers.traced.stand_ins import MAX_LITERAL_VALUES
from shardwright.importers.traced.views import Run, View
from shardwright.manifest.layer import OwnDType

CANNOT_MOVE = "its input is reshaped or permuted in a way that no function of a manifest follows."


class Tracked(NamedTuple):
    value: Value
    view: View
    site: Site | None = None  # of the last op that changed the view. What moves the values belongs there.

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(views.size_of, self.view))

    @property
    def is_unsettled(self) -> bool:
        """It takes any dims for free, when it is loaded."""
        return self.value.op.sort in ("stored", "literal")


def tracked(value: Value, channels: int = -1) -> Tracked:
    return Tracked(value, views.plain(value.shape, channels))


def unsettled(program: Program, name: str, shape: Sequence[int], content: torch.Tensor | None = None) -> Tracked:
    """A tensor of the checkpoint, or with `content` one that the manifest is to list."""
    op = Op(
        "stored" if content is None else "literal", name, program.site, {}, {"stored": list(shape)}, content=content
    )
    names = (*(f"dim{dim}" for dim in range(len(shape) - 1)), "features")
    (value,) = program.add(op, TensorType(names, tuple(shape) or (1,)))
    return Tracked(value, views.plain(value.shape)[: len(shape)])


def literal(program: Program, tensor: torch.Tensor) -> Tracked:
    least = tensor
    for dim in range(tensor.ndim):
        if (least == least.narrow(dim, 0, 1)).all():
            least = least.narrow(dim, 0, 1)
    x = unsettled(program, "", least.shape, least.clone(memory_format=torch.contiguous_format))
    return x._replace(view=views.expanded(x.view, tensor.shape))


def arranged(program: Program, x: Tracked, goal: View, names: Sequence[str | None] = ()) -> Value:
    """Our tensor whose dims are the groups of `goal`. Each name that is given becomes that dim's."""
    distinct = tuple(map(views.real, goal))
    if any(group and group != views.merged(wanted) for group, wanted in zip(distinct, goal, strict=True)):
        # Each run that repeats first gets a dim of its own.
        parts = [tuple(runs) for group in goal for _, runs in groupby(group, lambda run: run.dim is None)]
        if len(parts) > MAX_RANK:
            raise Unsupported("its input repeats values within too many dims.")
        value = arranged(program, x, tuple(parts))
        view = views.reshaped(views.plain(value.shape), [*map(views.size_of, goal)])
        return arranged(program, Tracked(value, view), view, names)
    if x.is_unsettled:
        value = _settled(program, x.value, distinct, names)
    else:
        value, moves = x.value, find_moves(len(x.value.shape), distinct)
        with program.at(x.site):
            for move in [rearrangement(distinct)] if moves is None else moves:
                value = _moved(program, value, move)
    value = renamed(program, value, names)
    for dim in (dim for dim, group in enumerate(goal) if group and not distinct[dim]):
        value = program.call("expand", x=value, dim=value.names[dim], size=views.size_of(goal[dim]))
    return value


def renamed(program: Program, value: Value, names: Sequence[str | None]) -> Value:
    for dim, name in enumerate(names[:-1]):
        if name and value.names[dim] != name:
            if name in value.names:
                value = program.call("rename", x=value, dim=name, name=_new_name(value))
            value = program.call("rename", x=value, dim=value.names[dim], name=name)
    return value


def regrouped(program: Program, x: Tracked, goal: View) -> Tracked:
    """The same torch tensor, over ours with the dims `goal`, none of which repeats values."""
    view, value = views.rebased(x.view, goal), arranged(program, x, goal)
    return x if value is x.value else Tracked(value, view)


def laid_out(program: Program, x: Tracked, channels: int = -1) -> Value:
    """With all of torch's dims in their order, except that `channels` comes last."""
    goal = views.moved(x.view, channels, -1) if x.view else ((),)
    if len(goal) > MAX_RANK:
        raise Unsupported(f"its input has {len(goal)} dims, and a layer takes {MAX_RANK} at most.")
    is_image = channels == 1 and len(goal) >= 4
    return arranged(program, x, goal, usual_names(len(goal)) if is_image else ())


def usual_names(rank: int) -> tuple[str, ...]:
    return TensorType.of((1,) * rank).names


def groupings(x: Tracked) -> Iterator[View]:
    """Dims that suit the tensor's view, the likeliest first. Some may be out of reach."""
    own, view = views.plain(x.value.shape), tuple(map(views.real, x.view))
    if not x.is_unsettled:
        tokens = views.flat(own[1:-1])
        if len(tokens) > 1 and tokens in view:
            yield own[0], tokens, own[-1]
        yield own
        last = len(own) - 1
        for run in (run for run in chain(*view) if run.dim == last and run.stride > 1):
            yield *own[:-1], (Run(last, run.stride, x.value.shape[-1] // run.stride),), views.whole(last, run.stride)
    framings = []
    for channels in dict.fromkeys([len(view) - 1, *range(1, len(view)), 0]) if view else ():
        others = [group for dim, group in enumerate(view) if dim != channels and (group or dim == 0)]
        if len(others) < MAX_RANK:
            framings.append((*others, view[channels]))
    if x.is_unsettled:
        yield from sorted(framings, key=lambda goal: not goal[-1]) or [((),)]
    else:
        yield from sorted(framings, key=lambda goal: cost(len(own), goal))


def isolated(program: Program, x: Tracked, dims: Sequence[int], *, as_features: bool = False) -> Tracked:
    """Over a tensor in which each of these torch dims is a whole dim."""
    wanted = [views.real(x.view[dim]) for dim in dims]
    if any(group != x.view[dim] for group, dim in zip(wanted, dims, strict=True)):
        x = spelt_out(program, x, dims)
        wanted = [x.view[dim] for dim in dims]
    for goal in groupings(x):
        if all(group in goal for group in wanted if group) and (not as_features or goal[-1] == wanted[-1]):
            with suppress(Unsupported):
                return regrouped(program, x, goal)
    raise Unsupported(CANNOT_MOVE)


def settled(program: Program, x: Tracked) -> Tracked:
    return isolated(program, x, ()) if x.is_unsettled else x


def spelt_out(program: Program, x: Tracked, dims: Sequence[int]) -> Tracked:
    """With the values that these torch dims repeat really copied."""
    copied = {dim % len(x.view) for dim in dims}
    view = [group if dim in copied else views.real(group) for dim, group in enumerate(x.view)]
    last = len(x.value.shape) - 1
    holders = [dim for dim, group in enumerate(view) if any(run.dim == last for run in group)]
    for channels in dict.fromkeys([*holders, len(view) - 1]):
        order = [*(dim for dim, group in enumerate(view) if dim != channels and (group or dim == 0)), channels]
        with suppress(Unsupported):
            value = arranged(program, x, tuple(view[dim] for dim in order))
            groups = dict(zip(order, views.plain(value.shape), strict=True))
            return Tracked(value, tuple(groups.get(dim) or views.repeated(size) for dim, size in enumerate(x.shape)))
    raise Unsupported(CANNOT_MOVE)


def conformed(base: Tracked, other: View, *, skip: int | None = None) -> View:
    """The runs of `other`, a view of the same torch shape, that meet each dim of `base`'s tensor."""
    found: list[list[tuple[Run, Run]]] = [[] for _ in base.value.shape]
    for dim, groups in enumerate(zip(base.view, other, strict=True)):
        for ours, theirs in views.paired(*groups) if dim != skip else ():
            if ours.dim is not None:
                found[ours.dim].append((ours, theirs))
            elif theirs.dim is not None:
                raise Unsupported("each of its tensors has a dim that the other lacks.")
    return tuple(views.merged(run for _, run in sorted(pairs, key=lambda pair: -pair[0].stride)) for pairs in found)


def _moved(program: Program, value: Value, move: Move) -> Value:
    options, members = dict(move.options), program.members
    if move.function == "to_tokens":
        if source := value.made_by("to_image"):
            return source["x"]  # type: ignore[no-any-return]
        program.images[members, value.shape[1:-1]] = value
    elif move.function == "to_image":
        # With the size of an image in place of numbers, one `forward` serves every resolution.
        if like := program.images.get((members, tuple(options.values()))):
            options = {"height": like}
    elif move.function == "split_features":
        options["name"] = _new_name(value)
    elif move.function == "select":
        options["dim"] = value.names[options["dim"]]
    return program.call(move.function, x=value, **options)


def _new_name(value: Value) -> str:
    usual = {1: ["batch"], 2: ["sequence"]}.get(len(value.names), [])
    return next(name for name in (*usual, "part", *(f"part{n}" for n in range(2, 9))) if name not in value.names)


def _settled(program: Program, value: Value, goal: View, names: Sequence[str | None]) -> Value:
    shape = tuple(map(views.size_of, goal))
    named = tuple(
        name or usual for name, usual in zip(names or [None] * len(goal), usual_names(len(goal)), strict=True)
    )
    its_type = TensorType(named if len(set(named)) == len(named) else usual_names(len(goal)), shape)
    fields: dict[str, Any] = {"shape": written_shape(its_type)}
    runs, op = list(chain(*goal)), value.op
    if op.sort == "literal":
        strides = [run.stride * op.content.stride(run.dim) for run in runs]
        content = op.content.as_strided([run.size for run in runs], strides).flatten()
        return constant(program, content, its_type)
    if op.name in program.parameters:
        if program.parameters[op.name][0] != goal:
            return arranged(program, *_from_earlier(program, op.name, goal))
        return program.parameters[op.name][1]
    order = [dim for dim, _ in groupby(run.dim for run in runs)]
    if len(views.merged(runs)) > len(set(order)):
        raise Unsupported(f"it needs the values of `{op.name}` in an order that no permutation of its dims gives.")
    if op.fields["stored"] != list(shape) or order != sorted(order):  # type: ignore[type-var]
        fields["stored"] = op.fields["stored"]
    if order != sorted(order):  # type: ignore[type-var]
        fields["permute"] = [dim for dim in range(len(value.shape)) if dim not in order] + order
    (made,) = program.add(Op("parameter", op.name, program.site_for(op.name), {}, fields), its_type)
    program.parameters[op.name] = goal, made
    return made


def _from_earlier(program: Program, name: str, goal: View) -> tuple[Tracked, View]:
    """A parameter is loaded once. Another use takes it from there."""
    earlier, value = program.parameters[name]
    view = views.rebased(goal, earlier)
    return Tracked(value, view), view


def constant(program: Program, content: torch.Tensor, its_type: TensorType, dtype: OwnDType | None = None) -> Value:
    op = Op("constant", "", program.site, {}, {"shape": written_shape(its_type)}, content=content)
    if content.numel() > MAX_LITERAL_VALUES:
        cause = (
            f"it computes a table of {content.numel():,} values, and a manifest lists {MAX_LITERAL_VALUES:,} at most."
        )
        op.refusal = Refusal(program.site, "", f"{cause} Keep the table in a buffer.")
    else:
        values = content.tolist() if dtype == "ids" else [float(f"{its:.9g}") for its in content.float().tolist()]
        for its in values:
            number_text(its)  # it refuses a number that a manifest cannot have
        op.fields["values"] = values if len(set(values)) > 1 else values[0]
    if dtype:
        op.fields["dtype"] = dtype
    return program.add(op, replace(its_type, dtype=dtype) if dtype else its_type)[0]


def written_shape(its_type: TensorType) -> list[int] | dict[str, int]:
    return list(its_type.shape) if its_type.names == usual_names(len(its_type.shape)) else its_type.sizes
