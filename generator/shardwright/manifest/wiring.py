"""Resolves the names of a parsed `forward`, and flattens it to operations on numbered tensors."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from shardwright.manifest.fields import MAX_DIMENSION
from shardwright.manifest.forward import (
    Apply,
    ForwardError,
    Items,
    Number,
    Position,
    Statement,
    Subscript,
    Term,
    Word,
    parse_forward,
)
from shardwright.manifest.functions import DIM_SYNONYMS, FUNCTIONS, OPERATORS, Option, Sort
from shardwright.manifest.layer import Signature
from shardwright.manifest.scalars import did_you_mean, show, some

MAX_OPERATIONS = 20_000
MAX_CHUNKS = 64  # also of the tensors in one `concat`
_LARGEST_NUMBER = 3e38  # that float32 holds

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


@dataclass(frozen=True)
class Tensor:
    """`name` is the variable that holds it, if one does."""

    id: int
    name: str = field(default="", compare=False)


@dataclass(frozen=True)
class Operation:
    name: str  # of a layer or a function
    is_layer: bool
    operands: Mapping[str, Tensor]  # by the parameter that takes each
    options: Mapping[str, Option]
    results: tuple[Tensor, ...]
    at: Position


@dataclass(frozen=True)
class Wiring:
    inputs: Mapping[str, Tensor]  # with the state
    operations: tuple[Operation, ...]
    results: Mapping[str, Tensor]
    updates: Mapping[str, Tensor]  # the next value of each state
    implied: tuple[str, ...]  # further inputs, which its layers take and no call gives them
    unnamed: tuple[str, ...] = ()  # results that are expressions, and so have names by default


class Unused(Exception):
    """An entry of the graph's field `section` that `forward` has no use for."""

    def __init__(self, message: str, section: str, name: str) -> None:
        super().__init__(message)
        self.message, self.section, self.name = message, section, name


@lru_cache(maxsize=1024)
def wire(
    text: str,
    inputs: tuple[str, ...],
    state: tuple[str, ...],
    layers: tuple[tuple[str, Signature], ...],
    held: tuple[tuple[str, str], ...] = (),
) -> Wiring:
    """`held` says of each tensor of the graph's own whether it is a `parameter` or a `constant`."""
    return _Wirer(inputs, state, dict(layers), dict(held)).wiring(parse_forward(text))


