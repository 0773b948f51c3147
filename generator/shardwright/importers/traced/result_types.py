"""Asks the planner's first pass what a call yields, so that the importer has no rules of its own for that."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardwright.errors import PlanError
from shardwright.graph.types import TensorType
from shardwright.importers.known import Unsupported
from shardwright.manifest.forward import ForwardError
from shardwright.manifest.kinds import AnyLayer, GraphSpec
from shardwright.manifest.layer import Compute, LayerSpec
from shardwright.manifest.mesh import MeshSpec
from shardwright.manifest.validation import validate
from shardwright.manifest.wiring import Unused
from shardwright.passes.expand import Expander
from shardwright.steps.context import Context, Mesh

_SPECS: dict[str, LayerSpec] = {}
_DEFAULTS: dict[str, list[str]] = {}


def layer_spec(fields: Mapping[str, Any]) -> LayerSpec:
    if (key := repr(fields)) not in _SPECS:
        spec, faults = validate(AnyLayer, dict(fields), (str(fields.get("kind")),))
        if faults:
            raise Unsupported(faults[0].message)
        try:
            spec.signature  # noqa: B018  (it parses a graph's `forward`)
        except (ForwardError, Unused) as error:
            raise Unsupported(error.message) from None
        _SPECS[key] = spec
    return _SPECS[key]


def without_defaults(fields: Mapping[str, Any]) -> dict[str, Any]:
    if (key := repr(fields)) not in _DEFAULTS:
        spec = layer_spec(fields)
        _DEFAULTS[key] = [name for name in fields if getattr(spec, name) == type(spec).model_fields[name].default]
    return {name: value for name, value in fields.items() if name not in _DEFAULTS[key]}


class ResultTypes:
    def __init__(self) -> None:
        mesh = MeshSpec(system="n150")
        self._context = Context(Mesh.from_spec("chip", mesh), (None, None), mesh.sync, mesh.collectives, Compute())
        self._expander = Expander()
        self._found: dict[object, Sequence[TensorType]] = {}

    def of(
        self, call: str, fields: Mapping[str, Any], operands: Mapping[str, TensorType], count: int
    ) -> Sequence[TensorType]:
        """`call` is the text of one call: of a function, or of `layer`, which has these `fields`."""
        if (key := (call, repr(fields), tuple(operands.values()))) not in self._found:
            results = ", ".join(f"result{index}" for index in range(count))
            layers: Any = {"layer": layer_spec(fields)} if fields else {}
            forward = f"{results} = {call}\nreturn {results}"
            spec = GraphSpec.model_construct(kind="graph", inputs=tuple(operands), layers=layers, forward=forward)
            try:
                graph = self._expander.layer(spec, operands, self._context, (), set())
            except (PlanError, ForwardError) as error:
                raise Unsupported(error.message) from None
            self._found[key] = tuple(graph.results.values())
        return self._found[key]
