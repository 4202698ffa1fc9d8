"""The default controller. docs/backpressure.md explains it. A change must keep the figures in docs/verification.md."""

import math
from dataclasses import dataclass, field

from laneway.backpressure.baseline import MAX_EXCUSED, Baseline
from laneway.backpressure.controller import Outcome, Settings
from laneway.backpressure.cusum import DEBT_LIMIT, Cusum
from laneway.backpressure.paced import MIN_RANGE, Paced

# When to slow down
NOISE_ALLOWANCE = 1.5  # times the noise, which is only an estimate
TOLERANCE = 1.6  # set points on top of that
FIRST_CUT = 0.7  # of the slots in use

# How to steer. Failures settle at the noise plus a margin.
GAIN = 0.2  # of the limit, for each failure
SPARE_FAILURES = 0.062  # a second. As the margin, it is larger for a slow worker, which so evens out with the fast ones
LEAST_MARGIN, MAX_MARGIN = 0.1, 0.8  # of the set point
PRECEDENCE = 0.8  # set points of margin for each lane below. Failures that it can bear drive those lanes back
MAX_PRECEDENCE = 2.4  # with more lanes the steps are smaller, or the first would fail too often
SLOWNESS_COST = 0.35  # failures that a success counts for, for each unit of slowness, where calls have been timing out
FREE_SLOWNESS = 0.03  # for the error in the usual job time

# When to stop
DEEPEST_CUT = 8  # if failures go on at this fraction of the speed, load is not their cause
POISON_RUN = 5  # second attempts in a row that fail. Under a quota nearly all of them succeed
QUOTA_LIFTED_AFTER = 60  # seconds with no `Overloaded`
RETEST_EVERY = 1800  # seconds, by the wall clock, so that a whole group tries full speed at the same moment
TRUSTED_AFTER = 1.5 * RETEST_EVERY  # at full speed, so through a retest by any others that are still steering
BLIP = 3  # seconds: an outage that is over by its first probe was only a burst of failures
SLOW_START = 1  # seconds, or a job's time if longer, in which the limit doubles


@dataclass(slots=True)
class _Spell:
    """One spell of steering."""

    began_at: float
    floor: float  # of the limit, unless the dependency says that it is overloaded
    watches_latency: bool
    overloaded_at: float | None
    outcomes: int = 0
    failures: int = 0
    failed_retries: int = 0  # in a row
    at_floor: Cusum = field(default_factory=Cusum)


