"""The workers of `laneway dev`: restarting them, and reading what they print."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from subprocess import TimeoutExpired
from typing import Any

from laneway.manifest import METRICS_ADDRESS_VARIABLE
from laneway_infra.sandbox.deployment import Deployment
from laneway_infra.sandbox.localised import STOP_TIMEOUT
from laneway_infra.sandbox.processes import Process

MAX_PER_GROUP = 4  # a laptop cannot run production's minimum


@dataclass
class _Member:
    group: str
    process: Process
    read_up_to: int = 0
    backoff: float | None = None
    reported_at: float = 0
    ended: bool = False


class Crew:
    def __init__(self, deployment: Deployment, handlers: Path) -> None:
        self._deployment, self._handlers = deployment, handlers
        self._members: list[_Member] = []
        self._code = self._code_now()

    def start(self) -> None:
        self._members, self._code = [], self._code_now()
        ports = set()  # on one machine, only the first worker to ask for a port can have it
        for group, workers in self._deployment.stack.groups.items():
            for _ in range(min(max(1, workers.min), MAX_PER_GROUP)):
                overrides = {METRICS_ADDRESS_VARIABLE: ""} if workers.metrics_port in ports else {}
                ports.add(workers.metrics_port)
                self._members.append(_Member(group, self._deployment.start_worker(group, self._handlers, overrides)))

    def stop(self) -> None:
        for member in self._members:
            member.ended = True
            member.process.popen.terminate()
        for member in self._members:
            with suppress(TimeoutExpired):
                member.process.popen.wait(STOP_TIMEOUT)
            member.process.popen.kill()

    @property
    def code_has_changed(self) -> bool:
        return self._code != self._code_now()

    def new_lines(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each with its group. Metrics are kept for `groups`, and not passed on."""
        for member in self._members:
            status = member.process.popen.poll()
            with member.process.log.open("rb") as log:
                log.seek(member.read_up_to)
                whole_lines = [line for line in log if line.endswith(b"\n")]
            member.read_up_to += sum(map(len, whole_lines))
            lines = list(map(_parse, whole_lines))
            if status and not member.ended:
                member.ended = True
                words = f"a worker ended with status {status}. Save a handler to start it again"
                lines.append({"severity": "ERROR", "message": words})
            for line in lines:
                if "_aws" not in line:
                    yield member.group, line
                elif "Backoff" in line:
                    member.backoff, member.reported_at = line["Backoff"], time.time()

    def groups(self) -> dict[str, dict[str, float | None]]:
        return {group: self._figures(group) for group in self._deployment.stack.groups}

    def _figures(self, group: str) -> dict[str, float | None]:
        running = [m for m in self._members if m.group == group and m.process.popen.poll() is None]
        factors = [member.backoff for member in running if member.backoff is not None]
        as_of = max((member.reported_at for member in running), default=None)
        return {"workers": len(running), "backoff": fmean(factors) if factors else None, "as_of": as_of}

    def _code_now(self) -> dict[Path, float]:
        try:
            return {file: file.stat().st_mtime for file in self._handlers.rglob("*.py")}
        except FileNotFoundError:  # an editor is replacing a file
            return {}


def _parse(line: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(line)
    except ValueError:
        parsed = None
    is_ours = isinstance(parsed, dict) and ("severity" in parsed or "_aws" in parsed)
    return parsed if is_ours else {"message": line.decode(errors="replace").rstrip()}  # a handler's own print()
