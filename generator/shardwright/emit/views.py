"""Generated code as data: all that the templates read."""

from dataclasses import dataclass

from shardwright.target.expressions import Call, Expression, Name, Symbol

DEVICE, MANAGER = Name("mesh_device"), Name("ccl_manager")
SEMAPHORES = Name("self.semaphores")
FORWARD = Name("forward")


@dataclass(frozen=True)
class Operand(Symbol):
    """Stands for one of a statement's `operands`, so that equal calls on different variables compare equal."""

    index: int


@dataclass(frozen=True)
class Maker(Symbol):
    """What builds a child: its class, or its row of the table."""

    draft: int


@dataclass(frozen=True)
class Statement:
    expression: Expression
    targets: tuple[Name, ...] = ()
    comment: str | None = None
    condition: Expression = None
    unless_layout: Expression = None  # it is left out where its first target has this layout already
    loop: Expression = None  # what the template's loop variable runs over
    returns: bool = False
    op: str | None = None  # the kind of its step, unless it frees a tensor or calls a child
    result: str = ""  # what an op calls its first result
    results: int = 0
    operands: tuple[Name, ...] = ()
    variables: tuple[tuple[str, Expression], ...] = ()  # what it gives the function that it shares with like calls


@dataclass(frozen=True)
class Body:
    """`forward`, or the method that it calls for some of its inputs or for its last steps."""

    name: Name
    statements: tuple[Statement, ...]
    tensors: tuple[Name, ...] | None = None  # its arguments, if they are not those of `forward`


@dataclass(frozen=True)
class Assignment:
    target: Name
    expression: Expression
    comment: str | None = None
    each: tuple[Name, Expression] | None = None  # a ModuleList, with an item for each value of this variable


@dataclass(frozen=True)
class Conversion:
    parameter: str
    arguments: tuple[Name, ...]  # the checkpoint's tensors
    value: Expression


@dataclass(frozen=True)
class Function:
    """A long call that several statements make."""

    name: Name
    tensors: tuple[Name, ...]
    value: Expression
    variables: tuple[tuple[Name, Name], ...] = ()  # further arguments, with their types


@dataclass(frozen=True)
class ClassView:
    name: Name
    bases: tuple[Name, ...]
    summary: str
    declarations: tuple[Assignment, ...] = ()  # class attributes
    attributes: tuple[Assignment, ...] = ()
    conversions: tuple[Conversion, ...] = ()
    bodies: tuple[Body, ...] = ()
    methods: tuple[Function, ...] = ()
    arguments: tuple[Name, ...] = ()
    results: int = 1
    takes_config: bool = False
    passes_config: bool = False  # to the runtime's constructor, which keeps it and its layout hash
    is_checked: bool = False


@dataclass(frozen=True)
class Row:
    """One use of a class, with the literals in which its uses differ."""

    name: Name
    config: Call
    comments: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileView:
    # The first class of each group has the constructor and the methods, and the others inherit them.
    exported: tuple[tuple[ClassView, ...], ...]
    inner: tuple[tuple[ClassView, ...], ...]
    rows: tuple[tuple[Row, ...], ...]
    functions: tuple[Function, ...] = ()
    configs: tuple[Assignment, ...] = ()
