"""The errors that a user can cause. Anything else that is raised is a bug in Shardwright."""

import copy
import errno
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import click

FieldPath = tuple[str | int, ...]
AnyPlanError = TypeVar("AnyPlanError", bound="PlanError")

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True, order=True)
class Location:
    """A place in a file. Lines and columns count from 1; 0 means the file as a whole."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file


@dataclass(frozen=True)
class Problem:
    message: str
    location: Location | None = None

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location else self.message


def warn(warnings: Iterable[Problem]) -> None:
    for warning in warnings:
        place = f"{warning.location}: " if warning.location else ""
        click.echo(f"{place}{click.style('warning:', fg='yellow', bold=True)} {warning.message}", err=True)


class ShardwrightError(Exception):
    """Bad input, or no possible plan. The command line prints it and exits with status 2."""

    def __init__(self, problems: str | Problem | Iterable[Problem]) -> None:
        if isinstance(problems, str):
            problems = Problem(problems)
        self.problems = (problems,) if isinstance(problems, Problem) else tuple(dict.fromkeys(problems))
        super().__init__("\n".join(map(str, self.problems)))


class PlanError(Exception):
    """A layer cannot be planned as asked. The message says why, and what would help.

    `path` names the field to blame, from the layer that raised. Each enclosing layer raises a copy that says where
    that one is, and the planner turns the path into a line of the manifest.
    """

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.message = message
        self.path: FieldPath = path
        self.field: FieldPath = path  # as the layer that raised gave it
        self.layer = ""  # the dotted path within the module
        self.shape: tuple[int, ...] = ()  # of the module's input
        self.module = ""

    def but(self: AnyPlanError, **changes: object) -> AnyPlanError:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def within(self: AnyPlanError, at: FieldPath, layer: str) -> AnyPlanError:
        """As seen from the layer that has this one under the name `layer`, and its fields at `at`."""
        return self.but(path=(*at, *self.path), layer=".".join(filter(None, (layer, self.layer))))

    def described(self) -> str:
        """The message, after the layer and the input that it is about."""
        if not self.module:
            return self.message
        name = f"{self.module}.{self.layer}" if self.layer else self.module
        shape = f" for input {'x'.join(map(str, self.shape))}" if self.shape else ""
        return f"`{name}`{shape}: {self.message}"


class DoesNotFit(PlanError):
    """A plan needs more of some memory than a chip has, so a larger mesh might do."""

    def __init__(self, message: str, *path: str | int, short_bytes: int | None = None) -> None:
        super().__init__(message, *path)
        self.short_bytes = short_bytes  # per chip, where it is known
