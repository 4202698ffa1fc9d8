"""What a worker and a publisher need from a queue service."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, cast

from laneway.brokers.traits import Traits
from laneway.manifest import LaneManifest
from laneway.message import Message, Outgoing

REASON_ATTRIBUTE = "laneway.reason"
ORIGINAL_ID_ATTRIBUTE = "laneway.id"
ENCODING_ATTRIBUTE = "laneway.encoding"


class Fault(StrEnum):
    UNAVAILABLE = "unavailable"  # down, slow or throttling
    DENIED = "denied"
    CREDENTIALS = "credentials"  # missing or expired
    INVALID = "invalid"  # the request itself is wrong, so repeating it cannot help


class BrokerError(Exception):
    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


@dataclass(eq=False, slots=True)
class Delivery:
    """One receipt of one message. Times are Unix time."""

    message: Message
    sent_at: float
    first_received_at: float
    sender: str
    receipt: Any  # means something only to the broker that made it
    serial: int | None = None  # tells messages apart where the sender picks their ids


Failures = Mapping[Delivery, BrokerError]


def text_of(data: bytes) -> tuple[str, dict[str, str]]:
    """A body, and the attributes to add. Other producers can send bytes that are not text."""
    try:
        return data.decode(), {}
    except UnicodeDecodeError:
        return base64.b64encode(data).decode(), {ENCODING_ATTRIBUTE: "base64"}


class Broker(ABC):
    """Called from many threads at once, with at most `traits.batch_size` deliveries a call.

    A call that fails as a whole raises `BrokerError`. One that fails in part returns the entries that failed.
    """

    traits = Traits()

    @abstractmethod
    def receive(self, lane: LaneManifest, count: int, wait: float) -> list[Delivery]:
        """Lease up to `count` messages for `lane.lease` seconds, waiting up to `wait` seconds for the first."""

    @abstractmethod
    def renew(self, lane: LaneManifest, deliveries: Sequence[Delivery]) -> Failures:
        """Keep messages hidden for `lane.lease` seconds from now."""

    @abstractmethod
    def acknowledge(self, lane: LaneManifest, deliveries: Sequence[Delivery]) -> Failures:
        """Delete messages."""

    @abstractmethod
    def retry(self, lane: LaneManifest, delays: Mapping[Delivery, float]) -> Failures:
        """Give messages up, each to be delivered again after its delay."""

    @abstractmethod
    def dead_letter(self, lane: LaneManifest, delivery: Delivery, reason: str) -> None:
        """Move a message to the dead-letter queue, with the reason if there is room for it."""

    @abstractmethod
    def send(self, lane: LaneManifest, messages: Sequence[Outgoing]) -> list[str | BrokerError]:
        """Send any number of messages. Returns, for each in turn, its id or why it was not sent; never raises."""

    @abstractmethod
    def resend(self, lane: LaneManifest, deliveries: Sequence[Delivery]) -> Failures:
        """Send dead letters to `lane` anew, exactly as they first arrived. They stay where they are, too."""

    @abstractmethod
    def go_on(self, lane: LaneManifest, delivery: Delivery, state: str) -> None:
        """Send a message anew, as it first arrived but with a checkpoint's state. It stays where it is, too."""

    def dead_letters_of(self, lane: LaneManifest) -> LaneManifest:
        """A lane's dead-letter queue, as a lane to receive from, renew, acknowledge and release."""
        return lane.model_copy(update={"queue": lane.dead_letter_queue})

    def count(self, lane: LaneManifest) -> int | None:
        """All that a queue holds, hidden or not, where the broker can tell."""
        return None

    def peek(self, lane: LaneManifest) -> Iterator[Delivery] | None:
        """All that a queue holds, without leasing any, where the broker can show it."""
        return None

    def handle_of(self, delivery: Delivery) -> object:
        """The least that is needed to renew, release or acknowledge it."""
        return delivery

    def delivery_with(self, handle: Any) -> Delivery:
        """One that serves for those calls."""
        return cast("Delivery", handle)

    def as_sent(self, delivery: Delivery) -> tuple[str, dict[str, str]]:
        """A body and attributes which, when they are sent, give a handler what this message did."""
        ours = REASON_ATTRIBUTE, ORIGINAL_ID_ATTRIBUTE
        return delivery.message.body, {k: v for k, v in delivery.message.attributes.items() if k not in ours}

    def close(self) -> None:  # noqa: B027
        """Give up whatever is still held, and the connections."""
