"""What Google Cloud would refuse or honour only in part, found before any resource is made."""

import json
import re
from collections.abc import Iterator
from typing import Any

from laneway_infra.durations import MINUTE
from laneway_infra.durations import format_duration as format_duration
from laneway_infra.inputs.problems import Location, Problem
from laneway_infra.stack.gcp_identities import member
from laneway_infra.stack.model import Lane, Stack, Workers
from laneway_infra.stack.rules import EMAIL, Rules, unstorable_secrets

MIN_ATTEMPTS = 5
MAX_DEADLINE = 10 * MINUTE  # for acknowledging a message
MAX_STOP_TIME, SPOT_NOTICE = 60, 30  # a deleted machine has about 90 s, and its system needs some of them
MAX_CHANNELS = 16
MAX_CPU, MAX_MEMORY = 32, 127 * 1024
ROOM_IN_METADATA = 210 * 1024  # of one value's 256 KB; the boot files and the rest of the manifest take less than 46
MAX_SECRET_URL_LENGTH = 500
MAX_SECRET_SIZE = 64 * 1024
OWN_LABELS = ("laneway-stack", "laneway-lane", "laneway-group")
HEALTH_PORT = 8080
HEALTH_CHECKERS = ("35.191.0.0/16", "130.211.0.0/22")

_PROJECT = r"projects/[a-z0-9][a-z0-9.:-]*"
_NAME = r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
# The last kinds let a worker act as a publisher, or make itself one.
_ROLES_THAT_PUBLISH = (
    r"roles/(owner|editor|admin|writer|pubsub\.(publisher|editor|admin)|.*[sS]erviceAgent"
    r"|iam\.(serviceAccount(TokenCreator|KeyAdmin|Admin)|securityAdmin|admin)|resourcemanager\.projectIamAdmin)"
)
_NETWORK_IDS = {
    "vpc": (rf"{_PROJECT}/global/networks/{_NAME}", "projects/PROJECT/global/networks/NAME"),
    "subnets": (
        rf"{_PROJECT}/regions/{_NAME}/subnetworks/{_NAME}",
        "projects/PROJECT/regions/REGION/subnetworks/NAME",
    ),
    "security_groups": (_NAME, "a network tag, such as allow-health-checks"),
}


class GcpRules(Rules):
    most_scaled_lanes = 2  # an autoscaler takes each metric once, and Pub/Sub has two that count a backlog
    longest_name = 48  # Compute Engine's names take 63 characters, with our suffix and Pulumi's
    needs_vpc = True

    def setting(self, key: str, value: Any) -> None:
        match key:
            case "Stack.name" if value.startswith("goog"):
                raise ValueError("cannot start a topic's name. Choose one with no goog in front.")
            case "Lane.name" | "Lane.formerly" if not re.fullmatch(r"[a-z0-9-]*[a-z0-9]", value):
                raise ValueError(
                    "cannot be part of a name on Google Cloud. Use lower-case letters, digits and hyphens."
                )
            case "Workers.metrics_port" if value:
                raise ValueError("could not be reached, as the machines let in only health checks. Leave it out.")
            case "Lane.max_attempts" if value < MIN_ATTEMPTS:
                raise ValueError(f"is fewer than Pub/Sub allows. Make it {MIN_ATTEMPTS} or more, and raise Reject.")
            case "Stack.notify" | "Lane.notify" | "Lane.inform" if len(value) > MAX_CHANNELS:
                raise ValueError(
                    f"has more than the {MAX_CHANNELS} recipients that an alert takes. Use a mailing list."
                )
            case "Workers.stop_timeout" if value > MAX_STOP_TIME:
                raise ValueError(f"is longer than Compute Engine waits. Keep it to {format_duration(MAX_STOP_TIME)}.")
            case "Network.subnets" if len(value) > 1:
                raise ValueError("names several subnets, and on Google Cloud one spans the region. Keep one.")

    def problems(self, stack: Stack) -> Iterator[Problem]:
        yield from unstorable_secrets(stack, "Secret Manager", MAX_SECRET_SIZE)
        yield from _too_much_metadata(stack)

    def warnings(self, stack: Stack) -> Iterator[Problem]:
        yield from _about_the_stack(stack)
        for index, lane in enumerate(stack.lanes):
            yield from _about_a_lane(("laneway:lanes", index), lane)
            if lane.workers:
                yield from _about_a_group(("laneway:lanes", index, "workers"), lane.workers)

    def identity(self, value: str) -> str:
        member(value, "any-project")
        return value

    def operator(self, value: str) -> str:
        return self.identity(value)

    def recipient(self, value: str) -> str:
        if EMAIL.fullmatch(value) or re.fullmatch(rf"{_PROJECT}/notificationChannels/[0-9]+", value):
            return value
        raise ValueError(
            "is not somewhere that an alarm can go. "
            "Write an email address, or projects/PROJECT/notificationChannels/ID."
        )

    def secret_reference(self, value: str) -> str:
        if re.fullmatch(rf"{_PROJECT}/secrets/[\w-]{{1,255}}(/versions/[\w-]{{1,63}})?", value, re.ASCII):
            return value
        raise ValueError("is not a Secret Manager name like projects/PROJECT/secrets/NAME")

    def policy(self, value: object) -> object:
        role = rf"(({_PROJECT}|organizations/\d+)/)?roles/[\w.]+"
        if not (isinstance(value, str) and re.fullmatch(role, value, re.ASCII)):
            raise ValueError("is not a role. Write one like roles/cloudsql.client, or projects/PROJECT/roles/NAME.")
        if re.fullmatch(_ROLES_THAT_PUBLISH, value):
            raise ValueError(
                "could let workers publish to every lane, since it is granted on the project. "
                "Choose a narrower role, or grant it to the group's service account on one resource."
            )
        return value

    def tags(self, value: dict[str, str]) -> dict[str, str]:
        for key, text in value.items():
            if key in OWN_LABELS:
                raise ValueError(f"has the label {key}, which Laneway sets itself. Give yours another key.")
            if not re.fullmatch(r"(?!goog)[a-z][a-z0-9_-]{0,62}", key) or not re.fullmatch(r"[a-z0-9_-]{0,63}", text):
                raise ValueError(
                    f"has the label {key}, which Google Cloud would refuse. Use up to 63 lower-case letters, digits, "
                    "hyphens and underscores in a key or value. Start a key with a letter, and not with goog."
                )
        return value

    def cpu(self, value: float) -> float:
        if not 0.25 <= value <= MAX_CPU:
            raise ValueError(f"fits no machine type that is used here. Keep it between 0.25 and {MAX_CPU} vCPUs.")
        return value

    def memory(self, value: int, cpu: float) -> int:
        if not 128 <= value <= MAX_MEMORY:
            raise ValueError(f"fits no machine type that is used here. Keep it between 128 and {MAX_MEMORY} MiB.")
        return value

    def network_id(self, value: str, key: str) -> str:
        pattern, example = _NETWORK_IDS[key]
        if not re.fullmatch(pattern, value):
            raise ValueError(f"is not an id of that kind. Write {example}.")
        return value


