"""A group of workers: one ECS Fargate service."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pulumi_aws as aws
from pulumi import ComponentResource, CustomTimeouts, Input, Output, ResourceOptions, RunError
from pulumi.runtime import is_dry_run

from laneway.manifest import GROUP_VARIABLE, HEALTH_FILE_VARIABLE, MANIFEST_VARIABLE, METRICS_ADDRESS_VARIABLE
from laneway_infra.aws.cluster import Runtime
from laneway_infra.aws.lane import Lane
from laneway_infra.aws.roles import Roles
from laneway_infra.aws.site import Site
from laneway_infra.sizing import GroupSizing
from laneway_infra.stack import Workers

LOG_RETENTION_DAYS = 30
HEALTH_FILE = "/tmp/laneway-health"
# A sound worker touches the file every few seconds. ECS ignores a Dockerfile's HEALTHCHECK.
HEALTH_CHECK = {
    "command": ["CMD-SHELL", f'find "${HEALTH_FILE_VARIABLE}" -mmin -1 | grep -q .'],
    "interval": 15,
    "timeout": 5,
    "retries": 3,
    "startPeriod": 120,
}


class Group(ComponentResource):
    logs: aws.cloudwatch.LogGroup
    roles: Roles
    task_definition: aws.ecs.TaskDefinition
    service: aws.ecs.Service

    def __init__(
        self,
        name: str,
        sizing: GroupSizing,
        lanes: Mapping[str, Lane],
        runtime: Runtime,
        site: Site,
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__("laneway:aws:Group", name, None, opts)
        stack, workers, child = sizing.stack, sizing.workers, ResourceOptions(parent=self)
        site = replace(site, tags={**site.tags, "laneway:group": sizing.name})
        secrets = {**runtime.secrets.arns, **workers.secrets}

        self.logs = aws.cloudwatch.LogGroup(name, retention_in_days=LOG_RETENTION_DAYS, tags=site.tags, opts=child)
        self.roles = Roles(
            name,
            site,
            lanes=[lanes[lane.name] for lane in stack.served_by(sizing.name)],
            publishes=[lanes[lane.name] for lane in stack.published_by(sizing.name)],
            cluster_name=runtime.cluster.unique_name,
            log_group_arn=self.logs.arn,
            repository_arn=runtime.image.repository_arn,
            secrets=list(secrets.values()),
            extra_policies=[*stack.policies, *workers.policies],
            opts=child,
        )
        self.task_definition = aws.ecs.TaskDefinition(
            name,
            family=Output.concat(runtime.cluster.unique_name, "-", sizing.name),
            requires_compatibilities=["FARGATE"],
            network_mode="awsvpc",
            cpu=str(int(workers.cpu * 1024)),
            memory=str(sizing.memory),
            runtime_platform={
                "operating_system_family": "LINUX",
                "cpu_architecture": "ARM64" if stack.architecture == "arm64" else "X86_64",
            },
            task_role_arn=self.roles.task.arn,
            execution_role_arn=self.roles.execution.arn,
            container_definitions=Output.json_dumps([self._container(sizing, runtime, secrets, site)]),
            tags=site.tags,
            opts=child,
        )
        wait = f"{sizing.deploy_wait}s"
        self.service = aws.ecs.Service(
            name,
            cluster=runtime.cluster.cluster.arn,
            task_definition=self.task_definition.arn,
            desired_count=workers.min,
            capacity_provider_strategies=_capacity(workers),
            force_new_deployment=True,  # without it the provider refuses a change of capacity
            triggers=runtime.secrets.versions or None,  # a worker reads its secrets only when it starts
            network_configuration={
                "subnets": runtime.network.subnets,
                "security_groups": runtime.network.security_groups,
                "assign_public_ip": runtime.network.public_ip,
            },
            deployment_circuit_breaker={"enable": True, "rollback": True},
            wait_for_steady_state=True,  # or `pulumi up` would succeed while the workers crash
            propagate_tags="SERVICE",
            tags=site.tags,
            opts=ResourceOptions(
                parent=self,
                # It names the roles, subnets and cluster, but also needs their policies, routes and capacity.
                depends_on=[self.roles, runtime.network, runtime.cluster],
                ignore_changes=["desiredCount"],  # the scaler owns it
                custom_timeouts=CustomTimeouts(update=wait, delete=wait),
            ),
        )
        revisions = Output.all(self.task_definition.arn, self.service.task_definition)
        self.register_outputs({"taskDefinition": revisions.apply(lambda arns: _not_rolled_back(sizing.name, *arns))})

    def _container(
        self, sizing: GroupSizing, runtime: Runtime, secrets: Mapping[str, Input[str]], site: Site
    ) -> dict[str, Any]:
        environment: dict[str, Input[str]] = {
            **sizing.stack.environment,
            **sizing.workers.environment,
            MANIFEST_VARIABLE: runtime.manifest,
            GROUP_VARIABLE: sizing.name,
            HEALTH_FILE_VARIABLE: HEALTH_FILE,
        }
        if port := sizing.workers.metrics_port:
            environment[METRICS_ADDRESS_VARIABLE] = str(port)
        return {
            **({"portMappings": [{"containerPort": port, "hostPort": port, "protocol": "tcp"}]} if port else {}),
            "name": "worker",
            "image": runtime.image.reference,
            "command": ["python", "-m", "laneway", "work"],
            "essential": True,
            # ECS refuses a name that is in both lists.
            "environment": [{"name": key, "value": environment[key]} for key in sorted(environment.keys() - secrets)],
            "secrets": [{"name": key, "valueFrom": secrets[key]} for key in sorted(secrets)],
            "stopTimeout": sizing.stop_timeout,
            "healthCheck": HEALTH_CHECK,
            "linuxParameters": {"initProcessEnabled": True},
            "logConfiguration": {
                "logDriver": "awslogs",
                "options": {
                    "awslogs-group": self.logs.name,
                    "awslogs-region": site.region,
                    "awslogs-stream-prefix": "worker",
                },
            },
        }


def _not_rolled_back(group: str, wanted: str, running: str) -> str:
    """A service that has rolled back is steady too, and the provider can take that for success."""
    if running != wanted and not is_dry_run():
        raise RunError(
            f"The new workers of group {group} did not become healthy, so ECS went back to {running}. "
            "Read the group's logs and the service's events, fix the cause, and deploy again."
        )
    return running


def _capacity(workers: Workers) -> list[aws.ecs.ServiceCapacityProviderStrategyArgsDict]:
    if not workers.spot:
        return [{"capacity_provider": "FARGATE", "weight": 1}]
    # Fargate does not fall back when Spot runs out, so the minimum stays on demand.
    return [
        {"capacity_provider": "FARGATE", "base": workers.min, "weight": 0},
        {"capacity_provider": "FARGATE_SPOT", "weight": 1},
    ]
