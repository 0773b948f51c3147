"""Weights and inputs on which a mistake shows, and what torch makes of them."""

import math
from dataclasses import dataclass

import torch
from safetensors import safe_open

from shardwright.graph.types import TensorType
from shardwright.manifest.kinds import GraphSpec, SequentialSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.target.placement import Shape
from shardwright.verify.reference import evaluate
from shardwright.verify.reference.scope import Results, Scope
from shardwright.verify.subject import Subject, Trial
from shardwright.verify.tolerance import has_four_bits

FEW_VALUES = 32  # below this, a whole result may be near 0 by chance, while its rounding errors are as large as ever
OTHER_INPUTS = 8


@dataclass(frozen=True)
class Example:
    inputs: dict[str, torch.Tensor]
    expected: Results
    usual_sizes: dict[str, float]  # of each result that has few values: its root mean square for other inputs


class Examples:
    """`state` holds the weights, which are drawn as the first example is made unless they were given."""

    def __init__(self, subject: Subject, state: dict[str, torch.Tensor], seed: int) -> None:
        self.state = state
        self._subject = subject
        self._generator = torch.Generator().manual_seed(seed)
        self.has_state = _has_state(subject.spec)

    def make(self, trial: Trial, *, small: bool = False) -> Example:
        """`small` makes the input so faint that a norm's eps counts as much as it does.

        With state, the results are those of a second call with the same inputs.
        """
        inputs, expected = self._draw(trial, small, self._generator)
        few = [name for name, result in expected.items() if result.numel() < FEW_VALUES]
        apart = torch.Generator().manual_seed(self._generator.initial_seed() + 1)
        others = [self._draw(trial, small, apart)[1] for _ in range(OTHER_INPUTS if few else 0)]
        drawn = {name: torch.stack([other[name] for other in others]).float() for name in few}  # some are ids
        sizes = {name: float(values.square().mean().sqrt()) for name, values in drawn.items()}
        return Example(inputs, expected, sizes)

    def _draw(self, trial: Trial, small: bool, generator: torch.Generator) -> tuple[dict[str, torch.Tensor], Results]:
        spec = self._subject.spec
        first, *declared = spec.signature.inputs
        shapes = {first: trial.shape, **{name: trial.more_shapes[name] for name in declared if spec.kind == "graph"}}
        scale = _faintness(spec) if small else 1
        inputs = {name: (_uneven_input(shape, generator) * scale).bfloat16().float() for name, shape in shapes.items()}
        inputs |= {name: _own_input(its, generator) for name, its in trial.types.items() if its.dtype}
        scope = Scope(self.state, generator, inputs, self._subject.chips, has_four_bits=has_four_bits(spec))
        with torch.no_grad():
            results = [evaluate(spec, inputs[first], scope) for _ in range(1 + self.has_state)]
        return scope.inputs, results[-1]


def _own_input(its_type: TensorType, generator: torch.Generator) -> torch.Tensor:
    """Valid ids, a mask that hides scattered tokens but never the first, or values that bfloat16 cannot hold."""
    if its_type.dtype == "ids":
        return torch.randint(its_type.limit or 50_000, its_type.shape, generator=generator)
    draws = torch.rand(its_type.shape, generator=generator)
    if its_type.dtype == "mask":
        return (draws < 0.6).float().index_fill(-1, torch.tensor(0), 1)
    return draws * (its_type.limit or 1)


def _uneven_input(shape: Shape, generator: torch.Generator) -> torch.Tensor:
    """Its spread and mean change along every dim. Else one chip's statistics would pass for those of all."""
    x = torch.randn(shape, generator=generator)
    for dim, length in enumerate(shape):
        ramp = torch.linspace(0.3, -0.3, length).reshape(length, *[1] * (len(shape) - dim - 1))
        x.mul_(1 - ramp).add_(ramp + 0.05)
    return x


def read_weights(subject: Subject) -> dict[str, torch.Tensor]:
    state = {}
    for key, place in subject.stored.items():
        if place is None:
            state[key] = torch.zeros(subject.weight_shapes[key])
        else:
            with safe_open(place[0], "pt") as stored:
                state[key] = stored.get_tensor(place[1])
    return state


def _faintness(spec: LayerSpec) -> float:
    if isinstance(spec, SequentialSpec):
        return _faintness(next(iter(spec.layers.values())))
    return math.sqrt(getattr(spec, "eps", 1)) if spec.kind.endswith("_norm") else 1


def _has_state(spec: LayerSpec) -> bool:
    inner = spec.layers.values() if isinstance(spec, GraphSpec | SequentialSpec) else ()
    return bool(getattr(spec, "state", None)) or any(map(_has_state, inner))
