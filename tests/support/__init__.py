import subprocess
import sys
import time
from pathlib import Path

PROJECT = Path(__file__).parents[2]
SAMPLE = PROJECT / "tests/sample"  # stacks and handlers for the tests, so that a fork is free to edit its own


def laneway(*arguments, cwd=SAMPLE, timeout=120, **options):
    command = [sys.executable, "-m", "laneway", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=timeout, **options)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


def wait_until(condition, timeout=45):
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return found


def lane(name="jobs", workers=True, **keys):
    """A lane as a stack file has it. `workers` holds the group's keys, or is False for no group."""
    group = {"max": 1, "stopTimeout": "6s"} | (workers if isinstance(workers, dict) else {})
    defaults = {"name": name, "targetWait": "1h", "jobTime": "100ms", "publishers": "anyone"}
    return defaults | ({"workers": group} if workers else {}) | keys


def address(*paths):
    return dict(zip(("queue", "dead_letter_queue", "topic", "dead_letter_topic"), paths, strict=False))


def signed_in_as(user, password):
    return {"LANEWAY_BROKER_USER": user, "LANEWAY_BROKER_PASSWORD": password}
