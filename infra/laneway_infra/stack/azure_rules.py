"""What Azure would refuse or cannot honour, found before any resource is made."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import SecretStr

from laneway.manifest import MANIFEST_VARIABLE
from laneway_infra.durations import MINUTE
from laneway_infra.durations import format_duration as format_duration
from laneway_infra.inputs.problems import Location, Problem
from laneway_infra.inputs.values import error_without_value
from laneway_infra.stack.azure_ids import PART, Policy, Principal, VaultSecret, registry_of, resource_id, whole
from laneway_infra.stack.fields import MAX_VARIABLE_SIZE
from laneway_infra.stack.model import Lane, Stack, Workers
from laneway_infra.stack.rules import EMAIL, Rules

CLIENT_ID_VARIABLE = "AZURE_CLIENT_ID"
MIN_LOCK, MAX_LOCK = 5, 5 * MINUTE
MAX_STACK_NAME_LENGTH = 42  # a namespace's name takes 50 characters, and Pulumi adds 8
SURE_STOP_TIMEOUT = 60
SURE_JOB_TIME = 15 * MINUTE
MIB_PER_CPU = 2048
ROOM_FOR_VARIABLES = 512 * 1024  # Azure states none. With the manifest, this fits the 1 MiB that Kubernetes takes
ESCAPED_DOLLAR = r"\u0024"  # to a JSON reader it is the same text, and Container Apps leaves it alone
OWN_TAGS = ("laneway:stack", "laneway:lane", "laneway:group")

_UNAVAILABLE = {
    "Workers.spot": "is not offered by Container Apps. Leave it out.",
    "Workers.predictive": "is not offered by Container Apps. Use schedules for a load that repeats.",
    "Workers.metrics_port": "could not be reached, as the workers have no ingress. Leave it out.",
    "Network.security_groups": "has no meaning on Azure. Attach a network security group to the subnet instead.",
    "Network.vpc": "is not used on Azure, where the subnet's id names its network. Leave it out.",
    "Network.public_ip": "is not offered by Container Apps, whose workers share an outbound address. Leave it out.",
}


class AzureRules(Rules):
    def setting(self, key: str, value: Any) -> None:
        if key in _UNAVAILABLE and value:
            raise ValueError(_UNAVAILABLE[key])
        match key:
            case "Stack.name" if len(value) > MAX_STACK_NAME_LENGTH:
                raise ValueError(
                    f"is too long for a Service Bus namespace. Keep it to {MAX_STACK_NAME_LENGTH} characters."
                )
            case "Stack.architecture" if value != "amd64":
                raise ValueError("is not a CPU that Container Apps has. Write amd64, or leave it out.")
            case "Lane.name" | "Lane.formerly" if not value[-1].isalnum():
                raise ValueError("cannot name a Service Bus queue. End it with a letter or a digit.")
            case "Lane.lease" if value > MAX_LOCK:
                raise ValueError(
                    f"is longer than Service Bus locks a message. Keep it to {format_duration(MAX_LOCK)}: "
                    "it is renewed while a job runs."
                )
            case "Network.subnets" if len(value) > 1:
                raise ValueError("lists more than the one subnet that a Container Apps environment takes. Keep one.")
        if key.endswith((".environment", ".secrets")) and CLIENT_ID_VARIABLE in value:
            raise error_without_value(
                f"sets {CLIENT_ID_VARIABLE}, by which workers find their own identity. Give yours another name."
            )

    def problems(self, stack: Stack) -> Iterator[Problem]:
        yield from _unfit_values(("environment",), stack.environment)
        for (key, name), secret in stack.secret_values.items():
            yield from _unfit_values((key,), {str(name): secret})
        for index, lane in enumerate(stack.lanes):
            if lane.workers:
                yield from _unfit_values(("lanes", index, "workers", "environment"), lane.workers.environment)
        yield from _too_many_bytes(stack)
        yield from _too_many_dollars(stack)

    def warnings(self, stack: Stack) -> Iterator[Problem]:
        yield from _about_the_stack(stack)
        for index, lane in enumerate(stack.lanes):
            yield from _about_a_lane(("laneway:lanes", index), lane)
            if lane.workers:
                yield from _about_a_group(("laneway:lanes", index, "workers"), lane.workers)

    def identity(self, value: str) -> str:
        Principal.parse(value)
        return value

    def operator(self, value: str) -> str:
        if ":" not in self.identity(value):
            raise ValueError("does not say what kind of id it is. Put user:, group: or servicePrincipal: before it.")
        return value

    def recipient(self, value: str) -> str:
        if EMAIL.fullmatch(value) or whole(resource_id(r"Microsoft\.Insights/actionGroups/[\w.() -]+"), value):
            return value
        raise ValueError("is not somewhere that an alarm can go. Write an email address, or an action group's id.")

    def secret_reference(self, value: str) -> str:
        VaultSecret.parse(value)
        return value

    def policy(self, value: object) -> object:
        Policy.parse(value)
        return value

    def tags(self, value: dict[str, str]) -> dict[str, str]:
        for key, text in value.items():
            if key.strip().lower() in OWN_TAGS:
                raise ValueError(f"has the tag {key}, which Laneway sets itself. Give yours another key.")
            if not re.fullmatch(r"[^<>%&\\?/]{1,512}", key) or not key.isprintable() or len(text) > 256:
                raise ValueError(
                    f"has the tag {key}, which Azure would refuse. Keep <>%&\\?/ out of a key, "
                    "and keep to 512 characters in a key and 256 in a value."
                )
        if len({key.lower() for key in value}) < len(value):
            raise ValueError("has keys that differ only in case, which Azure takes for one. Keep one of them.")
        return value

    def cpu(self, value: float) -> float:
        if value % 0.25 or not 0 < value <= 4:
            raise ValueError("is not a size that Container Apps has. Choose a multiple of 0.25, up to 4 vCPUs.")
        return value

    def memory(self, value: int, cpu: float) -> int:
        if value != MIB_PER_CPU * cpu:
            raise ValueError(
                f"does not go with {cpu:g} vCPU, which has {MIB_PER_CPU * cpu:g} MiB on Container Apps. "
                f"Leave it out, and set cpu to one for each {MIB_PER_CPU} MiB that you need."
            )
        return value

    def network_id(self, value: str, key: str) -> str:
        subnet = resource_id(rf"Microsoft\.Network/virtualNetworks/{PART}/subnets/{PART}")
        if key == "subnets" and not whole(subnet, value):
            raise ValueError("is not a subnet's id. Write the id that `az network vnet subnet show` prints.")
        return value


def registry_scope(stack: Stack) -> str | None:
    """The id of the registry that holds a ready image, if one of the stack's policies gives it."""
    policies = map(Policy.parse, stack.policies)
    return next((policy.scope for policy in policies if stack.image and policy.lets_pull(stack.image)), None)


