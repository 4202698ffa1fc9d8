"""A group's two roles: one for its workers' code, and one for ECS to start them with."""

from collections.abc import Sequence
from typing import Any

import pulumi_aws as aws
from pulumi import ComponentResource, Input, Output, ResourceOptions

from laneway_infra.aws.lane import Lane
from laneway_infra.aws.site import Site
from laneway_infra.stack.aws_policies import Statement, document, for_starting, for_working


class Roles(ComponentResource):
    task: aws.iam.Role
    execution: aws.iam.Role

    def __init__(
        self,
        name: str,
        site: Site,
        *,
        lanes: Sequence[Lane],
        publishes: Sequence[Lane],
        cluster_name: Input[str],
        log_group_arn: Input[str],
        repository_arn: Input[str] | None,
        secrets: Sequence[Input[str]],
        extra_policies: Sequence[Any],
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__("laneway:aws:Roles", name, None, opts)
        self._site = site
        queues = [lane.queue.arn for lane in lanes]
        destinations = [*(lane.dead_letters.arn for lane in lanes), *(lane.queue.arn for lane in publishes)]
        working = Output.all(queues, destinations, site.arn("ecs", "task/", cluster_name, "/*"))
        statements = [policy for policy in extra_policies if isinstance(policy, dict)]
        self.task = self._role(f"{name}-task", working.apply(lambda arns: for_working(*arns) + statements))
        for arn in {policy for policy in extra_policies if isinstance(policy, str)}:
            # "::" separates the parts of a Pulumi URN.
            key = arn.partition("::")[2].replace(":policy", "")
            aws.iam.RolePolicyAttachment(
                f"{name}-{key}", role=self.task.name, policy_arn=arn, opts=ResourceOptions(parent=self)
            )

        starting = Output.all(log_group_arn, repository_arn, secrets)
        self.execution = self._role(f"{name}-exec", starting.apply(lambda arns: for_starting(*arns)))
        self.register_outputs({})

    def _role(self, name: str, statements: Output[list[Statement]]) -> aws.iam.Role:
        trust = {
            "Effect": "Allow",
            "Principal": {"Service": "ecs-tasks.amazonaws.com"},
            "Action": "sts:AssumeRole",
            "Condition": {
                "StringEquals": {"aws:SourceAccount": self._site.account},
                "ArnLike": {"aws:SourceArn": self._site.arn("ecs", "*")},  # ECS does not support naming one cluster
            },
        }
        child = ResourceOptions(parent=self)
        role = aws.iam.Role(
            name, assume_role_policy=Output.json_dumps(document([trust])), tags=self._site.tags, opts=child
        )
        policy = Output.json_dumps(statements.apply(document), sort_keys=True)
        aws.iam.RolePolicy(name, role=role.name, policy=policy, opts=child)
        return role