class Adaptive(Paced):
    """It runs free until failures trip it, and then steers the limit to where they just begin."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        # With room above the slots, a lucky run does not end a spell.
        self.full_speed = max(2 * settings.slots, MIN_RANGE)
        self.limit = self.full_speed
        self._baseline, self._cusum = Baseline(settings), Cusum()
        self._spell: _Spell | None = None
        self._raised_at = -math.inf
        steps = max(1, settings.lanes_above + settings.lanes_below)
        self._precedence = settings.lanes_below * min(PRECEDENCE, MAX_PRECEDENCE / steps) * settings.set_point
        self._blip_ends_at: float | None = None  # during an outage

    def permits(self, in_hand: int, now: float) -> int:
        return super().permits(in_hand, now) if self._blip_ends_at is None else 1  # the breaker spaces the probes

    def record(self, outcome: Outcome) -> None:
        super().record(outcome)
        if outcome.in_outage or self._blip_ends_at is not None:
            self._sit_out(outcome)
            return
        if outcome.is_repeat:
            self.skip_next_gap()  # or old poison would use up the permits
        if not self._spell:
            self._watch(outcome)
        elif outcome.started_at >= self._spell.began_at:  # the others say nothing of the new limit
            self._steer(self._spell, outcome)

    def _sit_out(self, outcome: Outcome) -> None:
        """After a real outage it starts again from one slot. After a blip it goes on as it was."""
        if self._blip_ends_at is None:  # the other calls may take as long to fail as this one did
            self._blip_ends_at = outcome.ended_at + (outcome.ended_at - outcome.started_at) + BLIP
        elif not outcome.in_outage:
            if outcome.started_at > self._blip_ends_at:
                self.limit = 1.0
                self._run_free(outcome.ended_at)
            self._blip_ends_at = None

    # Running free

    def _run_free(self, now: float) -> None:
        self._spell, self._cusum, self._raised_at = None, Cusum(), now

    def _watch(self, outcome: Outcome) -> None:
        if self.is_throttling and not outcome.failed:
            self.limit *= 2 ** min(1, (outcome.ended_at - self._raised_at) / max(SLOW_START, self.job_time))
            self._raised_at = outcome.ended_at
        if _is_retry(outcome):
            return
        baseline, cusum = self._baseline, self._cusum
        tolerated = min(NOISE_ALLOWANCE * baseline.noise + TOLERANCE * self.settings.set_point, MAX_EXCUSED)
        cusum.add(outcome.failed - tolerated, failed=outcome.failed, slowness=baseline.slowness(outcome))
        if outcome.overloaded or cusum.has_tripped:
            self._trip(outcome)
        elif cusum.debt <= 0:
            if not self.is_throttling:
                baseline.learn(cusum, is_trusted=outcome.ended_at - self._raised_at > TRUSTED_AFTER)
            self._cusum = Cusum()

    def _trip(self, outcome: Outcome) -> None:
        baseline, now = self._baseline, outcome.ended_at
        # Where most jobs fail at any speed, it trips again on the way back up, and that is no news.
        if outcome.overloaded or not (self.is_throttling and baseline.excused == MAX_EXCUSED):
            baseline.excuse(0)
        timed_out = not outcome.overloaded and baseline.slowness(outcome) > 0
        in_use = self.starts_a_second * (baseline.job_time if timed_out else self.job_time)  # by Little's law
        if outcome.overloaded and self._precedence:  # one refusal may be a lower lane's doing
            self.limit = self.slots_allowed
        else:
            self.limit = FIRST_CUT * min(self.slots_allowed, in_use)
        self._spell = _Spell(now, self.limit / DEEPEST_CUT, timed_out, now if outcome.overloaded else None)

    # Steering

    def _steer(self, spell: _Spell, outcome: Outcome) -> None:
        now = outcome.ended_at
        if outcome.overloaded:
            spell.overloaded_at = now
        if spell.overloaded_at is None:
            self._steer_or_excuse(spell, outcome)
        elif not outcome.is_repeat:
            self.limit *= 1 - GAIN * self._excess(spell, outcome)
        if not self.is_throttling or self._is_time_to_retest(spell, now):
            self._run_free(now)

    def _steer_or_excuse(self, spell: _Spell, outcome: Outcome) -> None:
        """A plain exception does not say whether load caused it. Failures that turn out not to are excused."""
        if _is_retry(outcome):
            if outcome.attempt == 2:
                spell.failed_retries = spell.failed_retries + 1 if outcome.failed else 0
            if spell.failed_retries >= POISON_RUN and spell.failures:
                self._excuse(spell.failures / spell.outcomes, outcome.ended_at)
            return
        spell.outcomes += 1
        spell.failures += outcome.failed
        excess, at_floor = self._excess(spell, outcome), spell.at_floor
        if at_floor.debt <= 0 and (self.limit > spell.floor or excess <= 0):
            self.limit = max(spell.floor, self.limit * (1 - GAIN * excess))
            return
        at_floor.add(excess, failed=outcome.failed, slowness=self._baseline.slowness(outcome))
        if at_floor.debt <= 0:
            spell.at_floor = Cusum()
        elif at_floor.has_tripped and spell.watches_latency and at_floor.failures < DEBT_LIMIT:
            self._baseline.accept_slowness(at_floor)  # jobs have become longer for another reason
            self.limit, spell.at_floor = spell.floor * DEEPEST_CUT / 2, Cusum()
        elif at_floor.has_tripped:
            self._excuse(at_floor.failures / at_floor.outcomes, outcome.ended_at)

    def _excess(self, spell: _Spell, outcome: Outcome) -> float:
        """What the outcome counts for, in failures, less the share that steering aims at."""
        set_point = self.settings.set_point
        margin = SPARE_FAILURES * self.job_time / self.limit
        margin = min(max(margin, LEAST_MARGIN * set_point), MAX_MARGIN * set_point)
        aim = self._baseline.trusted_noise + margin + self._precedence
        if outcome.failed:
            return 1 - aim
        if spell.watches_latency:
            return SLOWNESS_COST * (self._baseline.slowness(outcome) - FREE_SLOWNESS) - aim
        return -aim

    def _excuse(self, share: float, now: float) -> None:
        self._baseline.excuse(share)
        self._run_free(now)

    def _is_time_to_retest(self, spell: _Spell, now: float) -> bool:
        """Steering is slow to see that trouble is over, and blind to noise that has risen meanwhile."""
        if spell.overloaded_at is not None:
            return now - spell.overloaded_at > QUOTA_LIFTED_AFTER
        return not spell.watches_latency and now // RETEST_EVERY != spell.began_at // RETEST_EVERY


def _is_retry(outcome: Outcome) -> bool:
    """Retries would count a poison message many times over. They count only when nothing else succeeds."""
    return outcome.is_repeat or (outcome.attempt > 1 and not outcome.failed)
