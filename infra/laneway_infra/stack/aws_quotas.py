"""Whether a stack's policies and task definitions fit AWS's quotas.

The policies are the real ones, written with the longest names that the stack's resources can get.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from laneway_infra.inputs.problems import Location, Problem
from laneway_infra.stack.aws_policies import compact, for_starting, for_working
from laneway_infra.stack.aws_queue_policy import QueuePolicy
from laneway_infra.stack.model import Lane, Stack, Workers

QUEUE_POLICY_BYTES, QUEUE_POLICY_PRINCIPALS = 8192, 50
ROLE_POLICY_CHARACTERS = 10_240  # inline, without white space
DEFAULT_MANAGED_POLICIES, MAX_MANAGED_POLICIES = 10, 25  # for a role
TASK_DEFINITION_BYTES = 64 * 1024
REST_OF_A_TASK_DEFINITION = 3000  # the image, roles, health check and logs, and what ECS adds
_LONGEST_NAME = "x" * 64
_ACCOUNT = "9" * 12


def managed_policies(stack: Stack, workers: Workers) -> set[str]:
    return {policy for policy in (*stack.policies, *workers.policies) if isinstance(policy, str)}


@dataclass(frozen=True)
class Quotas:
    stack: Stack
    manifest: str

    def problems(self) -> Iterator[Problem]:
        for index, lane in enumerate(self.stack.lanes):
            yield from self._queue_policies(("lanes", index, "publishers"), lane)
            if lane.workers:
                at = ("lanes", index, "workers")
                yield from self._task_role((*at, "policies") if lane.workers.policies else ("policies",), lane.name)
                yield from self._execution_role((*at, "secrets") if lane.workers.secrets else ("secrets",), lane.name)
                own = lane.workers.environment
                yield from self._task_definition((*at, "environment") if own else ("environment",), lane.name)

    def _queue_policies(self, at: Location, lane: Lane) -> Iterator[Problem]:
        queue = QueuePolicy(self._arn("sqs"), self._roles(len(self.stack.groups_serving(lane.name))))
        who, groups = (lane.publishers, self.stack.operators), self._roles(len(self.stack.groups_publishing(lane.name)))
        policies = queue.for_lane(*who, groups), queue.for_dead_letters(*who)
        at, subject = (at, "would, with the operators,") if lane.publishers else (("operators",), "would")
        if (size := max(map(len, policies))) > QUEUE_POLICY_BYTES:
            yield Problem(
                at,
                f"{subject} outgrow the {QUEUE_POLICY_BYTES:,} bytes of a queue policy, at {size:,}. "
                "Put the roles under one path, and list arn:aws:iam::ACCOUNT:role/PATH/*.",
            )
        elif (count := max(map(_principals_in, policies))) > QUEUE_POLICY_PRINCIPALS:
            words = f"{subject} name {count} principals, and a queue policy takes {QUEUE_POLICY_PRINCIPALS}."
            yield Problem(at, f"{words} List fewer accounts, or have them send through one role or topic.")

    def _task_role(self, at: Location, group: str) -> Iterator[Problem]:
        workers, queues = self.stack.groups[group], [self._arn("sqs")] * len(self.stack.served_by(group))
        statements = [policy for policy in (*self.stack.policies, *workers.policies) if isinstance(policy, dict)]
        destinations = queues + [self._arn("sqs")] * len(self.stack.published_by(group))
        size = len(compact(for_working(queues, destinations, self._arn("ecs", f"task/{_LONGEST_NAME}/*")) + statements))
        if size > ROLE_POLICY_CHARACTERS:
            yield Problem(at, f"{_too_long(group, size)} Move statements to a managed policy, and list its ARN.")
        sids = [statement["Sid"] for statement in statements if statement.get("Sid")]
        for sid in sorted({sid for sid in sids if sids.count(sid) > 1}):
            yield Problem(at, f"would give the role of group {group} the Sid {sid} twice. Rename one, or leave it out.")
        if (count := len(managed_policies(self.stack, workers))) > MAX_MANAGED_POLICIES:
            yield Problem(
                at,
                f"would attach {count} managed policies to the role of group {group}, and IAM's quota can be raised "
                f"only to {MAX_MANAGED_POLICIES}. Merge some.",
            )

    def _execution_role(self, at: Location, group: str) -> Iterator[Problem]:
        logs = self._arn("logs", f"log-group:{_LONGEST_NAME}")
        repository = self._arn("ecr", f"repository/{self.stack.image or _LONGEST_NAME}")
        size = len(compact(for_starting(logs, repository, list(self._secrets(group).values()))))
        if size > ROLE_POLICY_CHARACTERS:
            yield Problem(at, f"{_too_long(group, size)} Keep several values in one secret, and name each as ARN:KEY::")

    def _task_definition(self, at: Location, group: str) -> Iterator[Problem]:
        environment, secrets = self.stack.environment | self.stack.groups[group].environment, self._secrets(group)
        parts = [
            self.manifest,
            *({"name": name, "value": value} for name, value in environment.items() if name not in secrets),
            *({"name": name, "valueFrom": arn} for name, arn in secrets.items()),
            *({"key": key, "value": value} for key, value in self.stack.tags.items()),
        ]
        if (size := len(json.dumps(parts)) + REST_OF_A_TASK_DEFINITION) > TASK_DEFINITION_BYTES:
            yield Problem(
                ("lanes",) if len(self.manifest) > size / 2 else at,
                f"would make the task definition of group {group} {size:,} bytes long, of which the manifest has "
                f"{len(self.manifest):,}, and ECS takes {TASK_DEFINITION_BYTES:,}. "
                "Put long values in a file of the image, or list fewer types.",
            )

    def _secrets(self, group: str) -> dict[str, str]:
        """Each variable's reference. An encrypted value becomes a parameter, with Pulumi's suffix."""
        secrets = {**self.stack.secrets, **self.stack.groups[group].secrets}
        return {
            name: secret if isinstance(secret, str) else self._arn("ssm", f"parameter/{self.stack.name}-{name}-0123abc")
            for name, secret in secrets.items()
        }

    def _roles(self, count: int) -> list[str]:
        return [f"arn:{self._partition}:iam::{_ACCOUNT}:role/{n:x>{len(_LONGEST_NAME)}}" for n in range(count)]

    def _arn(self, service: str, resource: str = _LONGEST_NAME) -> str:
        return f"arn:{self._partition}:{service}:{self.stack.region or 'ap-southeast-1'}:{_ACCOUNT}:{resource}"

    @property
    def _partition(self) -> str:
        """The usual one, or else the longest."""
        return "aws" if re.fullmatch(r"(?!cn)\w\w-[a-z]+-\d+", self.stack.region or "") else "aws-us-gov"


def _too_long(group: str, size: int) -> str:
    return (
        f"would give a role of group {group} {size:,} characters of policy, and IAM takes {ROLE_POLICY_CHARACTERS:,}."
    )


def _principals_in(policy: str) -> int:
    principals = [statement["Principal"] for statement in json.loads(policy)["Statement"]]
    named = [names for principal in principals if principal != "*" for names in principal.values()]
    return sum(len(names) if isinstance(names, list) else 1 for names in named)
