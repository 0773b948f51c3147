"""The module classes at which tracing stops, each with the rule that gives its layer."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import torch


class Unsupported(Exception):
    """No manifest can say this. The message says why, and the importer adds the module's path."""


class Layer:
    """A module's call, as a layer of the manifest: its fields, and its input tensors in order.

    `channels` is the dim at which torch's tensors have their features, in the inputs and in the results.
    """

    def __init__(self, fields: Mapping[str, Any], *inputs: "torch.Tensor", channels: int = -1) -> None:
        self.fields, self.inputs, self.channels = dict(fields), inputs, channels


Rule = Callable[..., Any]  # gives a Layer, None, or the result as other torch code computes it
AnyRule = TypeVar("AnyRule", bound=Rule)

_RULES: dict[type | str, Rule] = {}


def register(*classes: type | str) -> Callable[[AnyRule], AnyRule]:
    """A decorator. The rule gets the module and the arguments of its call, and may return None to be traced into.

    A class may be given by its dotted name, which imports nothing.
    """

    def add(rule: AnyRule) -> AnyRule:
        _RULES.update(dict.fromkeys(classes, rule))
        return rule

    return add


def rule_for(cls: type) -> Rule | None:
    """A subclass has its base's rule, unless it has a `forward` of its own."""
    for base in cls.__mro__:
        if rule := _RULES.get(base) or _RULES.get(f"{base.__module__}.{base.__qualname__}"):
            return rule
        if "forward" in vars(base):
            break
    return None
