"""Names once what a file would otherwise spell out several times: long calls, and ttnn's configs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from shardwright.emit.buckets import BUCKET
from shardwright.emit.literal import literal
from shardwright.emit.merging import is_literal, is_ttnn_config
from shardwright.emit.naming import Names
from shardwright.emit.trees import nodes, rewritten
from shardwright.emit.views import SEMAPHORES, Assignment, ClassView, FileView, Function, Operand, Statement
from shardwright.target.expressions import Attribute, Call, DictOf, Expression, Name, Unpack, call, leaves

Group = tuple[ClassView, ...]
Tree = TypeVar("Tree")

_LONG_CALL = 110  # characters: it would not fit on a line of a `forward`
_LONG_CONFIG = 50
_MAX_TELLING_WORDS = 2
_COMPUTE_WORDS = {
    ("math_approx_mode", True): "approximate",
    ("fp32_dest_acc_en", False): "bf16",
    ("packer_l1_acc", True): "packer",
}
_COMPUTE_CONFIG = Name("ttnn.init_device_compute_kernel_config")


def with_shared_calls(view: FileView, names: Names) -> FileView:
    """A collective that several classes make becomes a function, and a call that one family repeats a method."""
    groups = _with_variables((*view.exported, *view.inner), _dims)
    groups = tuple(_with_variables(group, _weights) for group in groups)
    calls = [[its for its in nodes(group) if isinstance(its, Statement) and _is_long(its)] for group in groups]
    users = Counter(key for group in calls for key in {repr(its.expression) for its in group})
    functions: dict[str, Function] = {}
    for statement in (its for group in calls for its in group):
        if users[key := repr(statement.expression)] > 1 and key not in functions and _is_collective(statement):
            function = _function(statement, names.take(statement.op or ""))
            functions[key] = replace(function, value=rewritten(function.value, _without_self))

    def shared(group: Group, long: Sequence[Statement]) -> Group:
        uses, method_names, methods = Counter(repr(its.expression) for its in long), Names(), {}
        for statement in long:
            if uses[key := repr(statement.expression)] > 1 and key not in functions and key not in methods:
                methods[key] = _function(statement, method_names.take(f"_run_{statement.op}"))

        def written(node: Any) -> Statement | None:
            if not isinstance(node, Statement):
                return None
            given = dict(node.variables)
            if (key := repr(node.expression)) in functions:
                return replace(node, expression=call(functions[key].name, *node.operands, SEMAPHORES, **given))
            if key in methods:
                return replace(node, expression=call(f"self.{methods[key].name.path}", *node.operands, **given))
            return replace(node, expression=_applied(node.expression, node.operands))

        first, *others = rewritten(group, written)
        return replace(first, methods=tuple(methods.values())), *others

    groups = tuple(map(shared, groups, calls))
    split = len(view.exported)
    return replace(view, exported=groups[:split], inner=groups[split:], functions=tuple(functions.values()))


def _with_variables(tree: Tree, find: Callable[[Statement, Call], Mapping[int, str]]) -> Tree:
    """Makes long calls equal that differ only in some arguments. `find` names those, by their places in a call."""

    def opened(node: object) -> Statement | None:
        if not (isinstance(node, Statement) and isinstance(node.expression, Call)) or node.variables:
            return None
        if not _is_long(node):
            return None
        given, found = node.expression, find(node, node.expression)
        wanted = {Name(name) for name in found.values()}
        if not found or len(wanted) < len(found) or wanted.intersection(node.operands):
            return None
        values, count = _values(given), len(given.arguments)
        general = tuple(Name(found[place]) if place in found else value for place, value in enumerate(values))
        keywords = tuple(zip(dict(given.keywords), general[count:], strict=True))
        variables = tuple((name, values[place]) for place, name in found.items())
        return replace(node, expression=Call(given.function, general[:count], keywords), variables=variables)

    uses = defaultdict(set)
    for statement in filter(None, map(opened, nodes(tree))):
        uses[repr(statement.expression)].add(statement.variables)

    def where_shared(node: object) -> object:
        statement = opened(node)
        return statement if statement and len(uses[repr(statement.expression)]) > 1 else None

    return rewritten(tree, where_shared) if any(len(its) > 1 for its in uses.values()) else tree


def _values(given: Call) -> tuple[Expression, ...]:
    return *given.arguments, *(value for _, value in given.keywords)


def _dims(statement: Statement, given: Call) -> dict[int, str]:
    keywords = enumerate(given.keywords, len(given.arguments)) if _is_collective(statement) else ()
    return {place: key for place, (key, value) in keywords if key == "dim" and type(value) is int}


def _weights(_: Statement, given: Call) -> dict[int, str]:
    found = {}
    for place, value in enumerate(_values(given)):
        match value:
            case Attribute(Name(path), "data") if word := re.search("weight|bias", path):
                found[place] = word[0]
    return found


def _applied(expression: Expression, tensors: Sequence[Name]) -> Expression:
    return rewritten(expression, lambda node: tensors[node.index] if isinstance(node, Operand) else None)


def _is_long(statement: Statement) -> bool:
    """An op that a function can make: the templates declare it to have one result, and to take only tensors."""
    if not statement.op or statement.results != 1 or BUCKET in leaves(statement.expression):
        return False
    return bool(statement.variables) or len(literal(_applied(statement.expression, statement.operands))) > _LONG_CALL


def _is_collective(statement: Statement) -> bool:
    """One that needs nothing of its layer but the semaphores."""
    paths = [part.path for part in leaves(statement.expression) if isinstance(part, Name)]
    own = [path for path in paths if path.startswith("self.")]
    return bool(own) and all(path.startswith(f"{SEMAPHORES.path}.") for path in own)


def _function(statement: Statement, name: Name) -> Function:
    tensors = (Name("x"),) if len(statement.operands) == 1 else statement.operands
    types = ((Name(key), Name("int" if type(value) is int else "ttnn.Tensor")) for key, value in statement.variables)
    return Function(name, tensors, _applied(statement.expression, tensors), tuple(types))


def _without_self(node: object) -> Name | None:
    return Name(node.path.removeprefix("self.")) if isinstance(node, Name) else None


def with_named_configs(view: FileView, names: Names) -> FileView:
    """Those that are used twice. A file that has a table keeps them all there."""
    configs = [config for part in _run_later(view) for config in _configs(part)]
    uses = Counter(map(literal, configs))
    by_class: dict[str, dict[str, Call]] = defaultdict(dict)
    for config in (config for config in configs if view.rows or uses[literal(config)] > 1):
        by_class[literal(config.function)][literal(config)] = config
    named: dict[str, Assignment] = {}
    for alike in by_class.values():
        for text, config in alike.items():
            value = DictOf(config.keywords) if config.function == _COMPUTE_CONFIG else config
            named[text] = Assignment(names.take(_config_name(config, list(alike.values()))), value)

    def by_name(node: Any) -> object:
        if isinstance(node, ClassView):
            return replace(rewritten(replace(node, declarations=()), by_config), declarations=node.declarations)
        return by_config(node)

    def by_config(node: Any) -> Expression:
        if not _is_config(node) or (known := named.get(literal(node))) is None:
            return None
        is_compute = node.function == _COMPUTE_CONFIG  # which needs the device
        return Call(node.function, (*node.arguments, Unpack(known.target))) if is_compute else known.target

    return replace(rewritten(view, by_name), configs=tuple(named.values()))


def _run_later(view: FileView) -> Iterator[object]:
    """All but the class attributes, which are evaluated before the end of the file is."""
    for group in (*view.exported, *view.inner):
        yield from (replace(its, declarations=()) for its in group)
    yield view.functions, view.rows


def _is_config(node: object) -> bool:
    if isinstance(node, Call) and node.function == _COMPUTE_CONFIG:
        return is_literal(node.keywords) and not any(isinstance(part, Unpack) for part in node.arguments)
    return is_ttnn_config(node) and literal(node.function).endswith("Config") and len(literal(node)) > _LONG_CONFIG


def _configs(tree: object) -> Iterator[Call]:
    return (node for node in nodes(tree) if isinstance(node, Call) and _is_config(node))


def _config_name(config: Call, alike: Sequence[Call]) -> str:
    """Its class, and the first of the values that set it apart from others of that class."""
    if config.function == _COMPUTE_CONFIG:
        return _compute_name(dict(config.keywords), [dict(other.keywords) for other in alike])
    title = literal(config.function).removeprefix("ttnn.").removesuffix("Config")
    words = re.findall("[A-Z][a-z0-9]+|[A-Z]+(?![a-z])", title)
    telling = [
        literal(value).rpartition(".")[2]
        for key, value in config.keywords
        if isinstance(value, Name) or (type(value) is int and value >= 0)
        if any(dict(other.keywords).get(key) != value for other in alike)
    ]
    return "_".join([*words, *(telling[:_MAX_TELLING_WORDS] or ["config"])]).upper()


def _compute_name(own: Mapping[str, Expression], alike: Sequence[Mapping[str, Expression]]) -> str:
    """Its fidelity, and the settings that set it apart from others of that fidelity."""
    others = [its for its in alike if its["math_fidelity"] == own["math_fidelity"]]
    words = [
        word
        for (key, value), word in _COMPUTE_WORDS.items()
        if own[key] == value and any(its[key] != value for its in others)
    ]
    return "_".join(["compute", literal(own["math_fidelity"]).rpartition(".")[2], *words]).upper()
