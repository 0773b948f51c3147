"""Lets a language model's prefill buckets share one `forward`, where they differ only in ttnn's configs."""

from collections.abc import Sequence

from shardwright.emit.views import Statement
from shardwright.steps.context import SEQUENCE
from shardwright.steps.records import Constant, LayerPlan
from shardwright.target.expressions import Index, Name, leaves

BUCKET = Name("bucket")


def configs_by_bucket(cases: Sequence[LayerPlan]) -> dict[str, dict[int, Constant]]:
    """The constants of which every prefill has its own, and no other case has any, by name and by its tokens."""
    prefills = {case.inputs[0].spec.local[SEQUENCE]: case for case in cases if case.mode == "prefill"}
    others = [case for case in cases if case not in prefills.values()]
    if {case.mode for case in others} != {"decode"}:
        return {}
    found: dict[str, list[tuple[int, Constant]]] = {}
    for tokens, case in prefills.items():
        for member in (member for member in case.members if isinstance(member, Constant) and not member.comment):
            found.setdefault(member.name, []).append((tokens, member))
    taken = {member.name for case in others for member in case.members}
    return {
        name: dict(pairs)
        for name, pairs in found.items()
        if [tokens for tokens, _ in pairs] == list(prefills)
        and len({its for _, its in pairs}) > 1
        and name not in taken
    }


def knowing_bucket(run: tuple[Statement, ...], first_input: Name) -> tuple[Statement, ...]:
    if not any(BUCKET in leaves(statement.expression) for statement in run):
        return run
    return Statement(Index(Name(f"{first_input.path}.shape"), SEQUENCE), (BUCKET,)), *run
