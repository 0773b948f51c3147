"""The results of `verify`, for people and for programs."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any, Literal

from shardwright.planning.memory import size_text
from shardwright.testing.verify.results import CaseResult

Source = Literal["mock", "device", "unwrapped mock"]

_COLUMNS = ("module", "input", "result", "error", "correlation", "programs", "between chips", "peak L1", "peak DRAM")
_LEGEND = "Figures are of one warm call, on the busiest chip. Peak L1 is a lower bound: ttnn omits some ops' buffers."
_FOR_VALUES = " Add a small shape to `input` to have them checked, or pass --all-values."
_TEXT_COLUMNS = 3
_SOURCES: dict[Source, str] = {
    "mock": "Ran on ttnn {} over a mock cluster, with values computed by torch. No figure here is from a card.",
    "device": "This was ttnn {} with no mock and no wrappers, so hazards and the warm-up were not checked.",
    "unwrapped mock": "Ran on ttnn {} as on a card, but TT_METAL_MOCK_CLUSTER_DESC_PATH is set: this was a mock.",
}


@dataclass(frozen=True)
class Report:
    source: Source
    ttnn_version: str
    results: Mapping[str, Sequence[CaseResult]]  # by package
    notes: Sequence[str] = ()

    @property
    def cases(self) -> list[CaseResult]:
        return [result for results in self.results.values() for result in results]

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.cases)

    def as_json(self) -> str:
        cases = [
            {"package": package, "passed": result.passed, **{key: _finite(v) for key, v in asdict(result).items()}}
            for package, results in self.results.items()
            for result in results
        ]
        report = {"passed": self.passed, "source": self.source, "ttnn": self.ttnn_version, "notes": self.notes}
        return json.dumps({**report, "cases": cases}, indent=2)

    def as_text(self) -> str:
        lines = []
        for package, results in self.results.items():
            for mesh, rows in groupby(results, lambda result: result.mesh):
                lines += [f"{package}, mesh {mesh}", *_table([_COLUMNS, *map(_row, rows)]), ""]
        if failures := [f"FAILED {result}" for result in self.cases if not result.passed]:
            lines += [*failures, ""]
        if any(result.programs is not None for result in self.cases):
            lines.append(_LEGEND)
        return "\n".join([*lines, *self.notes, _SOURCES[self.source].format(self.ttnn_version), *self._totals()])

    def _totals(self) -> Iterator[str]:
        groups: dict[tuple[tuple[str, ...], str | None], int] = {}
        for result in (result for result in self.cases if result.passed):
            groups[result.checked, result.why_no_values] = groups.get((result.checked, result.why_no_values), 0) + 1
        for (checked, reason), count in groups.items():
            if reason:
                advice = "" if reason == "as asked" else _FOR_VALUES
                yield f"{count} passed for {' and '.join(checked)} only, without values ({reason}).{advice}"
            else:
                yield f"{count} passed for {', '.join(checked[:-1])} and {checked[-1]}."
        if failed := len(self.cases) - sum(groups.values()):
            yield f"{failed} of {len(self.cases)} failed."


def _row(result: CaseResult) -> tuple[str, ...]:
    sizes = (result.received_bytes, result.peak_l1_bytes, result.peak_dram_bytes)
    return (
        result.module,
        result.input_text,
        "FAILED" if not result.passed else "ok" if "values" in result.checked else "ok, fit only",
        "-" if result.error is None else f"{result.error:.2%}",
        "-" if result.correlation is None else f"{result.correlation:.6f}",
        "-" if result.programs is None else str(result.programs),
        *("-" if size is None else size_text(size) for size in sizes),
    )


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = enumerate(zip(row, widths, strict=True))
        yield "  " + "  ".join(cell.ljust(n) if index < _TEXT_COLUMNS else cell.rjust(n) for index, (cell, n) in cells)


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
