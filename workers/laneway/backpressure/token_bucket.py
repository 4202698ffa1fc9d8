"""Spacing starts evenly."""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class TokenBucket:
    """It holds one token, and `slack` seconds' worth on top, so that a start that comes late costs no speed."""

    rate: float  # a second
    slack: float
    _tokens: float = 0
    _counted_at: float = -math.inf

    @property
    def next_token_at(self) -> float:
        return self._counted_at + (1 - self._tokens) / self.rate

    def tokens(self, now: float) -> int:
        return 0 if now < self.next_token_at else max(1, int(self._level(now)))

    def take(self, count: int, now: float) -> None:
        self._tokens, self._counted_at = max(0, self._level(now) - count), now

    def give_back(self) -> None:
        self._tokens += 1

    def empty(self, as_of: float) -> None:
        if as_of > self._counted_at:
            self._tokens, self._counted_at = 0, as_of

    def _level(self, now: float) -> float:
        return min(1 + self.slack * self.rate, self._tokens + (now - self._counted_at) * self.rate)