def _unfit_values(at: Location, variables: Mapping[str, str | SecretStr]) -> Iterator[Problem]:
    for name, value in variables.items():
        if re.search(r"\$[$(]", _text(value)):
            words = "holds $$ or $(, which Container Apps rewrites before a worker sees it. Encode it, as in base64."
            yield Problem((*at, name), words, value)
        elif isinstance(value, SecretStr) and not _text(value):
            yield Problem((*at, name), "is an empty secret, which Container Apps refuses. Fill it in, or leave it out.")
        elif (size := _bytes({name: value})) > MAX_VARIABLE_SIZE:
            words = f"has {size:,} bytes with its name, and a variable takes {MAX_VARIABLE_SIZE:,}. Split it."
            yield Problem((*at, name), words)


def _too_many_bytes(stack: Stack) -> Iterator[Problem]:
    """In the fullest app. The largest part takes the blame."""
    parts: dict[Location, int] = {("environment",): _bytes(stack.environment), ("secrets",): _bytes(stack.secrets)}
    size, index = max((_bytes(lane.workers.environment), n) for n, lane in enumerate(stack.lanes) if lane.workers)
    parts["lanes", index, "workers", "environment"] = size
    if (total := sum(parts.values())) > ROOM_FOR_VARIABLES:
        at = max(parts, key=parts.__getitem__)
        yield Problem(
            at,
            f"takes {parts[at]:,} of the {total:,} bytes of an app's variables and secrets, where "
            f"{ROOM_FOR_VARIABLES:,} are safe. Shorten it, or move long values into the image.",
        )


