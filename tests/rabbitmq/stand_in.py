"""Fixtures on a real RabbitMQ. `make test-brokers` installs it."""

import uuid

import pytest

from laneway import Manifest
from laneway.brokers import connect
from support import lane, signed_in_as


class RabbitCloud:
    environment = signed_in_as("guest", "guest")

    def __init__(self, server):
        self.server, self.host, self._brokers = server, f"127.0.0.1:{server.port}", []
        self.address = {"url": f"amqp://{self.host}", "management": server.api, "vhost": f"test-{uuid.uuid4().hex[:8]}"}

    def stack_of(self, lanes, **settings):
        """A lease is its connection here, so a lane names none."""
        lanes = [{key: value for key, value in each.items() if key != "lease"} for each in lanes]
        return {"broker": "rabbitmq", "runtime": "none", "rabbitmq": self.address, "lanes": lanes} | settings

    def deploy(self, stack):
        from laneway_infra import program
        from rabbitmq.kit import Kit

        self.declared = Kit.run(lambda: program.build(stack))
        self.server.apply(self.declared.resources)
        return Manifest.load(self.declared.outputs["manifest"])

    def deploy_lanes(self, *lanes, **settings):
        from laneway_infra.stack import parse_stack

        return self.deploy(parse_stack("test", self.stack_of(lanes, **settings)))

    def broker(self, manifest, environment=environment):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            self._brokers.append(connect(manifest))
        return self._brokers[-1]

    def close(self):
        for broker in self._brokers:
            broker.close()
        self.server.call("DELETE", "vhosts", self.address["vhost"])


@pytest.fixture(scope="session")
def rabbitmq_server(tmp_path_factory):
    from rabbitmq.server import Server

    with Server(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture
def rabbitmq_cloud(rabbitmq_server):
    cloud = RabbitCloud(rabbitmq_server)
    yield cloud
    cloud.close()


@pytest.fixture
def rabbitmq_lane(rabbitmq_cloud):
    manifest = rabbitmq_cloud.deploy_lanes(lane(maxAttempts=3))
    return rabbitmq_cloud.broker(manifest), manifest.lanes[0]
