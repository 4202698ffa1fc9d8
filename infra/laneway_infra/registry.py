"""One line for each plug-in: its name in a stack file, and the folder that holds its `spec.py`.

A folder that a fork has deleted is only a choice that the fork does not have. Its line may stay.
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import laneway
from laneway.errors import LanewayError
from laneway.extras import import_extra
from laneway_infra.contracts import BrokerSpec, CloudSpec, RuntimeSpec, Spec

S = TypeVar("S", bound=Spec)


class Removed(LanewayError):
    """The plug-in's code is not in this copy of the project."""


@dataclass(frozen=True)
class Plugins(Generic[S]):
    kind: str
    folders: Mapping[str, str]

    def __getitem__(self, name: str) -> S:
        spec: S = _spec_of(self.kind, name, self.folders[name])
        return spec

    def present(self) -> dict[str, S]:
        found = {}
        for name in self.folders:
            try:
                found[name] = self[name]
            except Removed:
                continue
        return found


CLOUDS = Plugins[CloudSpec](
    "cloud",
    {
        "aws": "aws",
        "gcp": "gcp",
        "azure": "azure",
    },
)
BROKERS = Plugins[BrokerSpec](
    "broker",
    {
        "sqs": "aws.sqs",
        "pubsub": "gcp.pubsub",
        "servicebus": "azure.servicebus",
        "rabbitmq": "rabbitmq",
        "kafka": "kafka",
    },
)
RUNTIMES = Plugins[RuntimeSpec](
    "runtime",
    {
        "ecs": "aws.ecs",
        "lambda": "aws.lambda_",
        "mig": "gcp.mig",
        "container-apps": "azure.container_apps",
        "kubernetes": "kubernetes",
        "none": "none",
    },
)


@cache
def _spec_of(kind: str, name: str, folder: str) -> Any:
    needed = [Path(__file__).parent / folder.replace(".", "/") / "spec.py"]
    needed += [Path(laneway.__file__).parent / "brokers" / name / "__init__.py"] if kind == "broker" else []
    if not all(file.exists() for file in needed):
        raise Removed(f"The {kind} {name} has been removed from this project.")
    return importlib.import_module(f"laneway_infra.{folder}.spec").SPEC


def load(reference: str, extra: str) -> Any:
    """The class that a spec names, as `module:Class` below this package. Only now is its SDK imported."""
    module, _, name = reference.partition(":")
    return getattr(import_extra(f"laneway_infra.{module}", extra), name)


def lazily(cloud: str) -> Callable[[str], Any]:
    """The `__getattr__` of a cloud's package."""

    def attribute(name: str) -> Any:
        if name != "System":
            raise AttributeError(f"module 'laneway_infra.{cloud}' has no attribute {name!r}")
        return load(CLOUDS[cloud].build, CLOUDS[cloud].extra)

    return attribute
