"""Child processes for isolated handlers. Each runs one job at a time, and is kept for the next."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Pipe
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import IO, Any

from laneway.errors import JobError
from laneway.message import Message
from laneway.running.handler import MAX_START_TIME
from laneway.running.result import TIMED_OUT, Result

LOOK_EVERY = 0.2
# It leads the child's process group, and ends that group if the worker is killed. A thread in the child could not:
# the job may be holding the interpreter.
_WATCHDOG = f"""
import os, signal, sys, time
while os.getppid() == int(sys.argv[1]):
    time.sleep({LOOK_EVERY})
os.killpg(0, signal.SIGKILL)
"""


@dataclass(frozen=True)
class Launch:
    """How a child starts. It is a fresh interpreter, since forking a process that has threads is not safe."""

    command: Sequence[str]  # it also gets two descriptors: one for jobs, and one that is readable in a drain
    directory: str
    environment: Mapping[str, str]
    settings: object  # its first message
    relay: Callable[[IO[bytes]], None]  # reads its output to the end


class Children:
    """More start as isolated jobs run at the same time, and so there is at most one a slot."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._is_stopping, self._stop = Pipe(duplex=False)
        self._idle: list[_Child] = []
        self._busy: set[_Child] = set()
        self._lock = threading.Lock()

    def start(self) -> None:
        """With one child, so that an app that cannot start in it fails its rollout, and not its jobs."""
        child = _Child(self._launch, self._is_stopping.fileno())
        child.wait_until_ready()
        self._idle.append(child)

    def run(self, message: Message, timeout: float | None, carrier: Mapping[str, str]) -> Result:
        child = self._take()
        try:
            result = child.run(message, timeout, carrier)
        except BaseException:
            child.kill()
            raise
        finally:
            with self._lock:
                self._busy.discard(child)
                if child.is_alive:
                    self._idle.append(child)
        return result

    def tell_of_drain(self) -> None:
        self._stop.send_bytes(b"")

    def close(self, patience: float) -> None:
        """Idle children have `patience` seconds for their shutdown hooks."""
        with self._lock:
            idle, busy, self._idle = self._idle, list(self._busy), []
        deadline = time.monotonic() + patience
        for child in busy:
            child.interrupt()
        for child in idle:
            child.dismiss()
        for child in idle:
            child.kill(after=deadline - time.monotonic())

    def _take(self) -> "_Child":
        with self._lock:
            for dead in [child for child in self._idle if not child.is_alive]:  # no job's fault
                self._idle.remove(dead)
                dead.kill()
            child = self._idle.pop() if self._idle else _Child(self._launch, self._is_stopping.fileno())
            self._busy.add(child)
            return child


class _Child:
    def __init__(self, launch: Launch, is_stopping: int) -> None:
        self._settings, self._is_ready = launch.settings, False
        self._jobs, theirs = Pipe()
        watch = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(os.getpid())]
        self._watchdog = Popen(watch, stdin=DEVNULL, stdout=DEVNULL, process_group=0)
        try:
            with theirs:
                self._process = Popen(
                    [*launch.command, str(theirs.fileno()), str(is_stopping)],
                    cwd=launch.directory,
                    env=launch.environment,
                    stdin=DEVNULL,
                    stdout=PIPE,
                    pass_fds=(theirs.fileno(), is_stopping),
                    process_group=self._watchdog.pid,
                )
        except OSError:
            self._watchdog.kill()
            self._watchdog.wait()
            raise
        self._relay = threading.Thread(target=launch.relay, args=[self._process.stdout], name="relay", daemon=True)
        self._relay.start()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self) -> None:
        if not self._is_ready and self._ask(self._settings, MAX_START_TIME, "in the app's import or hooks") is None:
            raise JobError(f"the process for isolated jobs did not start within {MAX_START_TIME} s")
        self._is_ready = True

    def run(self, message: Message, timeout: float | None, carrier: Mapping[str, str]) -> Result:
        self.wait_until_ready()
        result: Result | None = self._ask((message, carrier), timeout or math.inf, "during this one")
        if result is None:
            self.kill()
        return result or TIMED_OUT

    def dismiss(self) -> None:
        with suppress(OSError):
            self._jobs.send(None)

    def interrupt(self) -> None:
        """It ends whatever the job has started, too."""
        if self._watchdog.returncode is None:  # once it is reaped, the group's number may be another's
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watchdog.pid, signal.SIGKILL)

    def kill(self, after: float = 0) -> None:
        with suppress(TimeoutExpired):
            self._process.wait(after)
        self.interrupt()
        self._process.kill()  # it may have left its group
        self._process.wait()
        self._watchdog.wait()
        with suppress(ChildProcessError):  # as a container's first process, the worker inherits the job's children
            while True:
                os.waitpid(-self._watchdog.pid, 0)
        self._jobs.close()
        self._relay.join(LOOK_EVERY)

    def _ask(self, question: object, timeout: float, when: str) -> Any:
        """Returns None if the time runs out."""
        deadline = time.monotonic() + timeout
        with suppress(EOFError, OSError):
            self._jobs.send(question)
            # The pipe alone would not show its end, since a process that it has forked can hold that open.
            while self.is_alive:
                if self._jobs.poll(max(0, min(LOOK_EVERY, deadline - time.monotonic()))):
                    return self._jobs.recv()
                if time.monotonic() >= deadline:
                    return None
        self.kill(after=LOOK_EVERY)
        raise JobError(f"the process for isolated jobs ended {when}, {_how(self._process.returncode)}")


def _how(status: int) -> str:
    if status >= 0:
        return f"with status {status}"
    hint = ". It may have run out of memory" if status == -signal.SIGKILL else ""
    return f"on signal {-status} ({signal.strsignal(-status)}){hint}"
