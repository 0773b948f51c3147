"""Turns a SOURCE of the command line into torch models, each with the calls to trace."""

import importlib.util
import inspect
import re
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shardwright.errors import Location, Problem, ShardwrightError
from shardwright.files.text import file_error
from shardwright.importers.config import read_config
from shardwright.importers.examples import Example, Sizes
from shardwright.importers.pipelines import is_pipeline

__all__ = ["Example", "Sizes", "load_source", "names_code"]

_RESULT = "(module, args, kwargs), or a list of those with one module"


def names_code(source: str | Path) -> bool:
    return bool(re.fullmatch(r".*\.py(:[^/\\]*)?", str(source), re.DOTALL)) and not Path(source).is_dir()


def load_source(source: str | Path, sizes: Sizes | None = None, *, weights: bool = False) -> dict[str, list[Example]]:
    """The calls of each module, by its name in the manifest.

    With `weights`, a config's model has those of its folder, or else seeded random ones.
    """
    require("torch")
    sizes = sizes or Sizes()
    if names_code(source):
        if sizes != Sizes():
            raise ShardwrightError(
                "--resolution, --length and --batch are for a config. A function gives its own inputs: "
                "for several sizes, return a list of (module, args, kwargs)."
            )
        return {"Model": _built(str(source))}
    from shardwright.importers.configured import from_config, from_pipeline

    if is_pipeline(Path(source)):
        return from_pipeline(Path(source), sizes, weights)
    return from_config(read_config(Path(source)), sizes, weights)


def require(library: str) -> None:
    if find_spec(library) is None:
        package = "timm" if library == "timm" else "'.[import]'"
        raise ShardwrightError(
            f"importing this model needs {library}, which this Python does not have. "
            f"In Shardwright's checkout, run `pip install {package}`."
        )


def _built(source: str) -> list[Example]:
    written, _, name = source.rpartition(":") if not source.endswith(".py") else (source, "", "")
    path = Path(written)
    if not path.is_file():
        raise file_error(path, "there is no such file.")
    if not name:
        raise file_error(path, f"name the function that builds the model, as in {path.name}:build.")
    try:
        function = getattr(_run(path), name, None)
        result = function() if callable(function) else None
    except (Exception, SystemExit) as error:
        raise ShardwrightError(Problem(f"{type(error).__name__}: {error}", _last_line(path, error))) from error
    if not callable(function):
        raise file_error(path, f"it has no function `{name}`. Name one that returns {_RESULT}.")
    is_list = isinstance(result, list | tuple) and result and all(isinstance(its, list | tuple) for its in result)
    examples = [_example(its, path, name) for its in (result if is_list and result else [result])]
    if any(its.module is not examples[0].module for its in examples):
        raise file_error(path, f"`{name}` returns calls of different modules. It must return {_RESULT}.")
    return examples


def _run(path: Path) -> Any:
    """As `python FILE` would, so that the file can import its neighbours."""
    if str(folder := path.resolve().parent) not in sys.path:
        sys.path.insert(0, str(folder))
    spec = importlib.util.spec_from_file_location(f"shardwright_source_{path.stem}", path.resolve())
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _last_line(path: Path, error: BaseException) -> Location:
    frames = [its for its in traceback.extract_tb(error.__traceback__) if Path(its.filename) == path.resolve()]
    line = frames[-1].lineno if frames else getattr(error, "lineno", 0)
    return Location(str(path), line or 0, 1)


def _example(result: Any, path: Path, name: str) -> Example:
    import torch

    if isinstance(result, Example):
        return result
    parts = list(result) if isinstance(result, list | tuple) else [result]
    padded: list[Any] = [*parts, {}] if len(parts) in (2, 3) else [None] * 3
    module, args, kwargs = padded[:3]
    method = "forward"
    if inspect.ismethod(module):
        method, module = module.__name__, module.__self__
    args, kwargs = (args,) if isinstance(args, torch.Tensor) else args, {} if kwargs is None else kwargs
    if not (isinstance(module, torch.nn.Module) and isinstance(args, list | tuple) and hasattr(kwargs, "keys")):
        returned = ", ".join(type(part).__name__ for part in parts)
        raise file_error(path, f"`{name}` returns ({returned}). It must return {_RESULT}.")
    return Example(module.eval(), tuple(args), dict(kwargs), method)
