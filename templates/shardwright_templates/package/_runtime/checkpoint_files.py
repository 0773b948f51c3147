"""Finds a layer's tensors in safetensors files."""

import json
from functools import partial
from pathlib import Path

import torch

from .._checkpoint import Shape, Source, Table
from .._prefixes import FLOATS, Match, match_under, matches
from .errors import LoadingError, some
from .module import IncompatibleKeys
from .reading import Found, check_order, check_ties, check_unscaled, misshapen, quantised


def read_checkpoint(table: Table, path: Path, prefix: str | None, allow_extra: bool, owner: str) -> dict[str, Found]:
    """Reads the headers only, and refuses what would not load."""
    from safetensors import SafetensorError, safe_open  # which nothing else here needs

    places, shapes, dtypes, file = {}, {}, {}, path
    try:
        for file in _files(path):
            with safe_open(file, "pt") as opened:
                for name in opened.keys():  # noqa: SIM118 (it is no mapping)
                    header = opened.get_slice(name)
                    places[name], shapes[name], dtypes[name] = file, tuple(header.get_shape()), header.get_dtype()
    except LoadingError:
        raise
    except (OSError, SafetensorError, ValueError) as error:
        advice = "Check the path, and that the download is whole."
        raise LoadingError(f"{owner} cannot read the checkpoint {file}: {error}. {advice}") from None

    def read(name: str, source: Source | None = None) -> torch.Tensor:
        with safe_open(places[name], "pt") as opened:  # an open file would keep all that was read from it in memory
            tensor: torch.Tensor = opened.get_tensor(name)
        return source.cut(tensor) if source else tensor

    match = _only_match(table, shapes, owner) if prefix is None else match_under(prefix.strip("."), table, shapes)
    for name, source in match.found.values():
        if dtypes[name] not in FLOATS:
            raise quantised(name, dtypes[name], owner)
        if not source.fits(shapes[name]):
            raise misshapen(name, source, shapes[name], owner)
        check_order(source, owner)
    check_unscaled(match.names, match.extra, owner)
    try:
        IncompatibleKeys(list(match.missing), [] if allow_extra else list(match.extra)).raise_if_any(owner)
    except LoadingError as error:
        way_out = "Say where it is with `prefix`" if match.missing else "To leave them out, pass `allow_extra=True`"
        raise LoadingError(f"in {path}, {error} {way_out}.") from None
    check_ties(match.ties, read, owner)
    return {path: Found(name, partial(read, name, source)) for path, (name, source) in match.found.items()}


def _only_match(table: Table, shapes: dict[str, Shape], owner: str) -> Match:
    """The top, or the one prefix that has all the tensors. If none has, the nearest, so that errors are of use."""
    candidates = matches(table, shapes) or [match_under("", table, shapes)]
    complete = [match for match in candidates if match.is_complete]
    if len(complete) > 1 and complete[0].prefix:
        prefixes = some([f"`{match.prefix}`" for match in complete], 4)
        raise LoadingError(f"the checkpoint has tensors for {owner} under {prefixes}. Choose one with `prefix`.")
    return complete[0] if complete else min(candidates, key=lambda match: (len(match.missing), len(match.misshapen)))


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        found = sorted(path.glob("*.safetensors.index*.json")) or sorted(path.glob("*.safetensors"))
        if len(found) != 1:
            held = f"several checkpoints: {some([file.name for file in found])}" if found else "no safetensors file"
            raise LoadingError(f"{path} has {held}. Name the file to use.")
        path = found[0]
    if path.suffix != ".json":
        return [path]
    index = json.loads(path.read_bytes())
    if not isinstance(index, dict) or not isinstance(index.get("weight_map"), dict):
        raise LoadingError(f"{path} is no index of shards: it has no `weight_map`. Name a .safetensors file.")
    return [path.parent / name for name in sorted(set(map(str, index["weight_map"].values())))]
