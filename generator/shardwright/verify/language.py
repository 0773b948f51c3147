"""Checks a language model. Its values are compared through `prefill` and `decode`, since its inputs are indices."""

from collections.abc import Callable
from typing import Any

import torch
import ttnn

from shardwright.manifest.kinds.language import LanguageModelSpec
from shardwright.verify.against.causal_lm import causal_lm
from shardwright.verify.check import CheckFailed, ModuleCheck
from shardwright.verify.comparison import compare
from shardwright.verify.conversations import Conversations, Reference, own_reference


class LanguageCheck(ModuleCheck):
    _conversations: Conversations

    def _drawn_weights(self) -> dict[str, torch.Tensor]:
        self._converse(own_reference(self._spec, self._examples.state, self._seed))
        return self._examples.state

    def _load(self, layer_class: Any) -> Any:
        if not self._subject.against:
            return super()._load(layer_class)
        source = causal_lm(self._subject.against.source, self._seed)
        self._converse(lambda tokens: source(tokens[None]).logits[0])
        return layer_class.from_torch(source, self._device)

    @property
    def _spec(self) -> LanguageModelSpec:
        assert isinstance(self._subject.spec, LanguageModelSpec)
        return self._subject.spec

    def _converse(self, reference: Reference) -> None:
        self._conversations = Conversations(self._spec, reference, self._seed)

    def _example(self, trial: int, call: int, with_garbage: bool) -> None:
        return None

    def _blank_inputs(self, case: Any) -> list[ttnn.Tensor]:
        inputs: list[ttnn.Tensor] = self._layer.idle_inputs(case)
        return inputs

    def _is_called_once(self, trial: int) -> bool:
        return self._level == "simulator"

    def _call(self, trial: int, call: int) -> None:
        planned = self._subject.trials[trial]
        has_values = planned.valued_calls and not call
        for reply in self._conversations.replies(self._layer, planned) if has_values else ():
            self._record(self._results[trial], reply.what, reply.logits, compare(reply.logits, reply.expected))
        can_generate = has_values and planned.mode == "decode" and self._spec.context > 1
        if can_generate and (shortfall := self._conversations.greedy_shortfall(self._layer)):
            raise CheckFailed(f"the token that the chips chose has a logit {shortfall:.3g} below their largest")
        if not (has_values and self._is_called_once(trial)):
            super()._call(trial, call)


def check_for(spec: object) -> Callable[..., ModuleCheck]:
    return LanguageCheck if isinstance(spec, LanguageModelSpec) else ModuleCheck
