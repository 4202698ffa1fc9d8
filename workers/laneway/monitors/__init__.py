"""Reading a deployed stack's figures from its cloud, without receiving a message."""

from laneway.clouds import import_for_cloud
from laneway.manifest import Manifest
from laneway.monitors.base import Flow, GroupStatus, LaneStatus, Monitor, Reading, TypeStatus

__all__ = ["Flow", "GroupStatus", "LaneStatus", "Monitor", "Reading", "TypeStatus", "monitor_for"]

_MODULES = {"aws": "aws", "gcp": "gcp", "azure": "azure"}


def monitor_for(manifest: Manifest) -> Monitor:
    monitor: Monitor = import_for_cloud(__name__, _MODULES, manifest.cloud, f"infra-{manifest.cloud}").connect(manifest)
    return monitor
