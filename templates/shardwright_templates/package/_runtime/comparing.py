"""Compares a torch module with what a layer was planned for. Weights of equal shapes do not make equal layers.

The table says which torch module holds each of our tensors. Ops without weights are compared by name where they have
one, and by their place in an `nn.Sequential`. What a hand-written `forward` does cannot be seen.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .._checkpoint import Source, Table, common_parent, join
from .._torch_settings import (
    BEYOND_ATTENTION,
    Settings,
    activations_in,
    alters_its_weight,
    any_number,
    attention_settings,
    has_no_effect,
    output_factors,
    relative_bias_settings,
    settings_of,
    stores_gate_second,
    weightless_head_norms,
)
from . import members
from .errors import LoadingError
from .reading import locate

_SHOWN = 6
_FOLDED = "folded"  # under this, a conv has the tensors and the settings of its batch norm
_POINTWISE = {"kernel_size": (1, 1), "stride": (1, 1), "padding": (0, 0, 0, 0), "groups": 1}
_DOUBLING = {"kind": "upsample", "scale_factor": (2, 2), "mode": "nearest"}  # that a conv has taken in


@dataclass(frozen=True, eq=False)
class _Op:
    settings: Mapping[str, Any]
    place: str | None = None  # the name of the torch module that holds its weights


def compare(layer: Any, module: nn.Module, state_dict: Mapping[str, torch.Tensor]) -> None:
    faults = list(dict.fromkeys(_Comparison(layer, module, state_dict).faults()))
    if faults:
        more = f"; and {len(faults) - _SHOWN} more" if len(faults) > _SHOWN else ""
        raise LoadingError(
            f"{type(layer).__name__} was planned for another module than this {type(module).__name__}: "
            f"{'; '.join(faults[:_SHOWN])}{more}. Change the manifest, and generate again. "
            "If the difference is meant, use `from_state_dict`."
        )


class _Comparison:
    def __init__(self, root: Any, module: nn.Module, state_dict: Mapping[str, torch.Tensor]) -> None:
        self._layers = dict(members.generated_layers(root))
        self._modules = dict(module.named_modules(remove_duplicate=False))
        self._sources, _ = locate(root._table, state_dict)
        self._is_loadable = all(entry.optional or path in self._sources for path, entry in root._table.entries.items())
        self._ignores = root._table.ignores
        self._borrowed = _borrowed(root._table, self._sources)
        self._follows_forward = root.TORCH is not None  # as an imported module does
        self._written_out: Mapping[str, Mapping[str, Any]] = root.TORCH.written_out if root.TORCH else {}
        self._pads: dict[str, Settings] = {}  # by the place of the conv that follows

    def faults(self) -> Iterator[str]:
        if not self._is_loadable:  # loading will say what is missing
            return
        ops = list(self._ops())
        graphs = [layer.SETTINGS for layer in self._layers.values() if layer.SETTINGS.get("kind") == "graph"]
        for place in () if graphs else self._chains():  # a graph's layers are in no one order
            yield from self._chain_faults(place, ops)
        for prefix, layer in self._layers.items():
            kind = layer.SETTINGS.get("kind")
            if kind == "attention":
                yield from self._attention_faults(prefix, layer)
            elif kind == "mlp":
                yield from self._mlp_faults(prefix, layer.SETTINGS)
            elif kind in ("graph", "sequential"):
                yield from self._named_faults(prefix, layer.SETTINGS["weightless"])
            elif kind and layer.CHECKPOINT.tensors:
                anchor = "weight" if "weight" in layer.CHECKPOINT.tensors else next(iter(layer.CHECKPOINT.tensors))
                yield from self._tensor_faults(prefix + anchor, layer.SETTINGS)
                if _FOLDED in layer.SETTINGS:
                    yield from self._tensor_faults(f"{prefix}{_FOLDED}.running_var", layer.SETTINGS[_FOLDED])
        ours = {op.settings["function"] for op in ops if op.settings["kind"] == "activation"}
        ours.update(function for graph in graphs for function in graph["activations"])
        for place, function in self._activations(""):
            if function not in ours and function != self._written(place).get("activation"):
                yield _fault(place, "activation", function, " and ".join(sorted(ours)) or None)
        for place, module in self._modules.items():
            for name, factor in output_factors(module).items():
                if factor != (planned := self._written(place).get(name, 1)) and not self._ignores(f"{place}.weight"):
                    yield _fault(place, name, factor, planned)

    def _written(self, place: str) -> Mapping[str, Any]:
        return self._written_out.get(place, self._written_out.get(any_number(place), {}))

    def _ops(self) -> Iterator[_Op]:
        """What the layer computes, in order, with each activation as an op of its own."""
        upsampled: set[str] = set()
        for prefix, layer in self._layers.items():
            settings = layer.SETTINGS
            upsampled.update(f"{prefix}{name}." for name in settings.get("upsampled", ()))
            if prefix in upsampled:
                yield _Op(_DOUBLING)
            if layer.CHECKPOINT.tensors:
                folded = [key for key in layer.CHECKPOINT.tensors if key.startswith(f"{_FOLDED}.")]
                yield _Op(settings, self._place(prefix + key for key in layer.CHECKPOINT.tensors if key not in folded))
                if _FOLDED in settings:
                    yield _Op(settings[_FOLDED], self._place(prefix + key for key in folded))
            elif settings.get("kind") not in (None, "graph", "mlp", "sequential"):
                yield _Op(settings)
            if settings.get("activation") and settings["kind"] != "mlp":
                yield _Op({"kind": "activation", "function": settings["activation"]})

    def _place(self, paths: Iterator[str]) -> str:
        return common_parent(self._name(path) for path in paths if path in self._sources)

    def _name(self, path: str) -> str:
        """As if the module held it, where a parametrization does."""
        name = self._sources[path].name
        return name.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        )

    def _place_of_layer(self, prefix: str) -> str:
        return self._place(path for path in self._sources if path.startswith(prefix))

    def _tensor_faults(self, path: str, ours: Mapping[str, Any]) -> Iterator[str]:
        """Of the torch module that holds the tensor at `path`."""
        source = self._sources[path]
        place, _, leaf = self._name(path).rpartition(".")
        if leaf != path.rpartition(".")[2] or place not in self._modules:
            return
        theirs, ours = settings_of(self._modules[place]), {**ours, "transposed": source.form.transposed}
        module = self._modules[place]
        if planned := {name: its for name, its in self._written(place).items() if name in theirs}:
            # `forward` uses the module's tensors in its own way, beside any calls of the module.
            yield from (_fault(place, name, theirs[name], its) for name, its in planned.items() if theirs[name] != its)
            if "kind" in planned and planned["kind"] != ours["kind"]:
                return
            theirs = {name: its for name, its in theirs.items() if name not in planned}
        elif path in self._borrowed:
            return
        if not self._follows_forward and alters_its_weight(module):
            subject = f"`{place}`" if place else "it"
            yield f"{subject} computes with another weight than it stores, so store the computed one"
        if self._follows_forward and isinstance(module, nn.Embedding) and module.max_norm is None:
            theirs["kind"] = "embedding"  # what a subclass adds to the lookup is in the graph
        if "max_distance" in ours:  # the attention that holds the table has its settings
            theirs |= relative_bias_settings(self._modules[place.rpartition(".")[0]])
        if {theirs.get("kind"), ours["kind"]} == {"linear", "conv2d"}:
            theirs, ours = {**_POINTWISE, **theirs, "kind": "conv2d"}, {**_POINTWISE, **ours, "kind": "conv2d"}
        if (pad := self._pads.get(place)) and theirs.get("padding") and any(pad["padding"]):
            theirs["padding"] = tuple(map(sum, zip(pad["padding"], theirs["padding"], strict=True)))
            theirs["padding_mode"] = " and ".join(
                sorted({pad["padding_mode"], theirs.get("padding_mode") or pad["padding_mode"]})
            )
        elif (sides := ours.get("padding")) and sides[::2] != sides[1::2] and not any(theirs.get("padding", ())):
            theirs.pop("padding", None)  # torch's conv cannot pad unevenly, so its caller does
        yield from _differences(place, theirs, ours)

    def _attention_faults(self, prefix: str, layer: Any) -> Iterator[str]:
        ours = {**BEYOND_ATTENTION, **layer.SETTINGS}
        if ours.get("rope_theta"):
            ours.setdefault("rope_pairs", "halves")
        for key, shape in layer.CHECKPOINT.tensors.items():
            if key.endswith(".weight"):
                part = {"kind": "linear"} if len(shape) == 2 else {"kind": "rms_norm", **ours["qk_norm"]}
                yield from self._tensor_faults(prefix + key, part)
        if not layer.CHECKPOINT.tensors:
            return
        # BERT keeps the heads with the first three projections, and the fourth apart.
        first = prefix + next(iter(layer.CHECKPOINT.tensors))
        whole, inner = self._place(prefix + key for key in layer.CHECKPOINT.tensors), self._place(iter([first]))
        for place in {whole, max(whole, inner.rpartition(".")[0], key=len)} & self._modules.keys():
            theirs = attention_settings(self._modules[place])
            compared_elsewhere = {"activation", *output_factors(self._modules[place])}
            for name, planned in self._written(place).items():
                if name not in compared_elsewhere and (its := theirs.pop(name, None)) != planned:
                    yield _fault(place, name, its, planned)
            for name in weightless_head_norms(self._modules[place]):
                yield f"`{join(place, name)}` is a norm without weights, which `attention` does not have"
            # Further in, a `sequential` may add the residual.
            is_module = not prefix or (prefix == "layer." and not self._layers[""].SETTINGS)  # the latter: on images
            if is_module and getattr(self._modules[place], "residual_connection", False):
                yield _fault(place, "residual_connection", True, "has no `sequential` with `residual`")
            window, longest = theirs.pop("sliding_window", None), ours.get("longest_input", math.inf)
            if min(window or longest, longest) != (ours.get("sliding_window") or longest):
                yield _fault(place, "sliding_window", window, ours.get("sliding_window"))
            if "scale" in theirs and "scale" in ours and math.isclose(theirs["scale"] ** 2, ours["scale"]):
                del theirs["scale"]  # it scales queries and keys alike
            yield from _differences(place, theirs, ours)

    def _mlp_faults(self, prefix: str, ours: Mapping[str, Any]) -> Iterator[str]:
        theirs = dict(self._activations(self._place_of_layer(prefix)))
        if theirs and ours["activation"] not in theirs.values():
            yield _fault(next(iter(theirs)), "activation", next(iter(theirs.values())), ours["activation"])
        if (gate := self._sources.get(f"{prefix}gate_proj.weight")) and gate.parts:
            place = gate.name.rpartition(".proj.")[0]
            order = [part for part, _ in gate.stored_parts]
            if place in self._modules and stores_gate_second(self._modules[place]) and order[0] == "gate_proj":
                yield _fault(place, "order", order[::-1], order)

    def _named_faults(self, prefix: str, weightless: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
        children = {path.removeprefix(prefix).partition(".")[0] for path in self._sources if path.startswith(prefix)}
        parts = self._place_of_layer(prefix).split(".")
        # With one child that has weights, the place that they share may be that child's and not the block's.
        ends = (len(parts), len(parts) - 1) if len(children) == 1 else (len(parts),)
        for name, ours in weightless.items() if children or not prefix else ():
            places = (join(*parts[:end], name) for end in ends)
            place = next((place for place in places if place in self._modules), None)
            if place and not _is_chain(self._modules[place.rpartition(".")[0]]):
                module = self._modules[place]
                theirs = {"kind": type(module).__name__} if has_no_effect(module) else settings_of(module)
                yield from _differences(place, theirs, ours)

    def _activations(self, under: str) -> Iterator[tuple[str, str]]:
        for place, module in self._modules.items():
            if (not under or f"{place}.".startswith(f"{under}.")) and not self._ignores(f"{place}.weight"):
                yield from ((join(place, name), function) for name, function in activations_in(module).items())

    def _chains(self) -> Iterator[str]:
        """The outermost `nn.Sequential`s. A lone op without weights counts as one."""
        for place, module in self._modules.items():
            if place:
                is_start = _is_chain(module) and not _is_chain(self._modules[place.rpartition(".")[0]])
            else:
                is_start = _is_chain(module) or not self._sources
            if is_start and not self._ignores(f"{place}.weight"):
                yield place

    def _links(self, place: str) -> Iterator[str]:
        if not _is_chain(module := self._modules[place]):
            yield from () if has_no_effect(module) else (place,)
            return
        for name in module._modules:
            yield from self._links(join(place, name))

    def _chain_faults(self, chain: str, ops: Sequence[_Op]) -> Iterator[str]:
        """Between two ops with weights, both sides must have the same ops without."""
        weighted = [(index, op.place) for index, op in enumerate(ops) if op.place is not None]
        if any(f"{chain}.".startswith(f"{place}.") or not place for _, place in weighted):
            return  # it lies within one of our ops
        gap: list[tuple[str, Settings]] = []
        start, is_exact = (None, False) if chain else (0, True)
        for place in self._links(chain):
            inside = [(index, its) for index, its in weighted if f"{its}.".startswith(f"{place}.")]
            if not inside:
                theirs = settings_of(self._modules[place])
                gap += [(place, theirs)] if "kind" in theirs else []
                is_exact &= "kind" in theirs
                continue
            (first, its), is_bare = inside[0], all(its == place for _, its in inside)
            if gap and "padding_mode" in gap[-1][1] and is_bare and ops[first].settings["kind"] in ("conv1d", "conv2d"):
                self._pads[its] = gap.pop()[1]
            before = max((index + 1 for index, _ in weighted if index < first), default=0)
            if start is not None and start > first:
                yield f"`{place}` comes later than in the manifest"
            else:
                yield from _gap_faults(
                    gap, ops[before:first], is_exact and is_bare and start == before, f"before `{place}`"
                )
            gap, start, is_exact = [], inside[-1][0] + 1, is_bare
        if start is None:
            yield from _gap_faults(gap, [op for op in ops if op.place is None], False, f"in `{chain}`")
        else:
            end = min((index for index, _ in weighted if index >= start), default=len(ops))
            yield from _gap_faults(gap, ops[start:end], is_exact and not chain, "at its end")


def _borrowed(table: Table, sources: Mapping[str, Source]) -> set[str]:
    """Tied tensors that have no module of their own, and lie in one that another layer is compared with."""
    guests = {path for path in sources if any(its.standing == "own" for its in table.entries[path].sources)}
    hosts = {source.name for path, source in sources.items() if path not in guests or source.standing == "own"}
    return {path for path in guests if sources[path].standing != "own" and sources[path].name in hosts}


def _is_chain(module: nn.Module) -> bool:
    return type(module).forward is nn.Sequential.forward


def _gap_faults(gap: Sequence[tuple[str, Settings]], ops: Sequence[_Op], is_exact: bool, where: str) -> Iterator[str]:
    """Unless `is_exact`, code that we cannot see may do more there."""
    ours = [op.settings for op in ops]
    if any(settings["kind"] in ("halo", "reshard") for settings in ours):  # torch has no such ops
        return
    if len(gap) == len(ours):
        for (place, theirs), settings in zip(gap, ours, strict=True):
            yield from _differences(place, theirs, settings)
        return
    remaining = iter(ours)
    if is_exact or not all(any(not list(_differences("", theirs, op)) for op in remaining) for _, theirs in gap):
        yield f"it has {_listed([theirs for _, theirs in gap])} {where}, and the manifest {_listed(ours)}"


def _listed(ops: Sequence[Mapping[str, Any]]) -> str:
    return ", ".join(op.get("function", op["kind"]) for op in ops) or "nothing"


def _differences(place: str, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> Iterator[str]:
    names = ["kind"] if theirs.get("kind", ours["kind"]) != ours["kind"] else [name for name in theirs if name in ours]
    for name in names:
        one, other = theirs[name], ours[name]
        is_close = isinstance(other, float) and isinstance(one, int | float) and math.isclose(one, other, rel_tol=1e-4)
        if one != other and not is_close:
            yield _fault(place, name, one, other)


def _fault(place: str, name: str, theirs: object, ours: object) -> str:
    def show(value: object) -> str:
        text = str(list(value) if isinstance(value, tuple) else value).replace("'", "")
        return text.lower() if value is None or isinstance(value, bool) else text

    return f"{f'`{place}`' if place else 'it'} has `{name}` {show(theirs)}, and the manifest {show(ours)}"
