"""When a job that has not started is better off back in its queue. That costs a receive, so it is not done lightly."""

from laneway.attempts import retry_delay
from laneway.worker.gate import Gate
from laneway.worker.job import Job, State
from laneway.worker.polling import LONG_POLL

MAX_HOLD = 2.0  # for a new message that finds no slot
LONGEST_LEASE = 11.9 * 3600  # SQS hides a message for 12 hours from its receive at most, however often it is renewed
SHARE_OUT_AFTER = 900  # a backlog for a declared rate, so that workers that were added meanwhile get some of it
SHARE_OUTS = 2


def has_waited_too_long_for_a_slot(job: Job, since: float, now: float) -> bool:
    """Another worker would get to it sooner."""
    # A second hold outlasts the other busy workers' polls, or the message would go from one to the next.
    hold = MAX_HOLD if job.attempt == 1 and job.lane.max_attempts > 2 else LONG_POLL
    return job.spare_receives >= 2 and now - since > hold


def has_been_held_too_long(job: Job, gate: Gate, now: float) -> bool:
    held = now - job.received_at
    if held + job.lane.timeout > LONGEST_LEASE:
        return True
    waits_for_the_rate = gate.rate is not None and not gate.is_limited and job in gate.held
    return waits_for_the_rate and held > SHARE_OUT_AFTER and job.attempt <= min(SHARE_OUTS, job.lane.max_attempts - 3)


def delay_for(job: Job, gate: Gate, now: float) -> float:
    """In an outage it stays away for a while, or a rolling deploy would pass it from each old worker to the next."""
    if job.state is not State.PARKED:
        return 0
    return max(job.ready_at - now, retry_delay(job.lane, job.attempt) if gate.is_down else 0)
