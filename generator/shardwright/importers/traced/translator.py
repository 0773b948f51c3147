"""Turns a trace into a program, op by op. An op that cannot be translated counts only if a result depends on it."""

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from shardwright.graph.types import TensorType
from shardwright.importers.known import Unsupported
from shardwright.importers.traced import views
from shardwright.importers.traced.arranging import Tracked, literal, unsettled
from shardwright.importers.traced.nodes import Node, Site, Trace, ancestors, join
from shardwright.importers.traced.program import Op, Program, Refusal, Value
from shardwright.importers.traced.stand_ins import MAX_LITERAL_VALUES

Rule = Callable[["Translator", Node], Any]
RULES: dict[str, Rule] = {}

DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
CASTS = ("to", "_to_copy", "type_as")
COPIES = ("alias", "clone", "contiguous", "detach", "lift_fresh_copy", "resolve_conj")
HIDDEN = -1e9  # in place of minus infinity among a softmax's inputs, since a manifest's numbers are finite
_LOWEST = -3e38
_SOFTMAXES = ("softmax", "_softmax", "scaled_dot_product_attention")
_BEFORE_SOFTMAX = (
    *("add", "masked_fill", "where", "triu", "tril", "cat", "pad", "slice", "repeat", "repeat_interleave", "baddbmm"),
    *("view", "reshape", "unsqueeze", "expand", "max", "maximum", *CASTS, *COPIES),
)
_SHAPE_ONLY = (
    "zeros_like",
    "ones_like",
    "full_like",
    "empty_like",
    "new_zeros",
    "new_ones",
    "new_full",
    "new_empty",
    "zero",
)


