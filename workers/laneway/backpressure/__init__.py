"""Slowing down when a dependency fails. A worker has a controller for each dependency on each lane."""

from laneway.backpressure.adaptive import Adaptive
from laneway.backpressure.aimd import Aimd
from laneway.backpressure.controller import Controller, ControllerFactory, Greedy, Outcome, Settings
from laneway.backpressure.paced import Paced

__all__ = ["Adaptive", "Aimd", "Controller", "ControllerFactory", "Greedy", "Outcome", "Paced", "Settings"]
