"""A whole priority system."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi_gcp as gcp
from pulumi import ComponentResource, Input, Output, ResourceOptions

from laneway import Manifest
from laneway_infra.gcp.access import LaneAccess
from laneway_infra.gcp.account import Account
from laneway_infra.gcp.alarms import Alarms
from laneway_infra.gcp.dashboard import dashboard_json
from laneway_infra.gcp.group import Group
from laneway_infra.gcp.image import Image
from laneway_infra.gcp.lane import Lane
from laneway_infra.gcp.network import Network
from laneway_infra.gcp.operators import Operators
from laneway_infra.gcp.roles import SEND, own_role
from laneway_infra.gcp.runtime import Runtime, health_check
from laneway_infra.gcp.scaling import Scaling
from laneway_infra.gcp.secrets import store_secrets
from laneway_infra.gcp.site import Site
from laneway_infra.gcp.worker_metrics import WorkerMetrics
from laneway_infra.sizing import GroupSizing, LaneSizing, manifest_for
from laneway_infra.stack import Stack


class System(ComponentResource):
    """The parts are keyed by lane name, so adding or reordering lanes replaces no queue.

    `publishers` adds to those that the stack lists, and may hold other resources' outputs. `build_context` is the
    folder with the Dockerfile, relative to the Pulumi program's.
    """

    lanes: dict[str, Lane]
    accounts: dict[str, Account]
    access: dict[str, LaneAccess]
    alarms: dict[str, Alarms]
    groups: dict[str, Group]
    scaling: dict[str, Scaling]
    runtime: Runtime
    worker_metrics: WorkerMetrics
    dashboard: gcp.monitoring.Dashboard
    manifest: Output[str]
    outputs: dict[str, Any]

    def __init__(
        self,
        name: str,
        stack: Stack,
        opts: ResourceOptions | None = None,
        *,
        publishers: Mapping[str, Sequence[Input[str]]] | None = None,
        build_context: str = "../workers",
    ) -> None:
        super().__init__("laneway:gcp:System", name, None, opts)
        self._prefix, self._stack, self._child = name, stack, ResourceOptions(parent=self)
        self._site = site = Site.of(name, self, {**stack.tags, "laneway-stack": name})
        self._names = names = stack.resource_names(name)
        lanes = {lane.name: LaneSizing(lane, stack) for lane in stack.lanes}
        groups = {group: GroupSizing(group, stack) for group in stack.groups}

        self.lanes = {key: Lane(names[key], lanes[key], site, self._child) for key in lanes}
        check = health_check(name, site, self)
        unique_name = check.name  # it ends in Pulumi's random suffix, so it serves wherever Pulumi would add none
        manifest = self._manifest(unique_name)
        self.runtime = Runtime(
            unique_name,
            check,
            Network(name, stack.network, unique_name, site, self._child),
            Image(name, stack, build_context, unique_name, site, self._child),
            manifest.apply(Manifest.to_json),
            store_secrets(name, stack.secrets, unique_name, site, self),
        )
        self.accounts = {key: Account(names[key], groups[key], self.runtime, site, self._child) for key in groups}
        self.access = self._guard(stack.publishers_with(publishers or {}))
        self.groups, self.scaling = {}, {}
        for sizing in groups.values():
            self._add_group(sizing)
        self.alarms = {
            key: Alarms(names[key], lanes[key], self.lanes[key], self.scaling.get(key), site, self._child)
            for key in lanes
        }
        self.worker_metrics = WorkerMetrics(name, unique_name, site, self._child)
        self.dashboard = gcp.monitoring.Dashboard(
            name,
            dashboard_json=dashboard_json(stack, self.lanes, self.groups, self.worker_metrics, unique_name),
            opts=site.child_of(self),
        )
        services = Output.all(**{key: group.manager.id for key, group in self.groups.items()})
        self.manifest = Output.all(manifest, services).apply(lambda known: known[0].with_services(known[1]).to_json())
        self.outputs = {
            "manifest": self.manifest,
            "queues": {key: lane.topic.id for key, lane in self.lanes.items()},  # where a producer sends
            "deadLetterQueues": {key: lane.dead_letters.id for key, lane in self.lanes.items()},
            "publishPolicies": {key: access.publish_policy for key, access in self.access.items()},
            "alarmChannels": {key: alarms.page for key, alarms in self.alarms.items()},
            "image": self.runtime.image.reference,
            "dashboard": self.dashboard.id,
        }
        self.register_outputs({"manifest": self.manifest})

    def _manifest(self, unique_name: Output[str]) -> Output[Manifest]:
        queues = {key: lane.paths for key, lane in self.lanes.items()}
        known = Output.all(name=unique_name, region=self._site.region, queues=queues)
        return known.apply(lambda values: manifest_for(self._stack, **values))

    def _guard(self, publishers: Mapping[str, Sequence[Input[str]] | None]) -> dict[str, LaneAccess]:
        name, stack, site = self._prefix, self._stack, self._site
        # Asked for, not spelt out: a new project does not have this account yet.
        agent = gcp.projects.ServiceIdentity(name, service="pubsub.googleapis.com", opts=site.child_of(self))
        operators = None
        if stack.operators:
            operators = Operators(name, stack.operators, self.runtime.unique_name, site, self._child)
        sending = None
        if any(group.publishes for group in stack.groups.values()):
            title = f"Worker of {name}: send"
            sending = own_role(name, "jobs", title, SEND, self.runtime.unique_name, site.child_of(self)).name
        return {
            key: LaneAccess(
                self._names[key],
                lane,
                site,
                publishers=publishers[key],
                operators=operators,
                workers={stack.lane(x).resource_name: self.accounts[x].member for x in stack.groups_serving(key)},
                senders={
                    stack.lane(x).resource_name: (self.accounts[x].member, sending)
                    for x in stack.groups_publishing(key)
                    if sending
                },
                agent=agent.member,
                opts=self._child,
            )
            for key, lane in self.lanes.items()
        }

    def _add_group(self, sizing: GroupSizing) -> None:
        key, name = sizing.name, self._names[sizing.name]
        access = [self.access[lane.name] for lane in (*self._stack.served_by(key), *self._stack.published_by(key))]
        self.groups[key] = Group(name, sizing, self.accounts[key], access, self.runtime, self._site, self._child)
        self.scaling[key] = Scaling(name, sizing, self.groups[key], self.lanes, self._site, self._child)
