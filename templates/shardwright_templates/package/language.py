"""What a generated language model does on the host: it keeps track of its cache, and feeds `forward`."""

from functools import partial
from typing import Any

import torch

from . import prompts
from ._runtime import Unplanned
from .cached_model import CachedModel, Read, height_sharded
from .sampling import Sampler

__all__ = ["LanguageModel", "height_sharded"]


class LanguageModel(CachedModel):
    """A user is a number from 0, and has one sequence in the cache. A call that is refused changes nothing."""

    def prefill(
        self, input_ids: Any, attention_mask: Any = None, *, users: Any = None, page_table: Any = None
    ) -> torch.Tensor:
        """Starts a new sequence for each prompt, and gives the logits of its next token: [batch, vocabulary].

        Args:
            input_ids: [batch, tokens], or a list of prompts of any lengths.
            users: one for each prompt. By default they are 0, 1 and so on.
            page_table: [batch, pages], for a caller that manages the cache. It takes the place of `users`, and the
                model forgets its own sequences.
        """
        rows = self._checked_prompts(input_ids, attention_mask)
        if page_table is None:
            return self._prefill_users(rows, self._checked_users(users, len(rows)), self._logits)[0]
        tables = self._callers_tables(page_table, users, [len(row) for row in rows])
        prompts.require_common_prefixes(tables, rows, self.SETTINGS["page_size"], self.SETTINGS["short_context"])
        self.reset()
        return torch.cat([self._prefill(*pair, self._logits)[0] for pair in zip(rows, tables, strict=True)])

    def decode(self, tokens: Any, *, users: Any = None, positions: Any = None, page_table: Any = None) -> torch.Tensor:
        """Adds one token to each user's sequence, and gives the logits of the next: [batch, vocabulary].

        Args:
            positions: of the tokens, with the `page_table` of a caller that manages the cache.
        """
        given = prompts.one_each(tokens, "tokens")
        prompts.require_known(given, self.SETTINGS["vocabulary"])
        chosen = self._checked_users(users, len(given))
        if (positions is None) != (page_table is None):
            raise Unplanned("`positions` and `page_table` go together. Without them, the model keeps track of both.")
        if page_table is None:
            return self._decode_users(given, chosen, self._logits)[0]
        places = prompts.one_each(positions, "positions", len(given))
        if min(places) < 0:
            raise Unplanned(f"`positions` count from 0, and one is {min(places)}. Leave out the rows that are idle.")
        self._require_context(max(places) + 1, f"position {max(places)}")
        if (short := self.SETTINGS["short_context"]) in places:
            raise Unplanned(
                f"past {short} tokens, LongRoPE turns all of a sequence's keys otherwise. Call `prefill` with the "
                "whole sequence for this step."
            )
        tables = self._callers_tables(page_table, users, [place + 1 for place in places])
        prompts.require_own_last_pages(tables)
        self.reset()
        return self._step(dict(enumerate(zip(given, places, tables, strict=True))), self._logits)[0]

    def generate(
        self,
        input_ids: Any,
        attention_mask: Any = None,
        *,
        max_new_tokens: int = 20,
        do_sample: bool | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        eos_token_id: Any = None,
        pad_token_id: int | None = None,
        generator: torch.Generator | None = None,
    ) -> Any:
        """The prompts with their new tokens, as in transformers. A list of prompts gives a list, without padding.

        It is greedy unless it is given `do_sample`, `temperature`, `top_k` or `top_p`. It replaces every sequence.

        Args:
            attention_mask: by default it hides a tensor's pad tokens, unless the pad token is a stop token too.
            eos_token_id: the stop tokens, by default the model's. With `[]`, nothing stops a sequence early.
        """
        own_stops = prompts.integers(self.stop_tokens, "stop_tokens").flatten().tolist()
        stops = own_stops if eos_token_id is None else prompts.integers(eos_token_id, "eos_token_id").flatten().tolist()
        pad_token = self.pad_token if pad_token_id is None else pad_token_id
        pad = [*stops, 0][0] if pad_token is None else prompts.one_each(pad_token, "pad_token_id", 1)[0]
        marks_padding = pad_token is not None and pad not in (*stops, *own_stops)
        if attention_mask is None and marks_padding and not prompts.is_listed(input_ids):
            attention_mask = prompts.integers(input_ids, "input_ids") != pad
        rows = self._checked_prompts(input_ids, attention_mask)
        users = self._checked_users(None, len(rows))
        if not isinstance(max_new_tokens, int) or max_new_tokens < 1:
            raise Unplanned(f"`max_new_tokens` must be 1 or more, and is {max_new_tokens!r}.")
        longest = max(map(len, rows))
        self._require_context(longest + max_new_tokens, f"a prompt of {longest} with {max_new_tokens} new tokens")
        self._book.require_room(
            {user: len(rows[user]) + max_new_tokens - 1 for user in users}, leaving=self._book.tokens
        )
        sampler = Sampler()
        if do_sample or (do_sample is None and (temperature, top_k, top_p) != (None, None, None)):
            sampler = Sampler(
                1 if temperature is None else temperature, top_k, 1 if top_p is None else top_p, generator
            )

        self.reset()
        read, new = partial(self._choices, reach=sampler.reach), [list[int]() for _ in users]
        while users:
            if new[users[0]]:
                offered = self._decode_users([new[user][-1] for user in users], users, read)
            else:
                offered = self._prefill_users(rows, users, read)
            for user, token in zip(users, sampler.choose(*offered).tolist(), strict=True):
                new[user].append(token)
            users = [user for user in users if new[user][-1] not in stops and len(new[user]) < max_new_tokens]
        if prompts.is_listed(input_ids):
            return [torch.tensor(row + tokens) for row, tokens in zip(rows, new, strict=True)]
        given = prompts.integers(input_ids, "input_ids")
        added = torch.tensor([tokens + [pad] * (max(map(len, new)) - len(tokens)) for tokens in new])
        return torch.cat([given, added if given.ndim > 1 else added[0]], -1)

    def reset(self, users: Any = None) -> None:
        """Forgets the sequences of `users`, or of all, and frees their pages. The cache keeps its address."""
        self._book.release(range(self.SETTINGS["users"]) if users is None else self._checked_users(users))

    @property
    def lengths(self) -> dict[int, int]:
        """How many tokens the cache holds of each user that has any."""
        return {user: len(tokens) for user, tokens in sorted(self._book.tokens.items())}

    def _prefill_users(self, rows: list[list[int]], users: list[int], read: Read) -> list[torch.Tensor]:
        book, found = self._book, []
        book.require_room({user: len(row) for user, row in zip(users, rows, strict=True)})
        book.release(users)
        for user, row in zip(users, rows, strict=True):
            try:
                found.append(self._prefill(row, book.grown(user, len(row)), read))
            except BaseException:
                book.release([user])
                raise
            book.tokens[user] = list(row)
        return [torch.cat(parts) for parts in zip(*found, strict=True)]

    def _decode_users(self, tokens: list[int], users: list[int], read: Read) -> list[torch.Tensor]:
        book = self._book
        for user in users:
            if user not in book.tokens:
                raise Unplanned(f"user {user} has no sequence in the cache. Call `prefill` first.")
        places = {user: len(book.tokens[user]) for user in users}
        for user, place in places.items():
            self._require_context(place + 1, f"position {place} of user {user}")
        book.require_room({user: place + 1 for user, place in places.items()})
        steps = {
            user: (token, places[user], book.grown(user, places[user] + 1))
            for user, token in zip(users, tokens, strict=True)
        }
        found = [part.clone() for part in self._step(steps, read)]
        for row, (user, (token, place, pages)) in enumerate(steps.items()):
            if place == self.SETTINGS["short_context"]:  # LongRoPE now turns all of its keys otherwise
                for part, again in zip(found, self._prefill([*book.tokens[user], token], pages, read), strict=True):
                    part[row] = again[0]
            book.tokens[user].append(token)
        return found

    def _checked_prompts(self, input_ids: Any, attention_mask: Any) -> list[list[int]]:
        rows = prompts.read_prompts(input_ids, attention_mask)
        for row in rows:
            prompts.require_known(row, self.SETTINGS["vocabulary"])
            self._require_context(len(row), f"a prompt of {len(row)} tokens")
        return rows

    def _checked_users(self, users: Any, count: int | None = None) -> list[int]:
        chosen = list(range(count or 0)) if users is None else prompts.one_each(users, "users", count)
        if not 0 <= min(chosen) <= max(chosen) < (planned := self.SETTINGS["users"]):
            got = f"a batch of {count}" if users is None else f"the users {chosen}"
            raise Unplanned(
                f"{self._title} was planned for users 0 to {planned - 1}, and got {got}. Send fewer at a time, or "
                "raise `users` in the manifest."
            )
        if len(set(chosen)) < len(chosen):
            raise Unplanned(f"`users` names one twice: {chosen}. A user has one sequence.")
        return chosen

    def _require_context(self, length: int, what: str) -> None:
        if length > (context := self.SETTINGS["context"]):
            raise Unplanned(
                f"{what} goes past the context of {context} tokens that {self._title} was planned for. Use fewer, or "
                "raise `context` in the manifest."
            )

    def _callers_tables(self, page_table: Any, users: Any, lengths: list[int]) -> list[list[int]]:
        if users is not None:
            raise Unplanned("with a `page_table`, its rows say where each sequence is. Leave `users` out.")
        return prompts.read_page_table(page_table, list(map(self._book.needed, lengths)), self._book.count)
