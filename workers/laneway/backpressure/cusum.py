"""Telling a real rise in failures from bad luck."""

from dataclasses import dataclass

DEBT_LIMIT = 6  # failures: at 2% noise, luck alone does not run this far ahead of a tolerated 11%


@dataclass(slots=True)
class Cusum:
    """A cumulative sum of failures beyond a tolerated share, with the outcomes since it was last zero."""

    debt: float = 0
    outcomes: int = 0
    failures: int = 0
    slowness: float = 0  # of the successes, added up

    @property
    def has_tripped(self) -> bool:
        return self.debt > DEBT_LIMIT

    def add(self, excess: float, *, failed: bool, slowness: float = 0) -> None:
        self.debt += excess
        self.outcomes += 1
        if failed:
            self.failures += 1
        else:
            self.slowness += slowness
