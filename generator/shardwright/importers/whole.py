"""Whole torch models, as the blocks and modules of a manifest."""

import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import yaml

from shardwright.errors import Problem, ShardwrightError
from shardwright.importers.config import Config
from shardwright.importers.examples import Example
from shardwright.importers.traced.blocks import Folder
from shardwright.importers.traced.module import imported_module
from shardwright.importers.vae import VAE_CLASSES, vae_modules
from shardwright.importers.writing import AS_IN_THE_MODEL, ModuleOptions, flow

WIDTH = 120
_SECTIONS = ("inputs", "torch", "parameters", "constants", "layers")  # with an entry on each line, if they are long


@dataclass(frozen=True)
class Imported:
    blocks: dict[str, dict[str, Any]]
    modules: dict[str, dict[str, Any]]

    def lines(self, options: ModuleOptions = AS_IN_THE_MODEL) -> list[str]:
        lines = []
        for section, graphs in (("blocks", self.blocks), ("modules", self.modules)):
            lines += [f"{section}:"] if graphs else []
            for name, fields in graphs.items():
                own = list(_graph_lines(fields))
                own[1:1] = options.lines(1) if section == "modules" else []
                lines += [f"  {name}:", *(f"    {line}" for line in own)]
        return lines


def import_modules(examples: Mapping[str, Sequence[Example]]) -> Imported:
    """Each module's examples are its sizes."""
    folder, modules, problems = Folder(), {}, list[Problem]()
    for name, calls in examples.items():
        try:
            modules[name] = _as_vae_decoder(calls) or _for_all_sizes(name, calls, folder)
        except ShardwrightError as error:
            prefix = f"{name}: " if len(examples) > 1 else ""
            problems += [Problem(prefix + its.message, its.location) for its in error.problems]
    if problems:
        raise ShardwrightError(problems)
    return Imported(folder.blocks, modules)


def _as_vae_decoder(calls: Sequence[Example]) -> dict[str, Any] | None:
    """That kind is tuned for large pictures, so it is taken wherever it computes the same."""
    first, cls = calls[0], type(calls[0].module)
    if (
        first.method != "decode"
        or not cls.__module__.startswith("diffusers.")
        or cls.__name__.lower() not in VAE_CLASSES
    ):
        return None
    if len(first.args) != 1 or first.kwargs.keys() - {"return_dict"} or getattr(first.module, "use_tiling", False):
        return None
    model: Any = first.module
    entries = {name: value for name, value in model.config.items() if name != "_use_default_values"}
    config = Config(Path("config.json"), json.loads(json.dumps({**entries, "_class_name": cls.__name__})))
    try:
        lines = vae_modules(config, [(2**16, 2**16)], 1)  # any decoder can make this size. `input` is replaced below
    except ShardwrightError:
        return None
    shapes = [list(its.args[0].movedim(1, -1).shape) for its in calls]
    fields: dict[str, Any] = yaml.safe_load("\n".join(lines))["Decoder"]
    fields["input"] = shapes if len(shapes) > 1 else shapes[0]
    return fields | {"stage": first.component, "torch": {"component": first.component}} if first.component else fields


def _for_all_sizes(name: str, calls: Sequence[Example], folder: Folder) -> dict[str, Any]:
    sizes: list[dict[str, Any]] = []
    first: list[str] = []
    shapes: dict[str, list[list[int]]] = {}
    for call in calls:
        module = imported_module(call, folder)
        for path, (shape,) in module["torch"].get("shapes", {}).items():
            shapes.setdefault(path, []).append(shape)
            module["torch"]["shapes"][path] = []  # they may differ between the sizes
        sizes += [] if module["inputs"] in sizes else [module["inputs"]]
        lines = Imported(folder.blocks, {name: {**module, "inputs": list(module["inputs"])}}).lines()
        first = first or lines
        for one, other in zip_longest(first, lines, fillvalue=""):
            if one != other:
                difference = next((its for its in lines if its not in first and "(" in its), other or one).strip()
                raise ShardwrightError(
                    f"{type(call.module).__name__} does not run the same ops at every size, so one manifest cannot "
                    f"serve them all. Only for {flow(module['inputs'])} it has `{difference}`. "
                    "Import each size by itself."
                )
    for path, listed in shapes.items():
        module["torch"]["shapes"][path] = [its for at, its in enumerate(listed) if its not in listed[:at]]
    return module if len(sizes) == 1 else {**module, "inputs": {key: [its[key] for its in sizes] for key in sizes[0]}}


def _graph_lines(fields: Mapping[str, Any]) -> Iterator[str]:
    for name, value in fields.items():
        if name == "forward":
            yield "forward: |"
            for line in value.splitlines():
                # A line may go on while a bracket is open.
                head, _, rest = line.partition("(")
                is_one_call = len(head) < WIDTH / 2 and rest.endswith(")") and _stays_open(rest[:-1])
                yield from _wrapped(line, "  ") if is_one_call else [f"  {line}"]
        elif name in _SECTIONS and isinstance(value, dict) and (name == "layers" or len(flow(value)) > WIDTH - 16):
            yield f"{name}:"
            for key, item in value.items():
                yield from _wrapped(f"{flow(key)}: {flow(item)}", "  ")
        else:
            yield from _wrapped(f"{name}: {flow(value)}", "")


def _stays_open(text: str) -> bool:
    depth = 0
    return all((depth := depth + (mark == "(") - (mark == ")")) >= 0 for mark in text)


def _wrapped(line: str, indent: str) -> list[str]:
    """Broken after commas only. Quoted text is left whole."""
    head, bracket, rest = line.partition("(") if " = " in line else ("", "", line)
    if '"' in line or (not bracket and "'" in line and " " in "".join(line.split("'")[1::2])):
        return [indent + line]
    glued = (head + bracket).replace(" ", "\0") + rest.replace(" ", "\0").replace(",\0", ", ")
    lines = textwrap.wrap(
        glued,
        WIDTH - 4,
        initial_indent=indent,
        subsequent_indent=f"{indent}  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [its.replace("\0", " ") for its in lines]
