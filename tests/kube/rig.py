"""A control plane on loopback. The program `local-kube` has to be on PATH: docs/verification.md says what it gives."""

import json
import os
import random
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import urllib3
from kubernetes import client, config
from pulumi.runtime.rpc import unwrap_rpc_secret

from deploy.processes import run, running, wait_for

PORTS = 8


def requires(*programs):
    missing = [str(program) for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not on PATH: {', '.join(missing)}")


class Cluster:
    def __init__(self, folder, port):
        self.folder, self.prometheus = folder, f"http://127.0.0.1:{port + 4}"
        self.environment = {"KUBECONFIG": str(folder / "kubeconfig"), "KUBECACHEDIR": str(folder / "kubectl")}

    def kubectl(self, *words, check=True):
        return run(
            ["kubectl", "--namespace", "jobs", *words], timeout=60, check=check, env=os.environ | self.environment
        )

    def get(self, kind):
        return json.loads(self.kubectl("get", kind, "--output", "json").stdout)["items"]

    def patch_as(self, token, pod, change):
        """The status of the reply. kubectl would first read the Pod, which a worker may not."""
        settings = client.Configuration()
        config.load_kube_config(self.environment["KUBECONFIG"], client_configuration=settings)
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/strategic-merge-patch+json"}
        with urllib3.PoolManager(ca_certs=settings.ssl_ca_cert) as pool:
            url = f"{settings.host}/api/v1/namespaces/jobs/pods/{pod}"
            return pool.request("PATCH", url, body=json.dumps(change), headers=headers).status

    def journal(self, name):
        file = self.folder / f"{name}.jsonl"
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []

    def explain(self):
        logs = [self.folder.with_suffix(".log"), *sorted(self.folder.glob("pods/*.log"))]
        return "\n".join([*(log.read_text()[-1500:] for log in logs), self.kubectl("describe", "hpa").stdout])


@contextmanager
def control_plane(folder, workers, variables):
    """Its Pods run as processes in `workers`, with this Python and those variables."""
    port, path = _free_ports(), os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["local-kube", folder, f"--port={port}", f"--image=*={workers}"]
    command += [f"--env={name}={value}" for name, value in variables.items()]
    log = folder.with_suffix(".log")
    with (
        log.open("w") as output,
        running(command, stdout=output, stderr=output, env=os.environ | {"PATH": path}) as rig,
    ):
        try:
            wait_for((folder / "ready").exists, log.read_text, timeout=180)
            yield Cluster(folder, port)
        finally:
            rig.terminate()
            with suppress(subprocess.TimeoutExpired):
                rig.wait(30)


def _free_ports():
    while True:
        first = random.SystemRandom().randrange(20000, 30000)
        with suppress(OSError):
            for port in range(first, first + PORTS):
                socket.create_server(("127.0.0.1", port)).close()
            return first


def plain(value):
    value = unwrap_rpc_secret(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return int(value) if isinstance(value, float) else value


def objects_of(resources):
    for resource in (each for each in resources if each.type.startswith("kubernetes:")):
        thing = plain(resource.inputs)
        thing["metadata"].setdefault("name", resource.name)
        if thing["kind"] == "ScaledObject":  # minutes become seconds
            thing["spec"].update(pollingInterval=2, cooldownPeriod=10)
            behavior = thing["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
            behavior.update(scaleUp={"stabilizationWindowSeconds": 25}, scaleDown={"stabilizationWindowSeconds": 10})
        yield thing
