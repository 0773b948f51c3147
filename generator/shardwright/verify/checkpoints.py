"""Chooses where in a checkpoint a module's tensors are, by name and shape alone."""

from collections.abc import Mapping

from shardwright.files.safetensors_headers import StoredTensor
from shardwright.manifest.scalars import fold, some
from shardwright.passes.plan import ModulePlan
from shardwright_templates.package._prefixes import FLOATS, Match, match_under, matches


def match_module(
    module: ModulePlan, stored: Mapping[str, StoredTensor], prefix: str | None = None
) -> tuple[Match, tuple[str, ...]]:
    """With the other prefixes that would do as well.

    Without `prefix`, it takes one that is named like the module, and else the one that fits best.
    """
    table, shapes = module.cases[0].table, {name: tensor.shape for name, tensor in stored.items()}
    if prefix is not None:
        return match_under(prefix.strip("."), table, shapes), ()

    def merit(match: Match) -> tuple[int, ...]:
        parts = match.prefix.split(".")
        named_from = [cut for cut in range(len(parts)) if fold("".join(parts[cut:])) == fold(module.name)]
        is_exact = match.is_complete and not match.extra
        fitting = len(match.names) - len(match.misshapen)
        return 0 in named_from, bool(named_from), is_exact, not match.prefix, fitting, len(match.names)

    candidates = matches(table, shapes) or [match_under("", table, shapes)]
    best = max(candidates, key=merit)
    return best, tuple(match.prefix for match in candidates if match is not best and merit(match) == merit(best))


def unchecked_ties(match: Match) -> str:
    ties = [" to ".join(reversed(names)) for names in match.ties]
    return (
        f"`keys` ties {some(ties, 3, '; ')}. Their values are not compared here, and loading refuses ones that differ."
    )


def quantised(match: Match, stored: Mapping[str, StoredTensor]) -> list[str]:
    return [name for name in match.names if stored[name].dtype not in FLOATS]
