"""YAML as a tree that remembers where each value was written.

The tree is built from the parser's events, not by PyYAML's constructors. Those follow YAML 1.1, where `1e-6` is text,
`010` is 8, `on` is true and `16:9` is 969; they drop repeated keys; and they put no bound on nesting or aliases.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from shardwright.errors import FieldPath, Location, Problem, ShardwrightError
from shardwright.manifest.scalars import Scalar, read_scalar, show

MAX_DEPTH = 64
MAX_VALUES = 200_000  # with every alias counted as the values that it stands for

_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH} levels."
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Node:
    value: "Scalar | list[Node] | dict[str, Node]"
    location: Location
    key_location: Location | None = None
    margin: Location | None = None  # where a text begins, if the file has it just as it reads

    @property
    def entries(self) -> "dict[str, Node]":
        return self.value if isinstance(self.value, dict) else {}

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        return [child.plain() for child in self.value] if isinstance(self.value, list) else self.value

    def locate(self, path: FieldPath, *, key: bool = False) -> Location:
        """Where `path` is written, or else its nearest parent. A mapping is where its name is.

        Within a text, a path goes on with a line and a column.
        """
        node = self
        for index, step in enumerate(path):
            if node.margin and len(path) == index + 2 and isinstance(step, int):
                return replace(node.margin, line=node.margin.line + step, column=node.margin.column + int(path[-1]))
            if str(step) in node.entries:
                node = node.entries[str(step)]
            elif isinstance(node.value, list) and isinstance(step, int) and 0 <= step < len(node.value):
                node = node.value[step]
            else:
                break
        at_key = key or node.value is None or isinstance(node.value, dict)
        return node.key_location if at_key and node.key_location else node.location


def read_tree(text: str, file: str) -> tuple[Node, list[Problem]]:
    """The document, and the faults in it that do not stop it being read."""
    if found := _UNPRINTABLE.search(text):
        lines = text[: found.start()].split("\n")
        message = f"the control character U+{ord(found.group()):04X} cannot be in a manifest. Remove it."
        raise ShardwrightError(Problem(message, Location(file, len(lines), len(lines[-1]) + 1)))
    builder = _Builder(yaml.parse(text, _LOADER), file, text.split("\n"))
    try:
        return builder.document(), builder.problems
    except yaml.MarkedYAMLError as error:
        raise ShardwrightError([*builder.problems, _syntax_problem(error, text, file)]) from None
    except (yaml.YAMLError, ValueError) as error:  # an escape such as "\ud800" names no character
        raise ShardwrightError(Problem(f"this is not valid YAML: {error}", Location(file))) from None


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, file: str) -> Problem:
    mark, start = error.problem_mark, error.context_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    if "nesting depth" in str(error.problem):  # the scanner reads ahead of us, and has a limit of its own
        return Problem(_TOO_DEEP, Location(file, line + 1, column + 1))
    message = f"this is not valid YAML: {error.problem}"
    if error.context and start and start.line != line:
        message += f" {error.context} that began on line {start.line + 1}"
    written = "".join(text.split("\n")[line : line + 1])
    if "\t" in written[: column + 1]:
        advice = "Indent with spaces, not tabs."
    elif start and "alias" in str(error.context):
        advice = 'YAML reads a leading `*` as an alias. Put a pattern in quotes, as in `"*.attn"`.'
    elif "\xa0" in text:
        advice = "The file has no-break spaces (U+00A0); replace them with plain ones."
    else:
        advice = "Check the indentation, brackets and quotes, and that a space follows each colon."
    return Problem(f"{message}. {advice}", Location(file, line + 1, column + 1))


@dataclass(frozen=True)
class _Anchor:
    node: Node
    values: int
    height: int


class _Builder:
    def __init__(self, events: Iterator[Any], file: str, lines: list[str]) -> None:
        self.events = events
        self.lines = lines
        self.file = file
        self.problems: list[Problem] = []
        self.anchors: dict[str, _Anchor] = {}
        self.values = 0
        self.deepest = 0

    def document(self) -> Node:
        root = Node(None, Location(self.file))
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, depth=1)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    raise self._stop("a second YAML document begins here. Give each manifest its own file.", event)
        return root

    def _at(self, event: Any) -> Location:
        return Location(self.file, event.start_mark.line + 1, event.start_mark.column + 1)

    def _stop(self, message: str, event: Any) -> ShardwrightError:
        return ShardwrightError([*self.problems, Problem(message, self._at(event))])

    def _count(self, values: int, depth: int, event: Any) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise self._stop(_TOO_DEEP, event)
        if self.values > MAX_VALUES:
            message = f"with its aliases expanded, the manifest passes the limit of {MAX_VALUES:,} values. Split it."
            raise self._stop(message, event)

    def _node(self, event: Any, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        if event.tag is not None and event.tag not in _PLAIN_TAGS:
            raise self._stop(f"the YAML tag {show(event.tag)} is not supported. Write a plain value.", event)
        values_before, deepest_before, self.deepest = self.values, self.deepest, 0
        self._count(1, depth, event)
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.tag.endswith(":str") if event.tag else bool(event.style)
            value = event.value if is_text else read_scalar(event.value)
            node = Node(value, self._at(event), margin=self._margin(event) if isinstance(value, str) else None)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node([self._node(item, depth + 1) for item in self._until_end()], self._at(event))
        else:
            node = Node(self._entries(depth + 1), self._at(event))
        if event.anchor:
            self.anchors[event.anchor] = _Anchor(node, self.values - values_before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return node

    def _margin(self, event: Any) -> Location | None:
        start, end = event.start_mark, event.end_mark
        if event.style != "|":
            is_verbatim = start.line == end.line and "\n" not in event.value
            return Location(self.file, start.line + 1, start.column + 1 + bool(event.style)) if is_verbatim else None
        pairs = zip(self.lines[start.line + 1 : end.line + 1], event.value.split("\n"), strict=False)
        indent = next((len(written.rstrip("\r")) - len(read) for written, read in pairs if read.strip()), 0)
        return Location(self.file, start.line + 2, indent + 1)

    def _alias(self, event: Any, depth: int) -> Node:
        anchor = self.anchors.get(event.anchor)
        if anchor is None:
            raise self._stop(f"the alias {show(event.anchor)} needs an anchor (&name) that ends before it.", event)
        self._count(anchor.values, depth + anchor.height, event)
        return anchor.node

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _entries(self, depth: int) -> dict[str, Node]:
        entries: dict[str, Node] = {}
        written: dict[str, Location] = {}
        for event in self._until_end():
            key_node = self._node(event, depth)
            if isinstance(key_node.value, list | dict):
                raise self._stop("a key must be a name, not a list or a mapping.", event)
            key = event.value if isinstance(event, yaml.ScalarEvent) else str(key_node.value)
            node = replace(self._node(next(self.events), depth), key_location=self._at(event))
            if key in written:
                message = f"{show(key)} is repeated; it is also on line {written[key].line}. Keep one of them."
                self.problems.append(Problem(message, self._at(event)))
            elif key == "<<":
                for merged_key, merged in self._merged(node):
                    entries.setdefault(merged_key, merged)
            else:
                entries[key] = node
            written.setdefault(key, self._at(event))
        return entries

    def _merged(self, node: Node) -> Iterator[tuple[str, Node]]:
        for source in node.value if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                self.problems.append(Problem("`<<` merges mappings only, as in `<<: *defaults`.", node.key_location))
            yield from source.entries.items()
