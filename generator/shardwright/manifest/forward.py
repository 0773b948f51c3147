"""Parses a graph's `forward`. It looks like Python, and is never run as such: all that it yields is these records."""

import keyword
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeVar

from shardwright.manifest.names import IDENTIFIER, INDEX, MAX_NAME_LENGTH
from shardwright.manifest.scalars import show

MAX_FORWARD_CHARACTERS = 1_000_000
MAX_EXPRESSION_DEPTH = 100

Position = tuple[int, int]  # line and column within the text, from 0
Item = TypeVar("Item")

_TOKEN = re.compile(
    rf"""(?P<space>[ \t]+|\#[^\n]*)
    |(?P<name>{IDENTIFIER}(?:\.(?:{IDENTIFIER}|{INDEX})|\[(?:{INDEX})\](?=[.(]))*|_(?!\w))
    |(?P<number>(?:[0-9]{{1,18}}(?:\.[0-9]{{0,30}})?|\.[0-9]{{1,30}})(?:[eE][-+]?[0-9]{{1,3}})?(?![\w.]))
    |(?P<word>"{IDENTIFIER}"|'{IDENTIFIER}')
    |(?P<other>[-+*/]=|\*\*|//|==|\.\.\.|@)
    |(?P<mark>[-+*/=,:()\[\]\n])""",
    re.VERBOSE | re.ASCII,
)
_GRAMMAR = "`forward` has only assignments, calls of layers and functions, + - * /, numbers, slices and a `return`."
_INSTEAD = {
    **{f"{sign}=": f" Write `x = x {sign} y`." for sign in "+-*/"},
    **{"**": " Use `pow(x, 2)`.", "@": " Use `matmul(x, y)`.", "...": " Use `slice(x, -1, start, stop)`."},
}


class ForwardError(Exception):
    def __init__(self, message: str, at: Position) -> None:
        super().__init__(message)
        self.message, self.at = message, at


@dataclass(frozen=True)
class Word:
    """A variable, or the name of a dim."""

    text: str
    at: Position
    is_quoted: bool = False


@dataclass(frozen=True)
class Number:
    value: int | float
    at: Position


@dataclass(frozen=True)
class Items:
    items: tuple["Term", ...]
    at: Position


@dataclass(frozen=True)
class Apply:
    """A call, or an operator."""

    name: str
    arguments: tuple["Term", ...]
    at: Position
    keywords: tuple[tuple[Word, "Term"], ...] = ()


@dataclass(frozen=True)
class Subscript:
    owner: "Term"
    ranges: tuple[tuple["Term | None", "Term | None"], ...]
    at: Position


Term = Word | Number | Items | Apply | Subscript


@dataclass(frozen=True)
class Statement:
    targets: tuple[Word, ...]  # none in the `return`
    values: tuple[Term, ...]
    at: Position


def parse_forward(text: str) -> tuple[Statement, ...]:
    """The last statement is the `return`."""
    if len(text) > MAX_FORWARD_CHARACTERS:
        message = f"`forward` is longer than the limit of {MAX_FORWARD_CHARACTERS:,} characters. Use `blocks`."
        raise ForwardError(message, (0, 0))
    return _Parser(list(_tokens(text))).statements()


class _Token(NamedTuple):
    kind: str
    text: str
    at: Position


def _tokens(text: str) -> Iterator[_Token]:
    index = line = line_start = brackets = 0
    while index < len(text):
        found, at = _TOKEN.match(text, index), (line, index - line_start)
        if found is None or found.lastgroup == "other":
            written = found[0] if found else re.split(r"(?<=.)\W", text[index : index + 60])[0]
            raise ForwardError(f"{show(written)} cannot be here. {_GRAMMAR}{_INSTEAD.get(written, '')}", at)
        index, token = found.end(), _Token(str(found.lastgroup), found[0], at)
        if token.kind == "name" and token.text != "return" and keyword.iskeyword(token.text):
            advice = "Leave the argument out, and name those after it." if token.text == "None" else _GRAMMAR
            raise ForwardError(f"{show(token.text)} cannot be here. {advice}", at)
        brackets += (token.text in ("(", "[")) - (token.text in (")", "]"))
        if token.text == "\n":
            line, line_start = line + 1, index
        if token.kind != "space" and not (token.text == "\n" and brackets > 0):
            yield token
    yield _Token("end", "", (line - 1, 0) if text.endswith("\n") else (line, index - line_start))