def _too_much_metadata(stack: Stack) -> Iterator[Problem]:
    """The largest part takes the blame. Types are escaped twice, because the manifest is JSON inside JSON."""
    shared: dict[Location, int] = {
        ("lanes", index, "types"): len(json.dumps(json.dumps(lane.types, ensure_ascii=False)))
        for index, lane in enumerate(stack.lanes)
    } | _variable_sizes((), stack)
    groups = [
        shared | _variable_sizes(("lanes", index, "workers"), lane.workers)
        for index, lane in enumerate(stack.lanes)
        if lane.workers
    ]
    parts = max(groups, key=lambda sizes: sum(sizes.values()), default=shared)
    if (total := sum(parts.values())) > ROOM_IN_METADATA:
        at = max(parts, key=parts.__getitem__)
        yield Problem(
            at,
            f"takes {parts[at]:,} of the {total:,} bytes of variables and message types in a machine's metadata, "
            f"which has room for {ROOM_IN_METADATA:,}. Shorten it, or move long values to secrets or into the image.",
        )


def _variable_sizes(at: Location, holder: Stack | Workers) -> dict[Location, int]:
    return {
        (*at, "environment"): len(json.dumps(holder.environment)),
        (*at, "secrets"): sum(len(name) + MAX_SECRET_URL_LENGTH for name in holder.secrets),
    }


def _about_the_stack(stack: Stack) -> Iterator[Problem]:
    if guarded := [index for index, lane in enumerate(stack.lanes) if lane.publishers]:
        yield Problem(
            ("laneway:lanes", guarded[0], "publishers"),
            "cannot shut out an Owner, Editor or Pub/Sub Publisher of the whole project, such as the default compute "
            "account. Deploy to a project of its own, or remove those grants, except that of "
            "NUMBER@cloudservices.gserviceaccount.com, which runs the instance groups.",
        )
    if stack.architecture == "arm64":
        words = "runs on T2A machines, which have 1 vCPU or more and exist in few regions. Check that yours has them."
        yield Problem(("laneway:architecture",), words, stack.architecture)
    if stack.network and stack.network.security_groups:
        yield Problem(
            ("laneway:network", "securityGroups"),
            f"are used as network tags. Have a firewall rule for one admit {' and '.join(HEALTH_CHECKERS)} to TCP "
            f"port {HEALTH_PORT}, or health checks will replace every worker.",
        )
    yield from _custom_roles(("laneway:policies",), stack.policies)


def _about_a_lane(at: Location, lane: Lane) -> Iterator[Problem]:
    if lane.retry_delay and lane.retry_delay > MAX_DEADLINE:
        words = (
            f"is cut to {format_duration(MAX_DEADLINE)}, the longest that Pub/Sub hides a message. Lower it to that."
        )
        yield Problem((*at, "retryDelay"), words, format_duration(lane.retry_delay))


def _about_a_group(at: Location, workers: Workers) -> Iterator[Problem]:
    if workers.spot and workers.min:
        words = "covers the workers of min too, since a group has one kind of machine. Set min to 0, or turn it off."
        yield Problem((*at, "spot"), words)
    if workers.spot and (workers.stop_timeout or 0) > SPOT_NOTICE:
        words = (
            f"is more than the {format_duration(SPOT_NOTICE)} that a Spot machine gets when it is taken back. Lower it."
        )
        yield Problem((*at, "stopTimeout"), words, format_duration(workers.stop_timeout or 0))
    if workers.predictive and not workers.cpu_target:
        words = "does nothing: Google Cloud forecasts only CPU. Set cpuTarget too, or use schedules."
        yield Problem((*at, "predictive"), words)
    if workers.cpu_target and not workers.min:
        words = "keeps one worker running, since CPU cannot be measured on none. Set min to 1, or leave it out."
        yield Problem((*at, "cpuTarget"), words, workers.cpu_target)
    yield from _custom_roles((*at, "policies"), workers.policies)


def _custom_roles(at: Location, roles: tuple[str, ...]) -> Iterator[Problem]:
    for role in (role for role in roles if not role.startswith("roles/")):
        yield Problem(at, "is granted on the whole project. Check that it does not hold pubsub.topics.publish.", role)
