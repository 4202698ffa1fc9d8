"""Intent in, settings out: all that is derived from `targetWait`, `jobTime` and `slots`. Times are in seconds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from laneway.attempts import JITTER, retry_delays
from laneway.manifest import GroupManifest, LaneManifest, Manifest
from laneway_infra.durations import DAY, HOUR, MINUTE
from laneway_infra.stack import Lane, Stack, Workers
from laneway_infra.stack.gcp_rules import SPOT_NOTICE
from laneway_infra.stack.model import MAX_TIMEOUT
from laneway_infra.stack.schedules import MINUTES_A_WEEK

EXPIRY_NOTICE = 4 * DAY  # before a dead letter expires; it outlasts a long weekend
MAX_LOOK_BACK = 7 * DAY  # of a CloudWatch alarm on hourly points
HOURS_A_MONTH = 730
ANY_BACKLOG = 10**9  # messages
SPARE_RECEIVES = 5  # for crashes, deploys and hand-backs, which a broker counts as it counts a failure
TARGET_UTILISATION = 0.75
BACKING_OFF = 0.1  # the mean backoff factor above which a group is held at its size
HOLD = 0.95  # a load that neither adds a worker (above 1) nor removes one (below 0.9)
MAX_STEP = 2  # growing by steps finds a dependency's quota before overshooting it
AGE_ALARM_MINUTES = 2
SCALE_OUT_MINUTES = 3
SCALE_OUT_COOLDOWN = 3 * MINUTE  # until the workers that were added show in the metrics
SCALE_IN_COOLDOWN = 5 * MINUTE
ROLLOUT_TIME = 20 * MINUTE  # what the provider allows an ECS deployment by default
STEP_PERCENT = 50  # what a group grows by, at once, when its lane falls behind
WAKE_MINUTES = 2  # one point may only mean that a new worker has not been counted yet


@dataclass(frozen=True)
class Cloud:
    """How a cloud's metrics and scaling behave. The lag and the boot time are typical, not promised."""

    metric_lag: float
    boot_time: float
    scale_in_window: float
    wake_time: float  # the worst case, from zero workers
    stop_timeout: float
    retries_in_age: int  # how many of a message's retry delays its age metric can show
    scale_out_window: float = MINUTE
    max_retry_delay: float = HOUR
    max_receive_limit: int = 1000
    spot_notice: float | None = None  # where it is shorter than the stop timeout
    alarm_lag: float = 0  # on top of the metrics'
    dead_letter_retention: float | None = None  # the longest that the broker allows; None where they never expire
    dead_letters_keep_age: bool = False  # the time that a message spent in its lane counts against that retention
    keeps_everything: bool = False  # an expired message is dead-lettered
    retry_looks_stalled: bool = False  # the stalled alarm cannot tell a message that awaits a retry from a backlog
    protects_long_jobs: bool = False  # a worker can ask not to be scaled in
    pauses_scaling_during_backoff: bool = False  # its scaler sees utilisation and backoff, not only the backlog


CLOUDS = {
    # SQS leaves a message out of the age metric after its fourth delivery.
    "aws": Cloud(
        metric_lag=MINUTE,
        boot_time=MINUTE,
        scale_in_window=15 * MINUTE,
        wake_time=20 * MINUTE,
        stop_timeout=120,
        retries_in_age=3,
        dead_letter_retention=14 * DAY,
        dead_letters_keep_age=True,
        scale_out_window=SCALE_OUT_MINUTES * MINUTE,
        pauses_scaling_during_backoff=True,
        protects_long_jobs=True,
    ),
    # Pub/Sub hides a message for 10 minutes at most.
    "gcp": Cloud(
        metric_lag=2 * MINUTE,
        boot_time=2 * MINUTE,
        scale_in_window=10 * MINUTE,
        wake_time=10 * MINUTE,
        stop_timeout=60,
        retries_in_age=100,
        max_retry_delay=10 * MINUTE,
        max_receive_limit=100,
        spot_notice=SPOT_NOTICE,
        dead_letter_retention=31 * DAY,
        retry_looks_stalled=True,
    ),
    # KEDA reads the queue itself, so scaling has no lag. The age comes through the logs, which do.
    "azure": Cloud(
        metric_lag=0,
        boot_time=MINUTE,
        scale_in_window=5 * MINUTE,
        wake_time=3 * MINUTE,
        stop_timeout=60,
        retries_in_age=100,
        alarm_lag=7 * MINUTE,
        keeps_everything=True,
    ),
}


