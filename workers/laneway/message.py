"""Messages as handlers receive them and as publishers send them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from pydantic_core import SchemaSerializer, core_schema, to_jsonable_python

from laneway.errors import NotJson

TYPE_ATTRIBUTE = "type"
STATE_ATTRIBUTE = "laneway.state"  # of a job that goes on after a checkpoint
MAX_STATE = 1000  # characters, so that it fits one attribute on every broker
_MASK = '"**********"'  # what pydantic writes for a secret


@dataclass(frozen=True, slots=True)
class Message:
    body: str = field(repr=False)  # so that logging a message never logs its body
    id: str = ""
    lane: str = ""
    attempt: int = 1
    attributes: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def type(self) -> str | None:
        return self.attributes.get(TYPE_ATTRIBUTE)

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError) as error:
            raise NotJson(f"the body is not JSON: {error}") from None


@dataclass(frozen=True, slots=True)
class Outgoing:
    """A message to send. A `str` body goes as it is, and any other value as JSON."""

    body: object = field(repr=False)
    type: str | None = None
    lane: str | None = None  # by default, the lane that lists the type
    attributes: Mapping[str, str] = field(default_factory=dict, repr=False)
    delay: float | timedelta = 0

    @property
    def delay_in_seconds(self) -> float:
        return self.delay.total_seconds() if isinstance(self.delay, timedelta) else self.delay or 0

    def encoded(self) -> tuple[str, dict[str, str]]:
        """The body and attributes that travel. Raises ValueError for a message that cannot."""
        if not isinstance(self.delay_in_seconds, int | float):
            raise ValueError(f"the delay is {self.delay!r:.100}; give seconds or a timedelta")
        body = self.body if isinstance(self.body, str) else to_json(self.body, "the body")
        return body, {**self.attributes, **({TYPE_ATTRIBUTE: self.type} if self.type else {})}


def to_json(value: object, name: str) -> str:
    """It also takes models, dataclasses, UUIDs, dates and decimals, in the forms that pydantic reads back."""
    if isinstance(value, bytes | bytearray):  # it would arrive in quotation marks
        raise ValueError(f"{name} is neither text nor JSON, but bytes; decode it, or encode binary data as base64")
    try:
        # By the fields' names, since an alias may hold for only one of writing and reading.
        text = json.dumps(to_jsonable_python(value, by_alias=False, round_trip=True), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{name} is neither text nor JSON ({error})") from None
    if _MASK in text and _holds_a_secret(SchemaSerializer(core_schema.any_schema()).to_python(value)):
        raise ValueError(f"{name} holds a pydantic secret, which would arrive as asterisks; send a reference to it")
    return text


def _holds_a_secret(value: object) -> bool:
    if isinstance(value, dict | list | tuple | set | frozenset):
        return any(map(_holds_a_secret, value.values() if isinstance(value, dict) else value))
    return hasattr(value, "get_secret_value")
