"""What the kits of the brokers that need no cloud share."""

import json
import secrets

from pulumi.runtime import Mocks

from laneway_infra.tools.sandbox.program import run_program
from support.programs import BaseKit


class ServerMocks(Mocks):
    def call(self, args):
        raise AssertionError(args.token)

    def new_resource(self, args):
        made = {
            "random:index/randomPassword:RandomPassword": {"result": secrets.token_hex(16)},
            "kubernetes:core/v1:Secret": {"metadata": args.inputs.get("metadata", {}) | {"name": args.name}},
        }
        return args.name, args.inputs | made.get(args.typ, {})


class OwnBrokerKit(BaseKit):
    publisher, operator, worker, policy, handed_over = "orders", "oncall", "jobs-runner", None, {}

    @staticmethod
    def run(build, **options):
        return run_program(build, ServerMocks(), **options)

    def id_of(self, group):
        return self.system.exported_identity(group)

    def rules(self, lane):
        if "alertRules" not in self.system.outputs:
            return self.system.inputs("PrometheusRule", f"{lane}.lane")["spec"]["groups"][0]["rules"]
        (group,) = (
            x for x in json.loads(self.system.outputs["alertRules"])["groups"] if x["name"].endswith(f"-{lane}")
        )
        return group["rules"]
