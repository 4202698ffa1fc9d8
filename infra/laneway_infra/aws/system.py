"""A whole priority system."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi_aws as aws
from pulumi import ComponentResource, Input, Output, ResourceOptions

from laneway import Manifest
from laneway_infra.aws.access import LaneAccess
from laneway_infra.aws.alarms import Alarms
from laneway_infra.aws.cluster import Cluster, Runtime
from laneway_infra.aws.dashboard import dashboard_body
from laneway_infra.aws.group import Group
from laneway_infra.aws.image import Image
from laneway_infra.aws.lane import Lane
from laneway_infra.aws.network import Network
from laneway_infra.aws.scaling import Scaling
from laneway_infra.aws.secrets import store_secrets
from laneway_infra.aws.signals import Signals
from laneway_infra.aws.site import Site
from laneway_infra.sizing import GroupSizing, LaneSizing, manifest_for
from laneway_infra.stack import Stack


class System(ComponentResource):
    """The parts are keyed by lane name, so adding or reordering lanes replaces nothing.

    `publishers` adds to those that the stack lists, and may hold other resources' outputs. `build_context` is the
    folder with the Dockerfile, relative to the Pulumi program's.
    """

    lanes: dict[str, Lane]
    access: dict[str, LaneAccess]
    alarms: dict[str, Alarms]
    groups: dict[str, Group]
    scaling: dict[str, Scaling]
    runtime: Runtime
    dashboard: aws.cloudwatch.Dashboard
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
        super().__init__("laneway:aws:System", name, None, opts)
        self._names, self._stack, self._child = stack.resource_names(name), stack, ResourceOptions(parent=self)
        self._site = site = Site.of(self, {**stack.tags, "laneway:stack": name})

        self.lanes = {
            lane.name: Lane(self._names[lane.name], LaneSizing(lane, stack), site, self._child) for lane in stack.lanes
        }
        cluster = Cluster(name, site, self._child)
        manifest = self._manifest(cluster.unique_name)
        self.runtime = Runtime(
            cluster,
            Network(name, stack.network, site, self._child),
            Image(name, stack, build_context, site, self._child),
            manifest.apply(Manifest.to_json),
            store_secrets(name, stack.secrets, site, self),
        )
        self.groups, self.scaling = {}, {}
        signals = {group: self._add_group(GroupSizing(group, stack)) for group in stack.groups}
        self.access, self.alarms = {}, {}
        for lane, allowed in stack.publishers_with(publishers or {}).items():
            self._guard_and_watch(LaneSizing(stack.lane(lane), stack), allowed, signals.get(lane))
        self.dashboard = aws.cloudwatch.Dashboard(
            name,
            dashboard_name=cluster.unique_name,
            dashboard_body=dashboard_body(stack, self.lanes, signals, cluster.unique_name, site.region),
            opts=self._child,
        )
        services = Output.all(**{key: group.service.name for key, group in self.groups.items()})
        self.manifest = Output.all(manifest, services).apply(lambda known: known[0].with_services(known[1]).to_json())
        self.outputs = {
            "manifest": self.manifest,
            "queues": {key: lane.queue.url for key, lane in self.lanes.items()},
            "deadLetterQueues": {key: lane.dead_letters.url for key, lane in self.lanes.items()},
            "publishPolicies": {key: access.publish_policy for key, access in self.access.items()},
            "alarmChannels": {key: alarms.topic.arn for key, alarms in self.alarms.items()},
            "image": self.runtime.image.reference,
            "dashboard": self.dashboard.dashboard_name,
        }
        self.register_outputs({"manifest": self.manifest})

    def _manifest(self, unique_name: Output[str]) -> Output[Manifest]:
        queues = {key: [lane.queue.url, lane.dead_letters.url] for key, lane in self.lanes.items()}
        known = Output.all(name=unique_name, region=self._site.region, queues=queues)
        return known.apply(lambda values: manifest_for(self._stack, **values))

    def _add_group(self, sizing: GroupSizing) -> Signals:
        name, cluster = self._names[sizing.name], self.runtime.cluster.unique_name
        group = self.groups[sizing.name] = Group(name, sizing, self.lanes, self.runtime, self._site, self._child)
        signals = Signals(sizing, self.lanes, cluster, group.service)
        self.scaling[sizing.name] = Scaling(name, signals, cluster, group.service, self._site, self._child)
        return signals

    def _guard_and_watch(
        self, sizing: LaneSizing, publishers: Sequence[Input[str]] | None, group: Signals | None
    ) -> None:
        key = sizing.lane.name
        self.access[key] = LaneAccess(
            self._names[key],
            self.lanes[key],
            publishers=publishers,
            operators=self._stack.operators,
            worker_roles=[self.groups[group].roles.task.arn for group in self._stack.groups_serving(key)],
            publishing_roles=[self.groups[group].roles.task.arn for group in self._stack.groups_publishing(key)],
            opts=self._child,
        )
        self.alarms[key] = Alarms(self._names[key], sizing, self.lanes[key], group, self._site, self._child)
