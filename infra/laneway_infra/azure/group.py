"""A group of workers: one Container App."""

from collections.abc import Mapping
from functools import partial

from pulumi import ResourceOptions
from pulumi_azure_native import app

from laneway.manifest import GROUP_VARIABLE, HEALTH_ADDRESS_VARIABLE
from laneway_infra.azure.environment import Runtime
from laneway_infra.azure.lane import Lane
from laneway_infra.azure.naming import app_name
from laneway_infra.azure.permissions import Permission
from laneway_infra.azure.scaling import scale
from laneway_infra.azure.secrets import Secrets
from laneway_infra.azure.site import Site
from laneway_infra.azure.workload import Container, Workload
from laneway_infra.sizing import GroupSizing
from laneway_infra.stack.azure_ids import Policy, Role

HEALTH_PORT = 8642  # Container Apps cannot run a command as a check. With no ingress, nothing else reaches it


class Group(Workload):
    def __init__(
        self,
        name: str,
        sizing: GroupSizing,
        lanes: Mapping[str, Lane],
        runtime: Runtime,
        site: Site,
        opts: ResourceOptions | None = None,
    ) -> None:
        stack, workers = sizing.stack, sizing.workers
        policies = map(Policy.parse, [*stack.policies, *workers.policies])
        container = Container(
            app_name(name),
            "work",
            permissions=[
                *(lanes[lane.name].permission(Role.RECEIVER) for lane in stack.served_by(sizing.name)),
                *(lanes[lane.name].permission(Role.SENDER) for lane in stack.published_by(sizing.name)),
                *(Permission.on_existing(policy.role, policy.scope) for policy in policies),
            ],
            scale=partial(scale, sizing, lanes),
            # Reader may do, but KEDA documents no minimum, and a rule that is denied fails without a sound.
            scaler_permissions=[lanes[lane.lane.name].permission(Role.DATA_OWNER) for lane in sizing.scaled_lanes],
            variables={
                **stack.environment,
                **workers.environment,
                GROUP_VARIABLE: sizing.name,
                HEALTH_ADDRESS_VARIABLE: f"0.0.0.0:{HEALTH_PORT}",
            },
            secrets=Secrets({**stack.secrets, **workers.secrets}),
            cpu=workers.cpu,
            memory=sizing.memory,
            stop_timeout=sizing.stop_timeout,
            health_checks=[_health_check(app.Type.STARTUP, failures=10), _health_check(app.Type.LIVENESS, failures=3)],
        )
        super().__init__(
            "laneway:azure:Group", name, container, runtime, site.tagged("laneway:group", sizing.name), opts
        )


def _health_check(kind: app.Type, failures: int) -> app.ContainerAppProbeArgs:
    return app.ContainerAppProbeArgs(
        type=kind,
        http_get=app.ContainerAppProbeHttpGetArgs(port=HEALTH_PORT, path="/"),
        period_seconds=15,
        timeout_seconds=5,
        failure_threshold=failures,
    )
