"""The interface between a worker and its controllers. They do no I/O, read no clock and need no lock."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random


@dataclass(frozen=True)
class Settings:
    slots: int
    job_time: float  # as the stack file declares it
    set_point: float = 0.05  # the share of jobs that may fail without any slowing down
    random: Random = field(default_factory=Random)
    lanes_above: int = 0  # in the whole stack, whichever workers serve them
    lanes_below: int = 0


@dataclass(slots=True)
class Outcome:
    """How a job ended. Rejected and deferred messages say nothing about the dependency, so they make none."""

    failed: bool
    started_at: float
    ended_at: float
    overloaded: bool = False
    attempt: int = 1
    is_repeat: bool = False  # it has failed before, and others have succeeded since. So the fault may be its own
    in_outage: bool = False  # the worker takes the dependency to be down, and only probes it


class Controller(ABC):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @property
    @abstractmethod
    def backoff(self) -> float:
        """From 0 (full speed) to 1. At 0 the worker may also receive a little ahead of its slots."""

    @abstractmethod
    def permits(self, in_hand: int, now: float) -> int:
        """How many more jobs may start now, on top of those that are running."""

    @abstractmethod
    def record(self, outcome: Outcome) -> None:
        """A job ended."""

    @property
    def resumes_at(self) -> float:
        """When time alone will next bring a permit, if it paces. The worker asks again then."""
        return 0

    def received(self, count: int, now: float) -> None:  # noqa: B027
        """So many permits have been used. Only controllers that pace need to know."""


ControllerFactory = Callable[[Settings], Controller]


class Greedy(Controller):
    """Never slows down: `backpressure: false`."""

    @property
    def backoff(self) -> float:
        return 0

    def permits(self, in_hand: int, now: float) -> int:
        return self.settings.slots - in_hand

    def record(self, outcome: Outcome) -> None:
        pass