class _Wirer:
    def __init__(
        self, inputs: Sequence[str], state: Sequence[str], layers: Mapping[str, Signature], held: Mapping[str, str]
    ) -> None:
        self._layers, self._state, self._unread = layers, state, dict(held)
        self._inputs = {name: Tensor(index, name) for index, name in enumerate((*inputs, *state))}
        self._variables: dict[str, Tensor | int | float] = dict(self._inputs)
        self._operations: list[Operation] = []
        self._implied: dict[str, None] = {}
        self._names: dict[Tensor, str] = {}
        self._count = len(self._inputs)

    def wiring(self, statements: Sequence[Statement]) -> Wiring:
        for statement in statements[:-1]:
            self._assign(statement)
        results, updates = self._returned(statements[-1]), {}
        for name in self._state:
            updates[name] = self._tensor(Word(name, statements[-1].at))
            if updates[name] == self._inputs[name]:
                raise Unused(f"`forward` never assigns to the state `{name}`, so it would stay zero.", "state", name)
        self._check_use({*results.values(), *updates.values()})
        operations = tuple(
            replace(its, results=tuple(Tensor(one.id, self._names.get(one, "")) for one in its.results))
            for its in self._operations
        )
        variables = {term.text for term in statements[-1].values if isinstance(term, Word)}
        unnamed = tuple(
            name for name in results if name not in variables and len(results) == len(statements[-1].values)
        )
        return Wiring(self._inputs, operations, results, updates, tuple(self._implied), unnamed)

    def _assign(self, statement: Statement) -> None:
        values = self._values(statement.values)
        if len(values) != len(statement.targets):
            counts = f"{_counted(len(values), 'value')} for {_counted(len(statement.targets), 'variable')}"
            raise ForwardError(
                f"this line has {counts}. Name each, or write `_` for one that is not needed.", statement.at
            )
        for target, value in zip(statement.targets, values, strict=True):
            if target.text != "_":
                self._variables[target.text] = value
                if isinstance(value, Tensor):
                    self._names.setdefault(value, target.text)

    def _returned(self, statement: Statement) -> dict[str, Tensor]:
        """A result that is no variable is `y`, or has the name that its layer gives it."""
        first, values = statement.values[0], self._values(statement.values)
        if len(values) == len(statement.values):
            default = ["y", *(f"y{number}" for number in range(2, len(values) + 1))]
            names = [
                its.text if isinstance(its, Word) else name for its, name in zip(statement.values, default, strict=True)
            ]
        elif isinstance(first, Apply) and first.name in self._layers:
            names = list(self._layers[first.name].results)
        else:
            raise ForwardError("give these results names on a line of their own, and return those.", first.at)
        results: dict[str, Tensor] = {}
        for name, value in zip(names, values, strict=True):
            if not isinstance(value, Tensor):
                raise ForwardError("a result must be a tensor, and not a number.", first.at)
            if name in results:
                raise ForwardError(f"two results are called `{name}`. Give each a variable of its own.", first.at)
            results[name] = value
            self._names.setdefault(value, name)
        return results

    def _check_use(self, needed: set[Tensor]) -> None:
        for operation in reversed(self._operations):
            if needed.isdisjoint(operation.results):
                message = f"the result of `{operation.name}` is never used. Use it, or remove the line."
                raise ForwardError(message, operation.at)
            needed.update(operation.operands.values())
        for name, tensor in self._inputs.items():
            if tensor not in needed:
                section, noun = ("state", "state") if name in self._state else ("inputs", "input")
                raise Unused(f"`forward` never uses the {noun} `{name}`. Use it, or remove it.", section, name)
        if self._unread:
            name, noun = next(iter(self._unread.items()))
            raise Unused(f"`forward` never uses the {noun} `{name}`. Use it, or remove it.", f"{noun}s", name)
        called = {operation.name for operation in self._operations if operation.is_layer}
        for name in self._layers:
            if name not in called:
                raise Unused(f"`forward` never calls the layer `{name}`. Call it, or remove it.", "layers", name)

    def _values(self, terms: Sequence[Term]) -> Sequence[Tensor | int | float]:
        if len(terms) == 1 and isinstance(terms[0], Apply) and terms[0].name not in OPERATORS:
            return self._call(terms[0])
        return [self._value(term) for term in terms]

    def _value(self, term: Term) -> Tensor | int | float:
        match term:
            case Number(value):
                return _in_range(value, term.at)
            case Word(text, is_quoted=False) if text in self._variables:
                return self._variables[text]
            case Word(text, is_quoted=False) if text in self._unread:
                (tensor,) = self._add(self._unread.pop(text), False, {}, {"name": text}, 1, term.at)
                self._variables[text], self._names[tensor] = tensor, text.replace(".", "_")
                return tensor
            case Word(text, is_quoted=False):
                advice = f" Call the layer, as `{text}(x)`." if text in self._layers else ""
                raise ForwardError(
                    f"unknown name {show(text)}.{advice or _advice(text, [*self._variables, *self._unread])}", term.at
                )
            case Subscript():
                return self._sliced(term)
            case Apply(name) if name in OPERATORS:
                return self._arithmetic(term)
            case Apply(name):
                first, *others = self._call(term)
                if others:
                    message = f"`{name}` has {len(others) + 1} results. Assign them on a line of their own."
                    raise ForwardError(message, term.at)
                return first
        raise ForwardError(
            f"expected a tensor or a number, not {'a list' if isinstance(term, Items) else 'text'}.", term.at
        )

    def _tensor(self, term: Term) -> Tensor:
        if not isinstance(value := self._value(term), Tensor):
            raise ForwardError("expected a tensor, not a number.", term.at)
        return value

    def _arithmetic(self, term: Apply) -> Tensor | int | float:
        left, right = map(self._value, term.arguments)
        if term.name == "/" and right == 0:
            raise ForwardError("this divides by zero.", term.at)
        if not isinstance(left, Tensor) and not isinstance(right, Tensor):
            return _in_range(_ARITHMETIC[term.name](left, right), term.at)
        sides = {"left": left, "right": right}
        operands = {side: value for side, value in sides.items() if isinstance(value, Tensor)}
        options = {side: float(value) for side, value in sides.items() if not isinstance(value, Tensor)}
        return self._add(OPERATORS[term.name], False, operands, options, 1, term.at)[0]

    def _sliced(self, term: Subscript) -> Tensor:
        x = self._tensor(term.owner)
        for dim, ends in enumerate(term.ranges):
            if ends != (None, None):
                start, stop = (self._option("index", end) if end else None for end in ends)
                (x,) = self._add("slice", False, {"x": x}, {"dim": dim, "start": start, "stop": stop}, 1, term.at)
        return x

    def _call(self, term: Apply) -> tuple[Tensor, ...]:
        if signature := self._layers.get(term.name):
            given = _bound(term, (*signature.inputs, *signature.implied), signature.inputs)
            operands = {name: self._tensor(argument) for name, argument in given.items()}
            for name in (name for name in signature.implied if name not in given):
                if name in self._inputs:
                    operands[name] = self._inputs[name]
                else:
                    self._implied[name] = None
            return self._add(term.name, True, operands, {}, len(signature.results), term.at)
        if term.name not in FUNCTIONS:
            advice = _advice(term.name, [*self._layers, *FUNCTIONS])
            raise ForwardError(f"there is no layer or function {show(term.name)}.{advice}", term.at)
        parameters = FUNCTIONS[term.name]
        options = {name: parameter.default for name, parameter in parameters.items() if not parameter.is_required}
        operands = {}
        required = [name for name in parameters if name not in options]
        for name, argument in _bound(term, list(parameters), required).items():
            sort = parameters[name].sort
            if name == "dim":
                self._refuse_ambiguous_dims(argument)
            if sort == "tensors":
                if not isinstance(argument, Items) or len(argument.items) > MAX_CHUNKS:
                    raise ForwardError(f"expected a list of up to {MAX_CHUNKS} tensors, as in `[a, b]`.", argument.at)
                operands |= {str(index): self._tensor(item) for index, item in enumerate(argument.items)}
            elif sort == "tensor" or (sort in ("extent", "bound") and self._is_tensor(argument)):
                options.pop(name, None)
                operands[name] = self._tensor(argument)
            else:
                options[name] = self._option(sort, argument)
        results = options.get("chunks", 1)
        if not isinstance(results, int) or results > MAX_CHUNKS:
            raise ForwardError(f"a tensor can be cut into {MAX_CHUNKS} chunks at most.", term.at)
        return self._add(term.name, False, operands, options, results, term.at)

    def _refuse_ambiguous_dims(self, term: Term) -> None:
        for word in term.items if isinstance(term, Items) else [term]:
            if not isinstance(word, Word) or word.is_quoted:
                continue
            number = self._variables.get(word.text)
            if isinstance(number, int | float) and word.text.lower() in (*DIM_SYNONYMS, *DIM_SYNONYMS.values()):
                message = f"`{word.text}` is both a dim's name and a variable that holds {number:g}."
                raise ForwardError(
                    f'{message} Write "{word.text}" in quotes for the dim, or rename the variable.', word.at
                )

    def _is_tensor(self, term: Term) -> bool:
        return isinstance(term, Word) and (
            term.text in self._unread or isinstance(self._variables.get(term.text), Tensor)
        )

    def _option(self, sort: Sort, term: Term) -> Option:
        if sort == "dims":
            dims = (self._option("dim", item) for item in (term.items if isinstance(term, Items) else [term]))
            return tuple(dim for dim in dims if isinstance(dim, int | str))
        if sort in ("dim", "name") and isinstance(term, Word) and "." not in term.text:
            number = None if term.is_quoted or sort == "name" else self._variables.get(term.text)
            if not isinstance(number, int | float):
                return term.text
        if sort == "name":
            raise ForwardError("expected a name, such as `prompt` for a dim or `zeros` for a mode.", term.at)
        if isinstance(term, Items):
            raise ForwardError(f"expected one {'dim' if sort == 'dim' else 'number'}, not a list.", term.at)
        value = self._value(term)
        if isinstance(value, Tensor):
            advice = " To take a tensor's size, give a variable that holds it." if sort in ("extent", "bound") else ""
            raise ForwardError(f"expected a number, not a tensor.{advice}", term.at)
        if sort == "number":
            return float(value)
        least = {"size": 1, "extent": 1, "amount": 0}.get(sort, -MAX_DIMENSION)
        if value != int(value) or not least <= value <= MAX_DIMENSION:
            raise ForwardError(f"expected a whole number from {least:,} to {MAX_DIMENSION:,}, not {value:g}.", term.at)
        return int(value)

    def _add(
        self,
        name: str,
        is_layer: bool,
        operands: Mapping[str, Tensor],
        options: Mapping[str, Option],
        count: int,
        at: Position,
    ) -> tuple[Tensor, ...]:
        if len(self._operations) == MAX_OPERATIONS:
            raise ForwardError(f"a `forward` may have {MAX_OPERATIONS:,} operations at most. Use `repeat`.", at)
        results = tuple(Tensor(self._count + index) for index in range(count))
        self._count += count
        self._operations.append(Operation(name, is_layer, operands, options, results, at))
        return results


