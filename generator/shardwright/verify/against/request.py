"""What a child process is told of a comparison with the source. These records need neither ttnn nor torch."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from shardwright.errors import ShardwrightError
from shardwright.passes.plan import ModulePlan
from shardwright.steps.records import LayerPlan, Parameter, join_path
from shardwright.target.placement import TensorSpec
from shardwright.verify.budget import TOO_MUCH_MEMORY

if TYPE_CHECKING:
    from shardwright.verify.subject import Subject


class InnerLayer(NamedTuple):
    attribute: str  # its path in the generated class
    name: str  # and in the manifest
    first_input: TensorSpec
    results: tuple[TensorSpec, ...]


@dataclass(frozen=True)
class Against:
    source: str  # as `import` takes it
    is_alone: bool  # no other module is verified, so the names need not match
    is_coarse: bool  # something is held in bfloat8_b
    layers: Mapping[Hashable, tuple[InnerLayer, ...]]  # by the key of each trial


def compared_with(source: str, subject: "Subject", module: ModulePlan, *, is_alone: bool) -> "Subject":
    """Values are the whole point here, so every case gets them, however long that takes."""
    for trial in subject.trials:
        if trial.why_no_values == TOO_MUCH_MEMORY:
            raise ShardwrightError(
                f"comparing `{subject.module}` for input {list(trial.shape)} on mesh `{subject.mesh.name}` would take "
                "several GB of the host's memory. Pass --all-values if it has that, or import a smaller config."
            )
    trials = tuple(replace(its, valued_calls=its.valued_calls or 1, why_no_values=None) for its in subject.trials)
    layers = {trial.key: tuple(_inner_layers(case)) for trial, case in zip(trials, module.cases, strict=True)}
    return replace(subject, trials=trials, against=Against(source, is_alone, _is_coarse(module), layers))


def _inner_layers(layer: LayerPlan, attribute: str = "", name: str = "") -> Iterator[InnerLayer]:
    for child, plan in (step.child for step in layer.steps if step.child):
        paths = join_path(attribute, child.name), join_path(name, child.path)
        yield InnerLayer(*paths, plan.inputs[0].spec, tuple(value.spec for value in plan.outputs))
        yield from _inner_layers(plan, *paths)


def _is_coarse(module: ModulePlan) -> bool:
    layers = {layer for case in module.cases for _, layer in case.walk()}
    weights = (member.dtype for layer in layers for member in layer.members if isinstance(member, Parameter))
    dtypes = {*weights, *(value.spec.dtype for layer in layers for value in layer.outputs)}
    return not dtypes.isdisjoint(("bfloat8_b", "bfloat4_b"))