def _too_many_dollars(stack: Stack) -> Iterator[Problem]:
    from laneway_infra.limits import largest_manifest  # it follows from the plan, which imports this package

    size = _bytes({MANIFEST_VARIABLE: largest_manifest(stack).replace("$", ESCAPED_DOLLAR)})
    if size > MAX_VARIABLE_SIZE:
        yield Problem(
            ("lanes",),
            f"would make a manifest of {size:,} bytes, since each $ in a type takes {len(ESCAPED_DOLLAR)} on Azure, "
            f"and a variable takes {MAX_VARIABLE_SIZE:,}. List fewer or shorter types.",
        )


def _text(value: str | SecretStr) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def _bytes(variables: Mapping[str, str | SecretStr]) -> int:
    return sum(len(f"{name}={_text(value)}\0".encode()) for name, value in variables.items())


def _about_the_stack(stack: Stack) -> Iterator[Problem]:
    if stack.image and registry_of(stack.image) and not registry_scope(stack):
        words = (
            "is in an Azure registry that workers have no right to pull from. Unless it allows anonymous pulls, "
            "add {role: AcrPull, scope: THE_REGISTRY_ID} to laneway:policies."
        )
        yield Problem(("laneway:image",), words, stack.image)
    if guarded := [index for index, lane in enumerate(stack.lanes) if lane.publishers]:
        yield Problem(
            ("laneway:lanes", guarded[0], "publishers"),
            "cannot shut out an Owner, Contributor, or Service Bus Data Sender or Data Owner of the resource group, "
            "the subscription or a management group. Remove those grants, or deploy to a subscription of its own.",
        )
    recipients: dict[Location, tuple[str, ...]] = {("laneway:notify",): stack.notify}
    for index, lane in enumerate(stack.lanes):
        recipients |= {("laneway:lanes", index, "notify"): lane.notify, ("laneway:lanes", index, "inform"): lane.inform}
    if emailed := [at for at, listed in recipients.items() if any("@" in recipient for recipient in listed)]:
        yield Problem(
            emailed[0],
            "reaches an address only once it is verified. After the deploy, each new address in this stack gets a "
            "passcode from Azure: enter it within 30 minutes, or resend it from the action group in the portal.",
        )


def _about_a_lane(at: Location, lane: Lane) -> Iterator[Problem]:
    if lane.lease and lane.lease < MIN_LOCK:
        words = f"is below the shortest lock on Service Bus, so the queue's is {MIN_LOCK}s. Raise it to that."
        yield Problem((*at, "lease"), words, format_duration(lane.lease))
    key, longest = ("timeout", lane.timeout) if lane.timeout else ("jobTime", lane.job_time)
    if longest > SURE_JOB_TIME:
        words = (
            f"allows jobs of over {format_duration(SURE_JOB_TIME)}, which Service Bus has been seen to refuse to "
            "complete, so that they run again until they are dead-lettered. Split them into shorter ones."
        )
        yield Problem((*at, key), words, format_duration(longest))


def _about_a_group(at: Location, workers: Workers) -> Iterator[Problem]:
    if workers.stop_timeout and workers.stop_timeout > SURE_STOP_TIMEOUT:
        words = (
            f"may be cut short: Container Apps has been seen to kill a worker after {SURE_STOP_TIMEOUT}s. Keep to that."
        )
        yield Problem((*at, "stopTimeout"), words, format_duration(workers.stop_timeout))
    if workers.cpu_target and not workers.min:
        words = "can keep a Container App from scaling to 0 workers. Set min to 1, or leave it out."
        yield Problem((*at, "cpuTarget"), words, workers.cpu_target)
