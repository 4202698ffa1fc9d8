"""Who may do what with a lane's topics and consumer groups."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pulumi_kafka as kafka
from pulumi import ComponentResource, Output, Resource, ResourceOptions

from laneway.brokers.kafka import consumer_groups
from laneway_infra.kafka.lane import Lane


class Right(NamedTuple):
    operation: str
    kind: str
    name: str


def to_publish(lane: Lane) -> Iterator[Right]:
    yield Right("Write", "Topic", lane.name)


def to_work(lane: Lane) -> Iterator[Right]:
    yield from (Right("Read", "Topic", topic) for topic in (lane.name, *lane.retries))
    yield from (Right("Write", "Topic", topic) for topic in (*lane.retries, lane.dead))
    yield from (Right("Read", "Group", group) for group in consumer_groups(lane.name))


def to_watch(lane: Lane) -> Iterator[Right]:
    """A record's age can only be had by reading it."""
    yield from (Right("Read", "Topic", topic) for topic in (lane.name, *lane.retries, lane.dead))
    yield from (Right("Describe", "Group", group) for group in consumer_groups(lane.name))


def to_operate(lane: Lane) -> Iterator[Right]:
    yield from (*to_watch(lane), *to_publish(lane), Right("Write", "Topic", lane.dead))


class LaneAccess(ComponentResource):
    def __init__(self, lane: Lane, grants: Iterable[tuple[str, Right]], parent: Resource) -> None:
        """Each grant is for a user."""
        super().__init__("laneway:kafka:LaneAccess", lane.name, None, ResourceOptions(parent=parent))
        for user, (operation, kind, name) in sorted(set(grants)):
            kafka.Acl(
                f"{name}:{kind}:{operation}:{user}",
                acl_principal=f"User:{user}",
                acl_host="*",
                acl_permission_type="Allow",
                acl_operation=operation,
                acl_resource_type=kind,
                acl_resource_name=name,
                resource_pattern_type_filter="Literal",
                opts=ResourceOptions(parent=self, depends_on=[lane]),
            )
        self.publish_policy = Output.from_input(json.dumps({"operation": "Write", "topic": lane.name}))
        self.register_outputs({})
