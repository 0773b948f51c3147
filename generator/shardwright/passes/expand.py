"""The first pass: from a layer's fields and the types of its inputs, to its typed and fused graph."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from shardwright.errors import PlanError
from shardwright.graph.attributes import RESERVED_IN_GRAPHS, RESERVED_NAMES, attributes_for
from shardwright.graph.blueprint import Blueprint
from shardwright.graph.library import BLUEPRINTS
from shardwright.graph.library.stack import framewise, over_pixels
from shardwright.graph.nodes import FunctionCall, Graph, HeldTensor, Layer, Node, Primitive, Types
from shardwright.graph.pins import Pending, PinError, Use, blamed_pin, check_used, pinned, pins_of
from shardwright.graph.types import TensorType, check_last_dim
from shardwright.manifest.functions import FUNCTIONS as PARAMETERS
from shardwright.manifest.kinds import GraphSpec
from shardwright.manifest.layer import LayerSpec
from shardwright.manifest.names import RESERVED_VARIABLES
from shardwright.manifest.wiring import Operation
from shardwright.ops.functions import FUNCTIONS
from shardwright.ops.functions.frames import for_frames, require_frames_apart
from shardwright.ops.registry import PRIMITIVES
from shardwright.passes.fuse import fused
from shardwright.passes.id_ranges import check_ids
from shardwright.steps.context import Context
from shardwright.target.placement import shape_text

MAX_VALUES = 2**40  # in one tensor: thousands of times what any mesh holds

# Every other primitive finds dims by their places, as these functions do.
_ONLY_READ_FEATURES = {"activation", "batch_norm", "layer_norm", "linear", "rms_norm", "snake"}
_READ_BY_PLACE = {
    *("depth_to_space", "depth_to_volume", "space_to_depth", "take", "to_image", "to_tokens", "unpatchify", "upsample")
}


class Expander:
    """Equal layers with equal inputs come out as one object."""

    def __init__(self) -> None:
        self._texts: dict[int, tuple[LayerSpec, str]] = {}  # the record is kept, so that its id stays its own
        self._primitives: dict[object, Primitive] = {}
        self._graphs: dict[object, tuple[Graph, frozenset[Use]]] = {}

    def module(self, spec: LayerSpec, inputs: Types, context: Context) -> Layer:
        if _needs_frames(spec, inputs):
            return self._graph(spec, inputs, context, (), set(), framewise(spec))
        return self.layer(spec, inputs, context, (), set())

    def layer(self, spec: LayerSpec, inputs: Types, context: Context, pending: Pending, uses: set[Use]) -> Layer:
        """`context` is the caller's. The pins that the layers inside take are added to `uses`."""
        takes_pixels = spec.kind == "attention" and len(inputs["x"].shape) == 4 and len(spec.signature.results) == 1
        if spec.kind in PRIMITIVES and not takes_pixels:
            check_used(pins_of(spec), set(), ())
            return self.primitive(spec, inputs, context)
        key = (self._text(spec), tuple(inputs.items()), context, pending)
        if key not in self._graphs:
            inner: set[Use] = set()
            x = next(iter(inputs.values()))
            blueprint = over_pixels(spec) if takes_pixels else BLUEPRINTS[spec.kind](spec, x)
            self._graphs[key] = self._graph(spec, inputs, context, pending, inner, blueprint), frozenset(inner)
        graph, its_uses = self._graphs[key]
        uses |= its_uses
        return graph

    def primitive(self, spec: LayerSpec, given: Types, context: Context) -> Primitive:
        kind = PRIMITIVES[spec.kind]
        key = (self._text(spec), tuple(given.items()), context if kind.result_depends_on_roles else None)
        if key not in self._primitives:
            given = {name: kind.taken(spec, name, its) for name, its in given.items()}
            inputs = {"x": given["x"], **kind.further_inputs(spec, given)}
            for name in given:
                if given[name].device_shape != inputs[name].device_shape:
                    raise PlanError(f"its `{name}` must be {inputs[name]}, and is {given[name]}.", "input")
            inputs |= given
            results = kind.infer(spec, inputs, context.within(spec).for_type(inputs["x"]))
            self._primitives[key] = Primitive(
                spec, inputs, {"x": results} if isinstance(results, TensorType) else results
            )
        return self._primitives[key]

    def _text(self, spec: LayerSpec) -> str:
        if id(spec) not in self._texts:
            self._texts[id(spec)] = spec, repr(spec)
        return self._texts[id(spec)][1]

    def _graph(
        self, spec: LayerSpec, inputs: Types, context: Context, pending: Pending, uses: set[Use], blueprint: Blueprint
    ) -> Graph:
        own, context = pins_of(spec), context.within(spec)
        try:
            graph = _Typing(self, spec, blueprint, inputs, context, own, pending, uses).graph()
        except PinError as error:
            raise error.error if any(error.pin is pin for pin, _ in own) else error from None
        except PlanError as error:
            raise blamed(spec, blueprint, error) from None
        check_used(own, uses, _inner_names(graph))
        check_ids(graph)
        return fused(graph, context, lambda layer, types: self.primitive(layer, types, context))