class _Parser:
    def __init__(self, tokens: list[_Token]) -> None:
        self._tokens, self._index, self._depth = tokens, 0, 0
        self._open: list[_Token] = []

    def statements(self) -> tuple[Statement, ...]:
        found: list[Statement] = []
        while self._next.kind != "end":
            if self._take("\n"):
                continue
            if found and not found[-1].targets:
                raise ForwardError("nothing can follow the `return`.", self._next.at)
            found.append(self._statement())
            if self._next.kind == "name" and self._begins_statement:
                message = "a second statement needs a line of its own. YAML keeps line ends only after `forward: |`."
                raise ForwardError(message, self._next.at)
            if self._next.kind != "end" and not self._take("\n"):
                self._unexpected("the end of the line")
        if not found or found[-1].targets:
            raise ForwardError("`forward` must end with a `return`.", found[-1].at if found else (0, 0))
        return tuple(found)

    @property
    def _next(self) -> _Token:
        return self._tokens[self._index]

    @property
    def _begins_statement(self) -> bool:
        return self._next.text == "return" or self._tokens[self._index + 1].text in ("=", ",")

    def _take(self, *texts: str) -> _Token | None:
        return self._advance() if self._next.text in texts else None

    def _advance(self) -> _Token:
        self._index += 1
        return self._tokens[self._index - 1]

    def _unexpected(self, expected: str) -> NoReturn:
        if self._open and self._next.text in ("", "return", "="):
            raise ForwardError(f"this {show(self._open[-1].text)} is never closed.", self._open[-1].at)
        found = {"": "the end", "\n": "the end of the line"}.get(self._next.text) or show(self._next.text)
        raise ForwardError(f"expected {expected}, not {found}. {_GRAMMAR}", self._next.at)

    def _statement(self) -> Statement:
        at, targets = self._next.at, []
        if not self._take("return"):
            targets = self._separated(self._target)
            if not self._take("="):
                self._unexpected("`=`")
        values = self._separated(self._sum)
        if len(values) == 1 and isinstance(values[0], Items) and self._tokens[self._index - 1].text == ")":
            values = list(values[0].items)
        return Statement(tuple(targets), tuple(values), at)

    def _separated(self, item: Callable[[], Item]) -> list[Item]:
        items = [item()]
        while self._take(",") and self._next.text not in (")", "]"):
            items.append(item())
        return items

    def _target(self) -> Word:
        if not re.fullmatch(f"{IDENTIFIER}|_", self._next.text) or self._next.text == "return":
            self._unexpected("a variable or `return`")
        if len(self._next.text) > MAX_NAME_LENGTH:
            raise ForwardError(f"a name may have {MAX_NAME_LENGTH} characters at most.", self._next.at)
        return Word(*self._advance()[1:])

    def _deepen(self) -> None:
        self._depth += 1
        if self._depth > MAX_EXPRESSION_DEPTH:
            message = f"an expression may be {MAX_EXPRESSION_DEPTH} operations deep at most. Use several lines."
            raise ForwardError(message, self._next.at)

    def _sum(self) -> Term:
        return self._chain(lambda: self._chain(self._signed, "*", "/"), "+", "-")

    def _chain(self, operand: Callable[[], Term], *operators: str) -> Term:
        depth, term = self._depth, operand()
        while operator := self._take(*operators):
            self._deepen()
            term = Apply(operator.text, (term, operand()), operator.at)
        self._depth = depth
        return term

    def _signed(self) -> Term:
        depth = self._depth
        self._deepen()
        if sign := self._take("-"):
            term: Term = Apply("*", (Number(-1, sign.at), self._signed()), sign.at)
        else:
            term = self._atom()
            while self._next.text == "[":
                self._deepen()
                term = Subscript(term, at=self._next.at, ranges=tuple(self._enclosed(self._range, "]")))
        self._depth = depth
        return term

    def _atom(self) -> Term:
        kind, text, at = self._next
        if text in ("(", "["):
            items = self._enclosed(self._sum, ")" if text == "(" else "]")
            return items[0] if text == "(" and len(items) == 1 else Items(tuple(items), at)
        if kind not in ("name", "number", "word") or text == "return":
            self._unexpected("a variable, a call or a number")
        self._advance()
        if kind == "number":
            if not math.isfinite(float(text)):
                raise ForwardError(f"{show(text)} is too large a number.", at)
            return Number(int(text) if text.isdigit() else float(text), at)
        if kind == "word" or self._next.text != "(":
            return Word(text.strip("'\""), at, is_quoted=kind == "word")
        arguments, keywords = [], []
        for name, value in self._enclosed(self._argument, ")"):
            if name:
                keywords.append((name, value))
            elif keywords:
                raise ForwardError("an argument without a name cannot follow one with a name.", value.at)
            else:
                arguments.append(value)
        return Apply(text.replace("[", ".").replace("]", ""), tuple(arguments), at, tuple(keywords))

    def _enclosed(self, item: Callable[[], Item], closing: str) -> list[Item]:
        self._open.append(self._advance())
        items = self._separated(item)
        if not self._take(closing):
            self._unexpected(f"`,` or `{closing}`")
        self._open.pop()
        return items

    def _argument(self) -> tuple[Word | None, Term]:
        if self._next.kind == "name" and self._tokens[self._index + 1].text == "=":
            name = Word(*self._advance()[1:])
            self._advance()
            return name, self._sum()
        return None, self._sum()

    def _range(self) -> tuple[Term | None, Term | None]:
        at, start = self._next.at, None if self._next.text == ":" else self._sum()
        if not self._take(":"):
            raise ForwardError("a slice gives a range for each dim, as in `x[:, 0:1]`.", at)
        return start, None if self._next.text in (",", "]") else self._sum()
