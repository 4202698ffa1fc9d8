"""A cluster to test on, and a stack's declared resources applied to it as the provider would."""

import os
import subprocess
import sys
from pathlib import Path

from pulumi.runtime.rpc import unwrap_rpc_secret

# A throwaway cluster with SASL_PLAINTEXT, SCRAM-SHA-512 and ACLs, whose super user is admin, with the password admin.
REAL_CLUSTER = os.environ.get("TEST_KAFKA_BOOTSTRAP")


def declared(resources, kind):
    found = (resource.inputs for resource in resources if resource.type.startswith(f"kafka:index/{kind}:"))
    return [{key: unwrap_rpc_secret(value) for key, value in inputs.items()} for inputs in found]


class Mock:
    sasl = "none"

    def __init__(self, *tls):
        command = [sys.executable, "-P", Path(__file__).with_name("mock.py"), *tls]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, text=True, **pipes)
        self.host = f"{'localhost' if tls else '127.0.0.1'}:{int(self.process.stdout.readline())}"
        self.client_settings = {"bootstrap.servers": self.host}

    def apply(self, resources):
        for topic in declared(resources, "topic"):
            self.tell("topic", topic["name"], int(topic["partitions"]))

    def tell(self, *words):
        print(*words, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline()

    def close(self):
        self.process.kill()
        self.process.communicate()


class Real:
    sasl, host = "scram-sha-512", REAL_CLUSTER

    def __init__(self):
        from confluent_kafka import admin

        sasl = {"sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "admin", "sasl.password": "admin"}
        self.client_settings = {"bootstrap.servers": self.host, "security.protocol": "sasl_plaintext"} | sasl
        self._api, self._client = admin, admin.AdminClient(self.client_settings)

    def apply(self, resources):
        api = self._api
        topics = [
            api.NewTopic(each["name"], int(each["partitions"]), int(each["replicationFactor"]), config=each["config"])
            for each in declared(resources, "topic")
        ]
        self._wait(self._client.create_topics(topics))
        for user in declared(resources, "userScramCredential"):
            self.add_user(user["username"], user["passwordWo"])
        acls = [
            api.AclBinding(
                each["aclResourceType"].upper(),
                each["aclResourceName"],
                each["resourcePatternTypeFilter"].upper(),
                each["aclPrincipal"],
                each["aclHost"],
                each["aclOperation"].upper(),
                each["aclPermissionType"].upper(),
            )
            for each in declared(resources, "acl")
        ]
        self._wait(self._client.create_acls(acls))

    def add_user(self, name, password):
        scram = self._api.ScramCredentialInfo(self._api.ScramMechanism.SCRAM_SHA_512, 4096)
        change = self._api.UserScramCredentialUpsertion(name, scram, password.encode())
        self._wait(self._client.alter_user_scram_credentials([change]))

    def close(self):
        pass

    def _wait(self, futures):
        for future in futures.values():
            future.result(60)
