"""Names the inner classes for what they do, and the table's rows for their sizes."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import chain, count
from typing import NamedTuple

from shardwright.emit.drafts import Draft
from shardwright.emit.views import Maker
from shardwright.steps.liveness import step_inputs
from shardwright.steps.records import LayerPlan
from shardwright.target.expressions import Name
from shardwright.target.placement import shape_text

_NO_WORK = ("free", "view", "sync")
_MAX_TRAITS = 2  # in a name


class Names:
    """The globals of one file, or the methods of one class."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def take(self, *wanted: str) -> Name:
        """The first that is free, or else the last with a number."""
        separator = "V" if wanted[-1][0].isupper() and not wanted[-1].isupper() else "_"
        numbered = (f"{wanted[-1]}{separator}{number}" for number in count(2))
        name = next(name for name in chain(wanted, numbered) if name not in self._taken)
        self._taken.add(name)
        return Name(name)


class Traits(NamedTuple):
    """What sets a run of calls apart from others."""

    converts: str  # the layout of an input that it begins by converting
    steps: tuple[str, ...]

    @classmethod
    def of(cls, plan: LayerPlan) -> "Traits":
        converts, words = "", []
        for step in (step for step in plan.steps if step.kind not in _NO_WORK):
            if step.kind != "relayout":
                words.append(step.child[0].name.partition(".")[0] if step.child else step.kind)
                if step.collective and step.kind.endswith("_norm"):
                    words.append("exchange")
            elif words or converts:
                change = "tilize" if step.results[0].spec.layout == "tile" else "untilize"
                is_input = any(value.id == its.id for value in step_inputs(step) for its in plan.inputs)
                words.append(f"{change}d_input" if is_input else change)
            else:
                converts = "tiles" if plan.inputs[0].spec.layout == "tile" else "rows"
        return cls(converts, tuple(dict.fromkeys(words)))

    def beyond(self, others: Sequence["Traits"]) -> "Traits":
        """Without those that all the others have too."""
        converts = "" if all(other.converts == self.converts for other in others) else self.converts
        return Traits(converts, tuple(word for word in self.steps if not all(word in its.steps for its in others)))

    @property
    def suffix(self) -> str:
        steps = "And".join(map(_camel, self.steps[:_MAX_TRAITS]))
        return (f"Of{_camel(self.converts)}" if self.converts else "") + (f"With{steps}" if steps else "")


def class_names(examples: Sequence[Draft], names: Names, exported: Container[str]) -> list[Name]:
    """`examples` has a layer of each class."""
    traits = [Traits.of(draft.plan) for draft in examples]
    namesakes = defaultdict(list)
    for draft, its in zip(examples, traits, strict=True):
        namesakes[draft.code.name].append(its)
    wanted = [
        draft.code.name + its.beyond(namesakes[draft.code.name]).suffix
        for draft, its in zip(examples, traits, strict=True)
    ]
    return [names.take(name, f"Inner{name}" if name in exported else name) for name in wanted]


def variant_summary(variant: Draft, base: Draft, base_name: Name) -> str:
    traits = Traits.of(variant.plan).beyond([Traits.of(base.plan)])
    parts = [f"for an input in {traits.converts}"] if traits.converts else []
    parts += [f"with more steps: {', '.join(traits.steps)}"] if traits.steps else []
    return f"As `{base_name.path}`, but {', and '.join(parts) or 'with other calls'}."


def row_names(rows: Sequence[tuple[Draft, Name]], names: Names) -> dict[Maker, Name]:
    """Of layers with equal sizes, the later ones also say their class, their layout, or where they are used."""
    firsts: dict[str, tuple[Draft, Name]] = {}
    result = {}
    converts = {draft.maker: Traits.of(draft.plan).converts for draft, _ in rows}
    # The plainest gets the plain name.
    for draft, its_class in sorted(rows, key=lambda row: (len(row[1].path), bool(converts[row[0].maker]))):
        plain = snake(draft.code.name) + _sizes(draft)
        first, first_class = firsts.setdefault(plain, (draft, its_class))
        variant = snake(its_class.path.removeprefix(draft.code.name))
        if its_class != first_class and variant:
            telling = variant
        elif converts[draft.maker] not in ("", converts[first.maker]):
            telling = f"of_{converts[draft.maker]}"
        elif draft.parent != first.parent:
            telling = f"in_{snake(draft.parent)}"
        else:
            telling = draft.attribute.replace(".", "_")
        result[draft.maker] = names.take(plain, f"{plain}_{telling}")
    return result


def _sizes(draft: Draft) -> str:
    given, result = (next(iter(types.values())).shape for types in (draft.plan.input_types, draft.plan.output_types))
    channels = "_to_".join(map(str, dict.fromkeys((given[-1], result[-1]))))
    return f"_{channels}" if len(given) < 4 else f"_{channels}_at_{shape_text(given[1:-1])}"


def _camel(words: str) -> str:
    return words.title().replace("_", "")


def snake(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()