def _bound(call: Apply, parameters: Sequence[str], required: Sequence[str]) -> dict[str, Term]:
    """The arguments by their parameters, in the parameters' order."""
    usage = f"Write `{call.name}({', '.join(parameters)})`."
    if len(call.arguments) > len(parameters):
        message = f"`{call.name}` takes {_counted(len(parameters), 'argument')}. {usage}"
        raise ForwardError(message, call.arguments[len(parameters)].at)
    given = dict(zip(parameters, call.arguments, strict=False))
    for name, value in call.keywords:
        if name.text not in parameters or name.text in given:
            fault = "is given twice" if name.text in given else f"is no argument of `{call.name}`"
            raise ForwardError(f"{show(name.text)} {fault}. {usage}", name.at)
        given[name.text] = value
    if missing := [name for name in required if name not in given]:
        raise ForwardError(f"`{call.name}` needs `{missing[0]}`. {usage}", call.at)
    return {name: given[name] for name in parameters if name in given}


def _in_range(value: int | float, at: Position) -> int | float:
    if abs(value) > _LARGEST_NUMBER:
        raise ForwardError("this number is too large for float32.", at)
    return value


def _advice(name: str, known: Iterable[str]) -> str:
    names = list(known)
    bare = re.sub(r"^(self|torch(\.nn\.functional)?|F)\.", "", name)
    return did_you_mean(bare, names) or f" There are {some(names, 24)}."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