@dataclass(frozen=True)
class LaneSizing:
    lane: Lane
    stack: Stack

    @property
    def cloud(self) -> Cloud:
        return CLOUDS[self.stack.cloud]

    @property
    def lease(self) -> int:
        """Renewed while a job runs, so it only decides how soon a crashed worker's messages come back."""
        return math.ceil(self.lane.lease or _clamp(3 * self.lane.job_time, 30, 5 * MINUTE))

    @property
    def timeout(self) -> float:
        return self.lane.timeout or _clamp(20 * self.lane.job_time, 5 * MINUTE, MAX_TIMEOUT)

    @property
    def retry_delays(self) -> tuple[float, ...]:
        """The first two retries fit inside the target."""
        first = self.lane.retry_delay or _clamp(self.lane.target_wait // 6, 1, 30)
        return tuple(min(x, self.cloud.max_retry_delay) for x in retry_delays(first, self.lane.max_attempts))

    @property
    def receive_limit(self) -> int:
        """The queue's own limit, a backstop for a message that kills its workers. One attempt means one delivery."""
        if self.lane.max_attempts == 1:
            return 1
        return min(self.lane.max_attempts + SPARE_RECEIVES, self.cloud.max_receive_limit)

    @property
    def outage_survived(self) -> float:
        """Even by a message that fails at the start and is retried as soon as it may be."""
        return sum(self.retry_delays) * (1 - JITTER)

    @property
    def age_threshold(self) -> int:
        """Age counts messages that run or wait for a retry, and one poison message must page nobody."""
        delays = self.retry_delays[: self.cloud.retries_in_age]
        retrying = sum(math.ceil(delay * (1 + JITTER)) for delay in delays)
        return math.ceil(self.lane.target_wait + (len(delays) + 1) * self.lane.job_time + retrying)

    @property
    def time_to_page(self) -> float:
        return self.age_threshold + AGE_ALARM_MINUTES * MINUTE + self.cloud.metric_lag + self.cloud.alarm_lag

    @property
    def expiry_threshold(self) -> int:
        return int(self.lane.retention / 2)

    @property
    def dead_letter_expiry_threshold(self) -> int | None:
        """Time in the dead-letter queue. It is short of what even the oldest letter has left when it arrives."""
        kept = self.cloud.dead_letter_retention
        if kept is None:
            return None
        if not self.cloud.dead_letters_keep_age:
            return int(kept - EXPIRY_NOTICE)
        return int(min(0.75 * (kept - self.lane.retention), MAX_LOOK_BACK) // HOUR * HOUR)

    @property
    def can_be_asleep(self) -> bool:
        return not any(self.stack.groups[group].min for group in self.stack.groups_serving(self.lane.name))

    @property
    def stalled_minutes(self) -> int:
        """How long a backlog may stand with nothing completed. An alarm can look back a day at most."""
        patience = max(_clamp(self.lane.target_wait / 2, 5 * MINUTE, 30 * MINUTE), 3 * self.lane.job_time)
        patience += self.can_be_asleep * self.cloud.wake_time
        if self.cloud.retry_looks_stalled:  # so it has to outlast one poison message
            patience = max(patience, self.age_threshold - self.lane.target_wait + MINUTE)
        return math.ceil(min(patience, DAY) / MINUTE)

    @property
    def backlog_per_slot(self) -> float:
        """What one slot clears in half the target. The other half is for noticing and for booting."""
        return max(1, self.lane.target_wait / 2 / self.lane.job_time)


@dataclass(frozen=True)
class GroupSizing:
    name: str
    stack: Stack

    @property
    def cloud(self) -> Cloud:
        return CLOUDS[self.stack.cloud]

    @property
    def workers(self) -> Workers:
        return self.stack.groups[self.name]

    @property
    def own_lane(self) -> LaneSizing:
        return LaneSizing(self.stack.lane(self.name), self.stack)

    @cached_property
    def shared_lanes(self) -> list[LaneSizing]:
        """Those that it serves and that have no group, so their backlog counts in its scaling."""
        return [LaneSizing(lane, self.stack) for lane in self.stack.served_by(self.name) if not lane.workers]

    @property
    def scaled_lanes(self) -> list[LaneSizing]:
        return [self.own_lane, *self.shared_lanes]

    @property
    def memory(self) -> int:
        return self.workers.memory or int(2048 * self.workers.cpu)

    @property
    def stop_timeout(self) -> int:
        allowed = (self.workers.spot and self.cloud.spot_notice) or self.cloud.stop_timeout
        return int(self.workers.stop_timeout or allowed)

    @property
    def deploy_wait(self) -> int:
        """ECS keeps an old worker until its running jobs end."""
        served = (LaneSizing(lane, self.stack) for lane in self.stack.served_by(self.name))
        return math.ceil(ROLLOUT_TIME + max(lane.timeout for lane in served))

    @property
    def time_to_capacity(self) -> float:
        return self.cloud.metric_lag + self.cloud.scale_out_window + self.cloud.boot_time

    def capacity(self, workers: int) -> float:
        """Jobs a second, of its own lane's kind."""
        return workers * self.workers.slots / self.own_lane.lane.job_time

    @property
    def monthly_vcpu_hours(self) -> tuple[float, float]:
        """If it never scales beyond `min` and its schedules, and if it stays at `max`."""
        workers = self.workers
        floors = (
            max([workers.min, *(schedule.min for schedule in workers.schedules if schedule.covers(minute))])
            for minute in range(MINUTES_A_WEEK)
        )
        return fmean(floors) * workers.cpu * HOURS_A_MONTH, workers.max * workers.cpu * HOURS_A_MONTH

    def messages_per_worker(self, lane: LaneSizing) -> int:
        """For a scaler that only divides a queue's count, which includes the messages being worked on.

        A patient lane settles with a standing backlog. An urgent one has no time for that: it would shrink until it
        fell behind, and swing. Its count is therefore read as slots in use.
        """
        if lane.lane.paused:
            return ANY_BACKLOG
        patient = lane.lane.target_wait >= 4 * self.time_to_capacity
        return max(1, int(self.workers.slots * (lane.backlog_per_slot if patient else TARGET_UTILISATION)))


@dataclass(frozen=True)
class DependencySizing:
    name: str
    stack: Stack

    @property
    def most_callers(self) -> int:
        return sum(self.stack.groups[group].max for group in self.stack.groups_calling(self.name))

    @property
    def share(self) -> float:
        """Calls a second for each worker. With no coordinator, it has to be safe when every group is at its `max`."""
        return self.stack.dependencies[self.name].rate / self.most_callers


def manifest_for(
    stack: Stack,
    name: str,
    region: str,
    queues: Mapping[str, Sequence[str]],
    endpoint: str | None = None,
    workspace: str | None = None,
) -> Manifest:
    """`queues` holds each lane's queue and dead-letter queue, and then their topics on a cloud that has those."""
    return Manifest(
        name=name,
        cloud=stack.cloud,
        region=region,
        endpoint=endpoint,
        workspace=workspace,
        app=stack.app,
        lanes=tuple(_lane_manifest(LaneSizing(lane, stack), *queues[lane.name]) for lane in stack.lanes),
        groups=tuple(_group_manifest(GroupSizing(group, stack)) for group in stack.groups),
    )


def _lane_manifest(
    sizing: LaneSizing,
    queue: str,
    dead_letter_queue: str,
    topic: str | None = None,
    dead_letter_topic: str | None = None,
) -> LaneManifest:
    return LaneManifest(
        name=sizing.lane.name,
        queue=queue,
        dead_letter_queue=dead_letter_queue,
        topic=topic,
        dead_letter_topic=dead_letter_topic,
        types=sizing.lane.types,
        target_wait=sizing.lane.target_wait,
        job_time=sizing.lane.job_time,
        timeout=sizing.timeout,
        lease=sizing.lease,
        retry_delays=sizing.retry_delays,
        paused=sizing.lane.paused or None,
        receive_limit=sizing.receive_limit,
    )


def _group_manifest(sizing: GroupSizing) -> GroupManifest:
    workers, serves = sizing.workers, tuple(lane.name for lane in sizing.stack.served_by(sizing.name))
    return GroupManifest(
        name=sizing.name,
        slots=workers.slots,
        serves=serves,
        weights={lane: workers.serves[lane] for lane in serves}
        if isinstance(workers.serves, dict) and workers.serves
        else None,
        aging=workers.aging,
        backpressure=workers.backpressure,
        set_point=workers.set_point,
        stop_timeout=sizing.stop_timeout,
        max_workers=workers.max,
        rates={name: DependencySizing(name, sizing.stack).share for name in sizing.stack.dependencies} or None,
        publishes=tuple(lane.name for lane in sizing.stack.published_by(sizing.name)) or None,
        secrets=tuple(sorted({*sizing.stack.secrets, *workers.secrets})) or None,
    )


def _clamp(value: float, lowest: float, highest: float) -> float:
    return max(lowest, min(value, highest))
