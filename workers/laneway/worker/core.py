"""A job's life, from its receive to its settlement. There is no I/O here, and no clock.

A driver tells the core what has happened, calls `step`, and carries out the jobs, polls and calls that it returns.
If nothing happens, it calls `step` again at `wake_at`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random

from laneway.app import App
from laneway.attempts import ACKNOWLEDGE, Action, Settlement, decide
from laneway.backpressure import Greedy, Outcome, Settings
from laneway.brokers.base import BrokerError, Delivery, Failures, Fault
from laneway.brokers.traits import Traits
from laneway.manifest import GroupManifest, LaneManifest
from laneway.running.result import TIMED_OUT, Ending, Result
from laneway.scheduling import Scheduler
from laneway.worker.broker_backoff import BrokerBackoff
from laneway.worker.buffer import QUICK_JOB, LaneBuffer
from laneway.worker.job import Job, Key, State
from laneway.worker.leases import Call, Leases
from laneway.worker.observer import Observer
from laneway.worker.polling import LONG_POLL, Poll, Poller
from laneway.worker.suspects import Turns

MAX_HOLD = 2.0  # a new message that has found no slot by then is handed back
MAX_GRACE = 60  # after its timeout, for a handler to return before it counts as stuck
CANCELLING = 0.25  # after its timeout, for an async handler to end
REVIEW_EVERY = 0.5  # while any message waits


def stop_margin(group: GroupManifest) -> float:
    """The end of the stop timeout, which is kept for the last calls and the hooks."""
    return min(10, group.stop_timeout / 4)


class Core:
    def __init__(
        self,
        app: App,
        group: GroupManifest,
        lanes: Sequence[LaneManifest],
        broker: Traits,
        observer: Observer,
        random: Random,
        now: float,
    ) -> None:
        controller = app.controller if group.backpressure else Greedy
        self.buffers = {
            lane.name: LaneBuffer(lane, controller(Settings(group.slots, lane.job_time, group.set_point, random)))
            for lane in lanes
        }
        self._app, self._group, self._observer, self._random = app, group, observer, random
        self._scheduler = Scheduler(group, lanes, now)
        # Closing a connection does not end a long poll, so a drain has to have time to wait for it.
        self._poller = Poller(self.buffers, self._scheduler, broker, max_wait=group.stop_timeout // 3)
        self._leases = Leases(lanes, broker.batch_size)
        self._backoff = BrokerBackoff(random)
        self._jobs: dict[Key, Job] = {}  # all that have yet to end
        self._turns = Turns(group.serves)
        self._has_reached: dict[str, bool] = {}  # False for a lane that has only ever refused this worker
        self._free_slots = group.slots
        self._may_receive = True
        self._deadline = math.inf  # of the drain
        self._plan_at, self._review_at = now, math.inf

    # What has happened

    def received(self, poll: Poll, answer: list[Delivery] | BrokerError, now: float) -> None:
        lane, self._plan_at = poll.lane.name, now
        if isinstance(answer, BrokerError):
            if answer.fault in (Fault.DENIED, Fault.INVALID):
                self._has_reached.setdefault(lane, False)
            self._observer.broker_failed(lane, answer, now)
            self._poller.failed(poll, resume_at=now + self._backoff.failed(lane))
            return
        self._has_reached[lane] = True
        self._observer.broker_answered(now)
        self._backoff.succeeded(lane)
        self._poller.answered(poll, answer, now)
        for delivery in answer:
            self._admit(poll, delivery, now)
        if answer:  # dated from the poll, or each paced start would come a round trip late
            self.buffers[lane].controller.received(len(answer), max(poll.started_at, now - self._poller.latency))
        if self.is_draining:
            self._review_at = now

    def ended(self, job: Job, result: Result, now: float) -> None:
        buffer, self._plan_at = self.buffers[job.lane.name], now
        del buffer.running[job]
        self._free_slots += 1
        buffer.last_job_at = now
        # Failures are often instant, and must not pass for jobs quick enough to receive in batches.
        if result.ending is Ending.SUCCEEDED or result.ending is Ending.TIMED_OUT:
            buffer.observe_job(now - job.started_at)
        if job.state is State.RUNNING:
            self._tell_controller(job, result.ending, now)
        if job.state is not State.CUT_SHORT:
            settlement = decide(job.lane, job.attempt, result, self._random)
            self._observer.ended(job, result, settlement, now)
            self._settle(job, settlement, now)

    def answered(self, call: Call, failures: Failures, now: float) -> None:
        lane, pause = call.lane.name, 0.0
        if trouble := [error for error in failures.values() if error.fault is not Fault.INVALID]:
            self._observer.broker_failed(lane, trouble[0], now)
            pause = self._backoff.failed((lane, call.action))
        else:
            self._observer.broker_answered(now)
            self._backoff.succeeded((lane, call.action))
        for job, delivery in self._leases.answered(call, failures, now, pause):
            self._observer.lease_lost(job, failures[delivery])
            if job.state in (State.WAITING, State.SUSPECT):  # it may be running elsewhere
                self._withdraw(job)
                self._forget(job)
        if call.action is Action.RENEW or self.buffers[lane].is_congested or self._turns.active:
            self._plan_at = now
        self.buffers[lane].is_congested = self._leases.is_congested(lane)

    def stop(self, now: float) -> None:
        """Begin the drain, or cut short one that has begun."""
        drain = 0 if self.is_draining else self._group.stop_timeout - stop_margin(self._group)
        self._deadline = min(self._deadline, now + drain)
        self._review_at, self._leases.hurry = now, True

    def allow_receiving(self, allowed: bool, now: float) -> None:
        if allowed != self._may_receive:
            self._may_receive, self._plan_at = allowed, now

    # What to do about it

    def step(self, now: float) -> list[Job | Poll | Call]:
        effects: list[Job | Poll | Call] = []
        if now >= self._review_at:
            effects += self._review(now)
        if now >= self._plan_at:
            for buffer in self.buffers.values():
                buffer.ask_controller(now)
            self._poller.give_up_on_late_polls(now)
            self._let_a_suspect_run(now)
            while self._free_slots > 0 and (job := self._next_job(now)):
                effects.append(self._start(job, now))
            if self._is_receiving:
                effects += self._poller.open(max(0, self._free_slots), now)
            self._plan_at = self._poller.wake_at(now)
            if len(self._jobs) > self._group.slots - self._free_slots:  # some have not started
                self._review_at = min(self._review_at, now + REVIEW_EVERY)
        if now >= self._leases.wake_at:
            effects += self._leases.calls(now)
        return effects

    @property
    def wake_at(self) -> float:
        return min(self._plan_at, self._review_at, self._leases.wake_at)

    # How it stands

    @property
    def is_draining(self) -> bool:
        return self._deadline < math.inf

    def has_stopped(self, now: float) -> bool:
        if now >= self._deadline:
            return not self._leases or now >= self._deadline + stop_margin(self._group) / 2
        return self.is_draining and not (self._jobs or self._leases or any(map(self._poller.is_polling, self.buffers)))

    def is_healthy(self, now: float) -> bool:
        """A worker that has never reached its queues must fail a rollout. One whose broker goes away later waits."""
        is_stuck = any(
            now - job.started_at > job.lane.timeout + min(job.lane.timeout, MAX_GRACE) for job in self._running()
        )
        return bool(self._has_reached) and all(self._has_reached.values()) and not is_stuck

    def runs_a_long_job(self, now: float) -> bool:
        """One that a drain could not finish."""
        return any(
            max(now - job.started_at, self.buffers[job.lane.name].expected_job_time) > self._group.stop_timeout / 2
            for job in self._running()
            if job.state is State.RUNNING
        )

    @property
    def _is_receiving(self) -> bool:
        return self._may_receive and self._deadline == math.inf

    def _running(self) -> list[Job]:
        return [job for buffer in self.buffers.values() for job in buffer.running]

    # A job's life

    def _admit(self, poll: Poll, delivery: Delivery, now: float) -> None:
        lane, message = poll.lane, delivery.message
        key = lane.name, message.id, delivery.serial
        if job := self._jobs.get(key):  # its lease ran out, and it has come back to the same worker
            if message.attempt >= job.attempt:
                self._leases.forget(job)
                job.delivery = delivery
                self._leases.open(job, poll.started_at, now)
            return
        job = self._jobs[key] = Job(lane, delivery, key, now)
        self._leases.open(job, poll.started_at, now)
        if self._leases.has_succeeded(key):
            self._settle(job, ACKNOWLEDGE, now)
        elif message.attempt > lane.max_attempts and self._app.handles(message.type):
            job.state, job.is_suspect = State.SUSPECT, True
            self.buffers[lane.name].suspects.append(job)
        else:
            self.buffers[lane.name].waiting.append(job)

    def _let_a_suspect_run(self, now: float) -> None:
        # Until the broker has heard, a crash would still cost it a receive.
        for settled in [job for job in self._turns.active if job.state is State.DONE and job not in self._leases]:
            self._turns.survived(settled)
        if job := self._turns.take([job for buffer in self.buffers.values() for job in buffer.suspects], now):
            self._withdraw(job)
            job.state = State.WAITING
            self.buffers[job.lane.name].waiting.appendleft(job)

    def _next_job(self, now: float) -> Job | None:
        for name in self._scheduler.order(now):
            for job in self.buffers[name].waiting:
                if self._leases.is_live(job, now) and not self._would_be_cut_short(job, now):
                    return None if self._must_leave_the_slot(job, now) else job
            if len(self.buffers) > 1 and self._is_receiving and self._poller.expects_messages(name, now):
                return None
        return None

    def _must_leave_the_slot(self, job: Job, now: float) -> bool:
        """A poll cannot be called off. With every slot on a slow job, what it brought a higher lane would be stuck."""
        buffer = self.buffers[job.lane.name]
        # The declared job time may be wrong, so it counts only when no running job is about to show the real one.
        is_quick = buffer.is_quick or (not buffer.running and buffer.expected_job_time <= QUICK_JOB)
        if self._free_slots != 1 or is_quick or self.is_draining:
            return False
        higher = self._group.serves[: self._group.serves.index(job.lane.name)]
        return now - job.received_at < min(LONG_POLL, job.lane.target_wait / 2) and any(
            map(self._poller.has_idle_poll, higher)
        )

    def _would_be_cut_short(self, job: Job, now: float) -> bool:
        """By the drain. On its last receive it has nothing to lose by trying."""
        if self._deadline == math.inf:
            return False
        needed = 2 * self.buffers[job.lane.name].expected_job_time if job.spare_receives > 0 else 0
        return now + needed >= self._deadline

    def _start(self, job: Job, now: float) -> Job:
        self._withdraw(job)
        job.state, job.started_at = State.RUNNING, now
        self.buffers[job.lane.name].running[job] = None
        self._free_slots -= 1
        self._scheduler.served(job.lane.name, now - job.delivery.sent_at, now)
        self._review_at = min(self._review_at, now + job.lane.timeout + CANCELLING)
        self._observer.started(job, now)
        return job

    def _tell_controller(self, job: Job, ending: Ending, now: float) -> None:
        if ending is Ending.REJECTED or ending is Ending.UNKNOWN_TYPE:
            return  # these say nothing about the dependency
        controller = self.buffers[job.lane.name].controller
        was_backing_off = controller.backoff > 0
        failed, overloaded = ending is not Ending.SUCCEEDED, ending is Ending.OVERLOADED
        controller.record(Outcome(failed, job.started_at, now, overloaded, job.attempt, job.delivery.first_received_at))
        if was_backing_off != (controller.backoff > 0):
            self._observer.backoff_changed(job.lane.name, is_backing_off=not was_backing_off)

    def _settle(self, job: Job, settlement: Settlement, now: float) -> None:
        self._forget(job)
        self._leases.settle(job, settlement, now)
        self.buffers[job.lane.name].is_congested = self._leases.is_congested(job.lane.name)

    def _withdraw(self, job: Job) -> None:
        buffer = self.buffers[job.lane.name]
        (buffer.suspects if job.state is State.SUSPECT else buffer.waiting).remove(job)

    def _forget(self, job: Job) -> None:
        del self._jobs[job.key]
        job.state = State.DONE

    # What time alone does to a job

    def _review(self, now: float) -> list[Job]:
        """Returns the jobs that have to start, slot or no slot."""
        self._plan_at, self._review_at = now, self._deadline if now < self._deadline else math.inf
        for job in self._running():
            self._review_running(job, now)
        last_chances = []
        for job in [job for buffer in self.buffers.values() for job in (*buffer.waiting, *buffer.suspects)]:
            if self._should_hand_back(job, now):
                self._withdraw(job)
                self._observer.handed_back(job, now)
                self._settle(job, Settlement(Action.RETRY), now)
            elif self._is_last_chance(job, now):
                last_chances.append(self._start(job, now))
        return last_chances

    def _review_running(self, job: Job, now: float) -> None:
        overdue_at = job.started_at + job.lane.timeout + CANCELLING
        if job.state is State.RUNNING and now >= overdue_at:
            job.state = State.OVERDUE
            self._observer.overdue(job)
            self._tell_controller(job, Ending.TIMED_OUT, now)
        elif job.state is State.RUNNING:
            self._review_at = min(self._review_at, overdue_at)
        if now >= self._deadline and job.state is not State.CUT_SHORT:
            if job.state is State.OVERDUE:
                settlement = decide(job.lane, job.attempt, TIMED_OUT, self._random)
                self._observer.ended(job, TIMED_OUT, settlement, now)
            else:
                settlement = Settlement(Action.RETRY)
                self._observer.cut_short(job)
            # It stays hidden until this process is sure to be gone, so that it never runs twice at once.
            self._settle(job, replace(settlement, delay=max(settlement.delay, stop_margin(self._group))), now)
            job.state = State.CUT_SHORT

    def _should_hand_back(self, job: Job, now: float) -> bool:
        """If another worker would get to it sooner. That costs a receive, so it is not done lightly."""
        if now >= self._deadline:
            return True
        if self._poller.is_polling(job.lane.name):
            return False  # it would only come straight back
        if self._would_be_cut_short(job, now):
            return True
        if job.state is State.SUSPECT or job.spare_receives < 2 or self._must_leave_the_slot(job, now):
            return False
        # A second hold outlasts the other busy workers' polls, or the message would go from one to the next.
        hold = MAX_HOLD if job.attempt == 1 and job.lane.max_attempts > 2 else LONG_POLL
        return now - job.received_at > hold + 2 * self._poller.latency

    def _is_last_chance(self, job: Job, now: float) -> bool:
        """Given back on its last receive, it would be dead-lettered without ever having run."""
        needed = 2 * (self.buffers[job.lane.name].expected_job_time + REVIEW_EVERY)
        return job.spare_receives <= 0 and now + needed >= self._deadline and self._leases.is_live(job, now)
