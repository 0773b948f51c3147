"""Folds the copies of a block that repeat earlier ones, so that the tables of a deep model stay short."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from shardwright.explain.numbering import follows, run_name
from shardwright.explain.report import CaseReport, LayerReport
from shardwright.explain.traffic import CollectiveReport

LEAST_FOLDED = 3  # copies. Fewer are quicker to read in full


@dataclass(frozen=True)
class Run:
    """Numbered layers in a row, each planned exactly as some earlier layer."""

    layers: tuple[LayerReport, ...]

    @property
    def name(self) -> str:
        return run_name(self.layers[0].path, self.layers[-1].path)

    @property
    def same_as(self) -> str:
        return " or ".join(dict.fromkeys(str(layer.same_as) for layer in self.layers))

    @property
    def total(self) -> LayerReport:
        """Peaks are the largest of any copy, and the other figures are sums."""
        layers = self.layers
        return replace(
            layers[-1],
            path=self.name,
            programs=sum(layer.programs for layer in layers),
            l1_bytes=max(layer.l1_bytes for layer in layers),
            dram_bytes=max(layer.dram_bytes for layer in layers),
            weight_bytes=sum(layer.weight_bytes for layer in layers),
            received_bytes=sum(layer.received_bytes for layer in layers),
            estimated_seconds=sum(layer.estimated_seconds for layer in layers),
            estimated_link_seconds=sum(layer.estimated_link_seconds for layer in layers),
            same_as=self.same_as,
            collectives=sum(layer.collectives for layer in layers),
        )


@dataclass(frozen=True)
class CollectiveRow:
    """One collective, or all from the first to the last of a run."""

    first: int  # its number in the whole list, from 1
    collectives: tuple[CollectiveReport, ...]
    run: Run | None = None

    @property
    def between(self) -> int:
        """How many of them are in no copy: the enclosing layer runs them, as to convert a copy's inputs."""
        return len(self.collectives) - self.run.total.collectives if self.run else 0


def layer_rows(case: CaseReport) -> Iterator[tuple[LayerReport, int]]:
    """Each with the number of copies that it stands for."""
    for row in _folded(case.layers):
        yield (row.total, len(row.layers)) if isinstance(row, Run) else (row, 1)


def collective_rows(case: CaseReport) -> Iterator[CollectiveRow]:
    runs = {layer.path: run for run in _folded(case.layers) if isinstance(run, Run) for layer in run.layers}
    owners = [next((runs[path] for path in _paths_around(c.layer) if path in runs), None) for c in case.collectives]
    last_indices = {id(run): index for index, run in enumerate(owners)}
    index = 0
    while index < len(owners):
        run = owners[index]
        stop = last_indices[id(run)] + 1 if run else index + 1
        yield CollectiveRow(index + 1, case.collectives[index:stop], run)
        index = stop


def _paths_around(path: str) -> list[str]:
    return [path[: end.start()] for end in re.finditer(r"\.|$", path)]


def _folded(layers: Sequence[LayerReport]) -> Iterator[LayerReport | Run]:
    shown = (layer for layer in layers if not layer.is_in_repeat)
    for is_repeat, group in groupby(shown, lambda layer: layer.same_as is not None):
        for row in _numbered_rows(group):
            yield from [Run(tuple(row))] if is_repeat and len(row) >= LEAST_FOLDED else row


def _numbered_rows(layers: Iterable[LayerReport]) -> list[list[LayerReport]]:
    rows: list[list[LayerReport]] = []
    for layer in layers:
        if rows and follows(layer.path, rows[-1][-1].path) and layer.kind == rows[-1][-1].kind:
            rows[-1].append(layer)
        else:
            rows.append([layer])
    return rows