def blamed(spec: LayerSpec, blueprint: Blueprint, error: PlanError) -> PlanError:
    """The error as one of the graph `spec`, in which it was raised."""
    return error.but(path=blamed_pin(spec, error) or blueprint.blame(error))


def at_call(error: PlanError, node: Node, blueprint: Blueprint) -> PlanError:
    """An inner layer's error is at its field. One that is about its inputs, or a function's, is at the call."""
    if isinstance(node.op, FunctionCall):
        return error if error.path else error.within(node.at, "")
    if node.at[:1] == ("forward",) and error.path == ("input",):
        return error.but(path=()).within(node.at, node.name)
    return error.within(blueprint.place_of_layer(node.name), node.name)


class _Typing:
    def __init__(
        self,
        expander: Expander,
        spec: LayerSpec,
        blueprint: Blueprint,
        inputs: Types,
        context: Context,
        own: Pending,
        pending: Pending,
        uses: set[Use],
    ) -> None:
        self._expander, self._spec, self._blueprint = expander, spec, blueprint
        self._context, self._pending, self._uses = context, (*own, *pending), uses
        self._anew = own if blueprint.repeats_itself else ()
        wiring = blueprint.wiring
        self._state = {name: wiring.inputs[name].id for name in wiring.updates}
        self._arguments = {name: tensor.id for name, tensor in wiring.inputs.items() if name not in self._state}
        self._types = {tensor: inputs[name] for name, tensor in self._arguments.items()}
        self._variables = {tensor.id: name for name, tensor in wiring.inputs.items()}
        self._nodes: list[Node] = []
        self._called: set[str] = set()
        self._unused = 1 + max(
            (tensor.id for its in wiring.operations for tensor in its.results), default=len(wiring.inputs)
        )
        for name, tensor in self._state.items():
            assert isinstance(spec, GraphSpec)
            self._types[tensor] = checked_type(spec.state[name], "state", name)
        for name in (name for name in inputs if name not in self._arguments):
            self._implied(name, inputs[name])
        if isinstance(spec, GraphSpec):
            _check_last_dims(spec, self._types.values())

    def graph(self) -> Graph:
        wiring = self._blueprint.wiring
        reserved = RESERVED_IN_GRAPHS if isinstance(self._spec, GraphSpec) else RESERVED_NAMES
        attributes, renames = attributes_for([its.name for its in wiring.operations if its.is_layer], reserved)
        remaining = iter(attributes)
        for operation in wiring.operations:
            self._add(operation, next(remaining) if operation.is_layer else "")
        for name, tensor in wiring.updates.items():
            if (new := self._types[tensor.id]) != (old := self._types[self._state[name]]):
                message = f"the state `{name}` is {old}, and `forward` makes it {new}."
                if new.plain == old:
                    message = (
                        f"`forward` makes the state `{name}` {new.dtype}. Convert it with `cast({name}, default)`."
                    )
                raise PlanError(message, "state", name)
        order = [name for name in (*wiring.inputs, *wiring.implied) if name in self._arguments]
        return Graph(
            self._spec,
            self._blueprint,
            {name: self._arguments[name] for name in order},
            {name: (tensor, wiring.updates[name].id) for name, tensor in self._state.items()},
            tuple(self._nodes),
            {name: tensor.id for name, tensor in wiring.results.items()},
            self._types,
            self._variables,
            renames,
        )

    def _add(self, operation: Operation, attribute: str) -> None:
        results = tuple(tensor.id for tensor in operation.results)
        call = FunctionCall(operation.name, tuple(operation.options.items()), ())
        node = Node(call, (), results, self._blueprint.place_of_call(operation))
        operands = {name: tensor.id for name, tensor in operation.operands.items()}
        try:
            if operation.is_layer:
                spec = self._blueprint.layers[operation.name]
                node = replace(node, op=Primitive(spec, {}, {}), name=operation.name, attribute=attribute)
                self._call_layer(node, spec, operands)
            else:
                if not operands:
                    call = replace(call, held=self._held(str(call["name"])))
                self._call_function(node, *self._with_bounds(call, operands))
        except PlanError as error:
            raise at_call(error, node, self._blueprint) from None
        for tensor in (tensor for tensor in operation.results if tensor.name):
            self._variables[tensor.id] = tensor.name + ("_" if tensor.name in RESERVED_VARIABLES else "")

    def _held(self, name: str) -> HeldTensor:
        assert isinstance(self._spec, GraphSpec)
        if constant := self._spec.constants.get(name):
            its_type = checked_type(constant.shape, "constants", name)
            return HeldTensor(name, replace(its_type, dtype=constant.dtype), constant.values)
        parameter = self._spec.parameters[name]
        its_type = checked_type(parameter.shape, "parameters", name)
        stored, permute = parameter.stored_sizes, parameter.permute or ()
        return HeldTensor(name, replace(its_type, dtype=parameter.dtype), stored=stored, permute=permute)

    def _with_bounds(self, call: FunctionCall, operands: Mapping[str, int]) -> tuple[FunctionCall, tuple[int, ...]]:
        """A tensor that stands for a size becomes that number: of its dim of the same name, or else the same place."""
        bounds = [
            name for name, its in PARAMETERS.get(call.name, {}).items() if its.sort == "bound" and name in operands
        ]
        for name in bounds:
            x, like, dim = self._types[operands["x"]], self._types[operands[name]], call["dim"]
            assert isinstance(dim, int | str)
            size = like.sizes.get(x.names[x.index(dim)]) or like.shape[like.index(x.index(dim))]
            call = replace(call, options=(*call.options, (name, size)))
        return call, tuple(tensor for name, tensor in operands.items() if name not in bounds)

    def _call_function(self, node: Node, call: FunctionCall, operands: tuple[int, ...]) -> None:
        call = replace(call, operands=tuple(self._types[tensor].plain for tensor in operands))
        call = for_frames(call, self._context.chunk)
        for operand in call.operands if call.name in _READ_BY_PLACE else ():
            operand.require_usual_order(call.name)
        function = FUNCTIONS[call.name]
        read = slice(function.operands_read)
        dtype = function.result_dtype(call, [self._types[tensor].dtype for tensor in operands[read]])
        call = replace(call, results=function.infer(call), dtype=dtype)
        call = replace(call, operands=function.taken(call))
        call = replace(call, options=call.options[: function.options_read])
        if self._context.chunk:
            require_frames_apart(call)
        results = tuple(replace(its, dtype=dtype) for its in call.results)
        self._append(replace(node, op=call, operands=operands[read]), results)

    def _call_layer(self, node: Node, spec: LayerSpec, operands: dict[str, int]) -> None:
        names = {node.name, node.attribute, self._blueprint.aliases.get(node.name, node.name)}
        spec, pending = pinned(spec, names, self._pending, self._uses, self._anew)
        if spec.parallel == "auto":
            raise PlanError("`parallel: auto` is for a module. Leave it out here, or name the roles.", "parallel")
        signature, first = spec.signature, next(iter(operands))
        operands |= {
            name: self._arguments[name]
            for name in (*signature.inputs, *signature.implied)
            if name not in operands and name in self._arguments
        }
        given = {name: self._types[tensor] for name, tensor in operands.items()}
        _check_stated_inputs(spec, given)
        _check_order(spec, given)
        results, video = node.results, operands[first]
        if is_framewise := _needs_frames(spec, given):
            operands[first], *inner = (self._new_tensor() for _ in range(1 + len(results)))
            self._regroup("to_frames", node, (video,), operands[first])
            given[first], node = self._types[operands[first]], replace(node, results=tuple(inner))
        layer = self._expander.layer(spec, given, self._context, pending, self._uses)
        self._check_state_is_updated_once(node.name, layer)
        tensors = tuple(
            operands[name] if name in operands else self._implied(name, its) for name, its in layer.inputs.items()
        )
        self._append(replace(node, op=layer, operands=tensors), tuple(layer.results.values()))
        for frames, result in zip(node.results, results, strict=True) if is_framewise else ():
            self._regroup("from_frames", node, (frames, video), result)

    def _check_state_is_updated_once(self, name: str, layer: Layer) -> None:
        """Each call of a layer gets a copy of it, so two calls would not see each other's state."""
        if name in self._called and isinstance(layer, Graph) and any(its.state for its in layer.distinct()):
            advice = "Define a layer for each call, or keep the state in this graph and pass it in."
            raise PlanError(f"a layer with state can be called only once. {advice}", "input")
        self._called.add(name)

    def _regroup(self, function: str, node: Node, operands: tuple[int, ...], result: int) -> None:
        call = FunctionCall(function, (), ())
        self._call_function(Node(call, (), (result,), node.at), call, operands)

    def _implied(self, name: str, its_type: TensorType) -> int:
        """An input that a layer takes and no call gives it, and that this graph therefore takes too."""
        self._arguments[name] = tensor = self._new_tensor()
        self._types[tensor], self._variables[tensor] = its_type, name
        return tensor

    def _new_tensor(self) -> int:
        self._unused += 1
        return self._unused

    def _append(self, node: Node, types: tuple[TensorType, ...]) -> None:
        for result in types:
            if result.size > MAX_VALUES:
                raise PlanError(f"this makes a tensor of {result}, and one may have {MAX_VALUES:,} values at most.")
        self._nodes.append(node)
        self._types |= zip(node.results, types, strict=True)


