"""Which pages of a KV cache hold each user's tokens."""

from collections.abc import Collection, Mapping

from ._runtime import Unplanned


class Pages:
    """Users take pages as they grow, so that a long sequence can use what short ones leave."""

    def __init__(self, count: int, size: int) -> None:
        self.count, self.size = count, size
        self.tokens: dict[int, list[int]] = {}  # that the cache holds, by user
        self._taken: dict[int, list[int]] = {}
        self._free = list(range(count))[::-1]

    def needed(self, length: int) -> int:
        return -(-length // self.size)

    def require_room(self, lengths: Mapping[int, int], leaving: Collection[int] = ()) -> None:
        """For users that grow to `lengths`, beside the others that are not `leaving`."""
        others = (pages for user, pages in self._taken.items() if user not in lengths and user not in leaving)
        if (needed := sum(map(len, others)) + sum(map(self.needed, lengths.values()))) > self.count:
            raise Unplanned(
                f"these sequences need {needed} pages of {self.size} tokens, and the cache has {self.count}. "
                "Free some with `reset(users)`, or raise `cache_tokens` in the manifest."
            )

    def grown(self, user: int, length: int) -> list[int]:
        """The user's pages, with enough for `length` tokens."""
        pages = self._taken.setdefault(user, [])
        pages += [self._free.pop() for _ in range(self.needed(length) - len(pages))]
        return pages

    def release(self, users: Collection[int]) -> None:
        for user in users:
            self._free += self._taken.pop(user, [])[::-1]
            self.tokens.pop(user, None)
