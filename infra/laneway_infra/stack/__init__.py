"""The stack file: its model, its rules and how it is read. Nothing here calls a cloud or needs its SDK."""

from laneway_infra.inputs.problems import InvalidFile
from laneway_infra.stack.lane import Lane
from laneway_infra.stack.loading import load_stack, parse_stack, stack_from_pulumi
from laneway_infra.stack.model import Dependency, Network, Stack
from laneway_infra.stack.workers import Workers

__all__ = [
    "Dependency",
    "InvalidFile",
    "Lane",
    "Network",
    "Stack",
    "Workers",
    "load_stack",
    "parse_stack",
    "stack_from_pulumi",
]