def checked_type(written: tuple[int, ...] | Mapping[str, int], *path: str) -> TensorType:
    try:
        its_type = TensorType.of(written)
    except PlanError as error:
        raise error.but(path=path) from None
    if its_type.size > MAX_VALUES:
        raise PlanError(f"an input may have {MAX_VALUES:,} values at most.", *path)
    return its_type


def _check_last_dims(spec: GraphSpec, given: Collection[TensorType]) -> None:
    """Ids and masks are exempt, since their last dim does count tokens."""
    for name, shapes in spec.inputs.items() if isinstance(spec.inputs, dict) else ():
        for shape in shapes if spec.dtypes.get(name) not in ("ids", "mask") else ():
            check_last_dim(shape, given, "inputs", name)
    for name, shape in spec.state.items():
        check_last_dim(shape, given, "state", name)
    for section, tensors in (("parameters", spec.parameters), ("constants", spec.constants)):
        for name, tensor in tensors.items():
            if tensor.dtype != "ids":
                check_last_dim(tensor.shape, given, section, name)


def _needs_frames(spec: LayerSpec, inputs: Types) -> bool:
    return spec.kind in PRIMITIVES and len(inputs["x"].shape) > PRIMITIVES[spec.kind].max_rank


def _check_stated_inputs(spec: LayerSpec, given: Types) -> None:
    arrives = next(iter(given.values())).shape
    if spec.input and arrives not in spec.input:
        raise PlanError(
            f"`input` does not list {shape_text(arrives)}, which is what this layer gets. Leave it out.", "input"
        )
    for name, dtype in spec.dtypes.items() if isinstance(spec, GraphSpec) else ():
        if name in given and given[name].dtype != dtype:
            raise PlanError(
                f"`{name}` does not arrive as {dtype}. Declare it in the module's `dtypes`.", "dtypes", name
            )
    for name, shapes in spec.inputs.items() if isinstance(spec, GraphSpec) and isinstance(spec.inputs, dict) else ():
        if name in given and given[name].shape not in [TensorType.of(shape).shape for shape in shapes]:
            message = (
                f"`inputs` does not list {shape_text(given[name].shape)}, which is what this layer gets as `{name}`."
            )
            raise PlanError(f"{message} List only the names.", "inputs", name)


def _check_order(spec: LayerSpec, given: Types) -> None:
    for its in given.values() if spec.kind in PRIMITIVES and spec.kind not in _ONLY_READ_FEATURES else ():
        try:
            its.require_usual_order(spec.kind)
        except PlanError as error:
            raise error.but(path=("input",)) from None


def _inner_names(graph: Graph, prefix: str = "") -> Iterator[str]:
    for node in (node for node in graph.nodes if node.name):
        yield (name := prefix + graph.blueprint.aliases.get(node.name, node.name))
        if isinstance(node.op, Graph):
            yield from _inner_names(node.op, f"{name}.")
