"""The lines of an imported manifest that all models share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml


@dataclass(frozen=True)
class ModuleOptions:
    """What the command line says of every module."""

    copies: int | None = None  # None: as many as the model has
    dtypes: Mapping[str, str] = field(default_factory=dict)  # by the manifest's field

    def lines(self, copies_in_model: int | None = None) -> list[str]:
        lines = [f"{name}: {dtype}" for name, dtype in self.dtypes.items()]
        if copies := self.copies or copies_in_model:
            lines.insert(0, f"copies: {copies}  # loaded at once: the plan leaves room for them all")
        return lines


AS_IN_THE_MODEL = ModuleOptions()


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def flow(value: Any) -> str:
    """As YAML on one line. It is dumped in a list, since a scalar by itself would end in a document marker."""
    return yaml.dump([value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=10**9).strip()[1:-1]


def input_lines(shapes: list[list[int]], notes: list[str]) -> list[str]:
    """The `input` field, as a list that is easy to add to."""
    return ["input:", *(f"  - {flow(shape)}  # {note}" for shape, note in zip(shapes, notes, strict=True))]
