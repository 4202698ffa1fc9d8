"""A command's output. A pipe that closes, a full disk or a dropped terminal must not end a command halfway."""

import os
import sys
from typing import Any


class _Forgiving:
    """After its first error it writes to nowhere."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream or open(os.devnull, "w")  # noqa: PTH123, SIM115
        self._stream.reconfigure(errors="backslashreplace")
        self.error: OSError | None = None

    def write(self, text: str) -> int:
        self._try(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _try(self, call: Any, *arguments: str) -> None:
        try:
            call(*arguments)
        except OSError as error:
            self.error = self.error or error
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def guard_output() -> None:
    sys.stdout, sys.stderr = _Forgiving(sys.stdout), _Forgiving(sys.stderr)


def output_is_lost() -> bool:
    return _error() is not None


def complain_of_lost_output() -> bool:
    """Returns whether there was cause. A reader that has had enough, as `head` has, is none."""
    if (error := _error()) is None or isinstance(error, BrokenPipeError):
        return False
    print(f"Cannot write the output: {error.strerror}.", file=sys.stderr)
    return True


def _error() -> OSError | None:
    sys.stdout.flush()
    return sys.stdout.error if isinstance(sys.stdout, _Forgiving) else None
