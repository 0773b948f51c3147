"""Calls of a language model in which a mistake shows, and what torch makes of them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from shardwright.manifest.kinds.language import LanguageModelSpec
from shardwright.verify.reference.language import logits
from shardwright.verify.reference.scope import Scope
from shardwright.verify.subject import Trial
from shardwright.verify.tolerance import has_four_bits

STEPS = 3
USERS = 3  # that a decode step is checked with

Reference = Callable[[torch.Tensor], torch.Tensor]  # the logits after each token of one sequence


def own_reference(spec: LanguageModelSpec, state: dict[str, torch.Tensor], seed: int) -> Reference:
    """Draws the weights that `state` lacks, and adds them to it."""
    scope = Scope(state, torch.Generator().manual_seed(seed), has_four_bits=has_four_bits(spec))
    logits(spec, torch.tensor([0]), scope)
    return lambda tokens: logits(spec, tokens, scope)


class Reply(NamedTuple):
    what: str
    logits: torch.Tensor
    expected: torch.Tensor


class Conversations:
    def __init__(self, spec: LanguageModelSpec, reference: Reference, seed: int) -> None:
        self._spec, self._reference, self._generator = spec, reference, torch.Generator().manual_seed(seed)

    def replies(self, model: Any, trial: Trial) -> Iterator[Reply]:
        model.reset()
        return self._decode(model) if trial.mode == "decode" else self._prefill(model, trial.shape[-1])

    def _prefill(self, model: Any, bucket: int) -> Iterator[Reply]:
        """The longest bucket is followed by another chunk, if the context has room for one."""
        is_longest = bucket == self._spec.prefill_lengths[-1]
        prompt = self._tokens(min(bucket + (5 if is_longest else -3), self._spec.context))
        what = f"the result for a prompt of {len(prompt)} tokens"
        yield Reply(what, model.prefill([prompt], users=[self._spec.users - 1])[0], self._expected(prompt))

    def _decode(self, model: Any) -> Iterator[Reply]:
        """The first sequence grows onto a new page. The users are out of order, and others between them are idle."""
        spec = self._spec
        steps = min(STEPS, spec.context - 1)
        users = list(dict.fromkeys([spec.users - 1, 0, spec.users // 2]))[:USERS]
        lengths = [min(length, spec.context - steps) for length in (spec.page_size - 1, 1, 20)[: len(users)]]
        texts = [self._tokens(length + steps) for length in lengths]
        model.prefill([text[:length] for text, length in zip(texts, lengths, strict=True)], users=users)
        for step in range(steps):
            so_far = [text[: length + step + 1] for text, length in zip(texts, lengths, strict=True)]
            found = model.decode([text[-1] for text in so_far], users=users)
            yield Reply(f"the result of decode step {step + 1}", found, torch.stack(list(map(self._expected, so_far))))

    def greedy_shortfall(self, model: Any) -> float:
        """How far the token that the chips choose is below the largest of their own logits."""
        prompt = [self._tokens(1)]
        found = model.prefill(prompt)[0]
        return float(found.max() - found[model.generate(prompt, max_new_tokens=1)[0][-1]])

    def _tokens(self, count: int) -> torch.Tensor:
        return torch.randint(self._spec.vocabulary, (count,), generator=self._generator)

    def _expected(self, tokens: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return self._reference(tokens)[-1]