def translates(*ops: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return add


class Missing(NamedTuple):
    """The result of a refused op, or of one that depends on such."""

    value: Value


class Blocked(Exception):
    """An operand is missing, so nothing can be said of this op."""


class Translator:
    def __init__(
        self, trace: Trace, program: Program, inputs: Mapping[Node, Tracked], plain_sites: Container[Site] = ()
    ) -> None:
        """At `plain_sites`, rotary embeddings stay arithmetic."""
        self.trace, self.program, self.plain_sites = trace, program, plain_sites
        # Of each node: a Tracked, a Missing, a torch tensor if it depends on no input or weight, or a list of those.
        self.found: dict[Node, Any] = dict(inputs)
        self.starts: dict[Node, frozenset[Node | None]] = {}  # the inputs that it depends on, and None for weights
        self.recognised: dict[object, Any] = {}  # what rules have worked out, and may need again
        self.side_effects: list[Value] = []  # refused even if no result depends on them

    def run(self) -> None:
        for node in self.trace.nodes:
            self.program.site = node.site
            own: Any = {"input": [node], "stored": [None]}.get(node.op, [])
            self.starts[node] = frozenset(own).union(*(self.starts[its] for its in _read_inputs(node)))
            if node.op == "known" and not self.starts[node]:  # a layer of constants is still run on the chips
                self.starts[node] = frozenset([None])
            if node.is_in_place:
                cause = "it changes a tensor of the model, and an imported module keeps nothing between calls."
                self.found[node] = self.missing(node.site, f"{node.op}_", cause)
                self.side_effects.append(self.found[node].value)
            elif node not in self.found:
                self.found[node] = self._translated(node)

    def tracked(self, node: Any, channels: int | None = None) -> Tracked:
        """A layer says where it expects its `channels`. It can then be checked even if its operand is missing."""
        found = self.found[node] if isinstance(node, Node) else torch.as_tensor(node)
        if isinstance(found, Missing):
            if channels is None or not 0 < len(node.shape) <= 5:
                raise Blocked
            shape = tuple(map(views.size_of, views.moved(views.plain(node.shape), channels, -1)))
            op = Op("refused", "", node.site, {"x": found.value})
            return Tracked(self.program.add(op, TensorType.of(shape))[0], views.plain(shape, channels))
        if isinstance(found, Tracked):
            return found
        if not isinstance(node, Node):
            return literal(self.program, found)
        tensor = torch.as_tensor(found)
        if tensor.is_floating_point() and (tensor < _LOWEST).any() and _ends_in_softmax(node):
            tensor = tensor.clamp(min=HIDDEN)
        x = literal(self.program, tensor)
        return x if x.value.type.size <= MAX_LITERAL_VALUES else self._replayed(node) or x

    def finite(self, number: float, reader: Node) -> float:
        return HIDDEN if number < _LOWEST and _ends_in_softmax(reader) else number

    def constant(self, node: Any) -> torch.Tensor | None:
        found = self.found[node] if isinstance(node, Node) else node
        return torch.as_tensor(found) if isinstance(found, torch.Tensor | int | float) else None

    def number(self, node: Any) -> float | None:
        """If all its values are that."""
        if isinstance(node, int | float):
            return node
        tensor = self.constant(node)
        if tensor is None or tensor.is_complex() or not tensor.numel() or tensor.min() != tensor.max():
            return None
        return float(f"{float(tensor.min()):.9g}")

    def evaluate(self, node: Node, given: Mapping[Node, torch.Tensor]) -> torch.Tensor:
        """Really computes a node that depends only on `given` and on constants."""
        values: dict[Node, Any] = {}
        for its in ancestors(node, lambda its: its in given or not self.starts[its]):
            if its not in given and its.op in ("input", "stored", "known"):
                raise Unsupported("its operand is computed in a way that the importer cannot follow.")
            if its in given or not self.starts[its]:
                if isinstance(found := given.get(its, self.found[its]), Missing):
                    raise Blocked
                values[its] = found
            else:
                values[its] = its.run(values)
        result: torch.Tensor = values[node]
        return result

    def weightless_path(self, node: Node, name: str) -> str:
        """The module's, if this op is all that it does."""
        path = node.site.path
        module = self.trace.modules.get(path)
        is_alone = module is not None and not module._modules and type(module).forward.__module__.startswith("torch.")
        return path if path and is_alone else join(path, name)

    def missing(self, site: Site, op: str, cause: str, *operands: Node) -> Missing:
        found = (self.found[its] for its in operands)
        items = (item for its in found for item in (its if isinstance(its, list) else [its]))
        values = [item.value for item in items if isinstance(item, Tracked | Missing)]
        made = Op("refused", "", site, {"tensors": values}, refusal=Refusal(site, op, cause) if cause else None)
        return Missing(self.program.add(made, TensorType.of((1,)))[0])

    def _translated(self, node: Node) -> Any:
        try:
            if node.op == "stored":
                return unsettled(self.program, node.target, node.shape) if node.users else None
            if node.op == "literal":
                return self._literal(node)
            if node.op == "getitem":
                whole = self.found[node.first]
                return whole if isinstance(whole, Missing) else whole[node.args[1]]
            if self._is_constant(node):
                return self._computed(node)
            if node.op not in RULES:
                raise Unsupported("a manifest has no layer or function for this.")
            return _checked(node, RULES[node.op](self, node))
        except Blocked:
            cause = ""
        except Unsupported as error:
            cause = str(error)
        return self.missing(node.site, "" if node.op in ("known", "literal") else node.op, cause, *node.inputs)

    def _replayed(self, node: Node) -> Any:
        """A constant that is too large to list, as the ops that make it from smaller ones, if a manifest has those."""
        if node.op == "getitem":
            return (parts := self._replayed(node.first)) and parts[node.args[1]]
        if (key := (node, "replayed")) not in self.recognised:
            self.recognised[key] = None
            with suppress(Blocked, Unsupported), self.program.at(node.site):
                if node.op in RULES:
                    self.recognised[key] = _checked(node, RULES[node.op](self, node))
        return self.recognised[key]

    def _literal(self, node: Node) -> Any:
        if node.target.is_meta:
            raise Unsupported(
                "it reads a tensor that is on the meta device and in no checkpoint. "
                "Build the model under `shardwright.importers.without_weights()`, which keeps such tensors."
            )
        return node.target.detach().cpu().clone() if node.users else None

    def _is_constant(self, node: Node) -> bool:
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.op == "known" or (is_random and not (node.op in DROPOUTS and not node["train"])):
            return False
        return not self.starts[node] and not any(isinstance(self.found[its], Missing) for its in _read_inputs(node))

    def _computed(self, node: Node) -> Any:
        values = {its: self.found[its] for its in _read_inputs(node)}
        values |= {
            its: torch.zeros((), dtype=its.example.dtype).expand(its.shape) for its in {*node.inputs} - {*values}
        }
        try:
            result = node.run(values)
        except Exception as error:
            raise Unsupported(f"it fails on its constants: {error}") from error
        return list(result) if isinstance(result, tuple) else result


def _read_inputs(node: Node) -> tuple[Node, ...]:
    """Those whose values count."""
    if node.op in _SHAPE_ONLY:
        return ()
    if node.op in ("copy", "fill"):
        return tuple(its for its in node.args[1:2] if isinstance(its, Node))
    return node.inputs[:1] if node.op in ("expand_as", "view_as", "reshape_as", "type_as") else node.inputs


def _ends_in_softmax(node: Node) -> bool:
    """Whether its values count only as a softmax's inputs, where any very low number does the same."""
    return bool(node.users) and all(
        its.op in _SOFTMAXES or (its.op in _BEFORE_SOFTMAX and _ends_in_softmax(its)) for its in node.users
    )


def _checked(node: Node, result: Any) -> Any:
    if isinstance(result, Tracked) and result.shape != node.shape:
        raise Unsupported(f"torch gives {list(node.shape)} here, and the manifest would give {list(result.shape)}.")
    return result


def before_copies(node: Any) -> Any:
    """The node of which this one is a copy, in the same or another dtype of floats."""
    while isinstance(node, Node) and (
        node.op in COPIES
        or (node.op in DROPOUTS and not node["train"])
        or (node.op in CASTS and node.example.is_floating_point() and node.first.example.is_floating_point())
    ):
        node = node.first
    return node
