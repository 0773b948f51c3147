"""The results of `verify`, for people and for programs."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any, Literal, TypeVar

from shardwright.target.sizes import size_text
from shardwright.verify.levels import LevelName
from shardwright.verify.results import CaseResult

Source = Literal["mock", "simulator", "device", "unwrapped mock"]
Figure = TypeVar("Figure")

_TEXT_COLUMNS = ("module", "input", "result")
_LEGEND = "Figures are of one warm call, on the busiest chip. Peak L1 is a lower bound: ttnn omits some ops' buffers."
_FOR_VALUES = " Add a small shape to `input` to have them checked, or pass --all-values."
_ON_MOCK = "Ran on ttnn {} over a mock cluster, where torch computes any values."
_LEVELS: dict[LevelName, str] = {
    "mock": f"{_ON_MOCK} No kernel was compiled or run, and no figure here is from a card.",
    "compile": f"{_ON_MOCK} Kernels were compiled with SFPI but not run, and no figure here is from a card.",
    "simulator": "Ran ttnn {}'s real kernels on ttsim, which keeps no time. No figure here is from a card. "
    "Races and the warm-up are checked on the mock only.",
    "device": "This was ttnn {} with no mock and no wrappers, so hazards and the warm-up were not checked. "
    "Measured times are by the host's clock.",
}
_UNWRAPPED = "Ran on ttnn {} as on a card, but TT_METAL_MOCK_CLUSTER_DESC_PATH is set: this was a mock."
_NOT_SIMULATED = f"No case could be simulated. {_LEVELS['compile']}"
_SIMULATED_CARD = "Ran on ttnn {} as on a card, but TT_METAL_SIMULATOR is set: this was the simulator."


@dataclass(frozen=True)
class Report:
    source: Source  # of the values
    ttnn_version: str
    results: Mapping[str, Sequence[CaseResult]]  # by package
    notes: Sequence[str] = ()
    level: LevelName = "mock"  # that was asked for. Each case has the one that it got
    unfinished: int = 0  # cases that an interruption left out

    @property
    def cases(self) -> list[CaseResult]:
        return [result for results in self.results.values() for result in results]

    @property
    def passed(self) -> bool:
        return not self.unfinished and all(result.passed for result in self.cases)

    def as_json(self) -> str:
        cases = [
            {"package": package, "passed": result.passed, **{key: _finite(v) for key, v in asdict(result).items()}}
            for package, results in self.results.items()
            for result in results
        ]
        about = {"level": self.level, "source": self.source, "ttnn": self.ttnn_version, "notes": self.notes}
        return json.dumps({"passed": self.passed, **about, "unfinished": self.unfinished, "cases": cases}, indent=2)

    def as_text(self) -> str:
        lines = []
        for package, results in self.results.items():
            for mesh, rows in groupby(results, lambda result: result.mesh):
                lines += [f"{package}, mesh {mesh}", *_table([self._row(row) for row in rows]), ""]
        if failures := [f"{self._verdict(result)} {result}" for result in self.cases if not result.passed]:
            lines += [*failures, ""]
        if self.level != "simulator" and any(result.programs is not None for result in self.cases):
            lines.append(_LEGEND)
        return "\n".join([*lines, *self.notes, f"Level: {self.level}. {self._origin()}", *self._totals()])

    def _origin(self) -> str:
        if (self.level, self.source) == ("simulator", "mock"):
            return _NOT_SIMULATED.format(self.ttnn_version)
        not_a_card = {"unwrapped mock": _UNWRAPPED, "simulator": _SIMULATED_CARD} if self.level == "device" else {}
        return not_a_card.get(self.source, _LEVELS[self.level]).format(self.ttnn_version)

    def _row(self, result: CaseResult) -> dict[str, str]:
        row = {
            "module": result.module,
            "input": result.input_text,
            "result": self._verdict(result),
            "error": _cell(result.error, "{:.2%}".format),
            "correlation": _cell(result.correlation, "{:.6f}".format),
        }
        if self.level != "simulator":
            row["programs"] = _cell(result.programs, str)
            row["between chips"] = _cell(result.received_bytes, size_text)
            row["peak L1"] = _cell(result.peak_l1_bytes, size_text)
            row["peak DRAM"] = _cell(result.peak_dram_bytes, size_text)
        if self.level == "device":
            row["measured"] = _cell(result.measured_seconds, _milliseconds)
            row["estimated"] = _cell(result.estimated_seconds, _milliseconds)
        return row

    def _verdict(self, result: CaseResult) -> str:
        if not result.passed:
            return "STOPPED" if result.simulator_lacks else "FAILED"
        if result.level != self.level:
            return "ok, not simulated"
        return "ok" if "values" in result.checked else "ok, fit only"

    def _totals(self) -> Iterator[str]:
        groups = Counter((case.level, case.checked, case.why_no_values) for case in self.cases if case.passed)
        for (level, checked, reason), count in groups.items():
            what = f"{', '.join(checked[:-1])} and {checked[-1]}" if len(checked) > 1 else checked[0]
            passed = f"{count} passed" if level == self.level else f"Not simulated: {count} passed on the mock"
            if reason:
                advice = "" if reason == "as asked" else _FOR_VALUES
                yield f"{passed} for {what} only, without values ({reason}).{advice}"
            else:
                yield f"{passed} for {what}."
        if failed := sum(not case.passed for case in self.cases):
            lacking = sum(case.simulator_lacks for case in self.cases)
            of_these = f", {lacking} of them on something that the simulator does not implement" if lacking else ""
            yield f"{failed} of {len(self.cases)} failed{of_these}."
        if self.unfinished:
            yield f"Interrupted: {self.unfinished} of {self.unfinished + len(self.cases)} cases were not checked."


def _cell(value: Figure | None, text: Callable[[Figure], str]) -> str:
    return "-" if value is None else text(value)


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.3f} ms"


def _table(rows: Sequence[Mapping[str, str]]) -> Iterator[str]:
    rows = [{column: column for column in rows[0]}, *rows]
    widths = {column: max(len(row[column]) for row in rows) for column in rows[0]}
    for row in rows:
        cells = (row[name].ljust(n) if name in _TEXT_COLUMNS else row[name].rjust(n) for name, n in widths.items())
        yield "  " + "  ".join(cells)


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
