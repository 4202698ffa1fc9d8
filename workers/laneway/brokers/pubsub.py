"""Google Cloud Pub/Sub, by unary pull: a streaming pull would lease messages that a slowed worker cannot start."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from google.api_core.exceptions import ClientError, DeadlineExceeded, MethodNotImplemented
from google.api_core.retry import Retry
from google.pubsub_v1 import PublisherClient, PubsubMessage, ReceivedMessage, SubscriberClient

from laneway.brokers import pubsub_format, traits
from laneway.brokers.base import Broker, BrokerError, Delivery, Failures, Fault
from laneway.brokers.pubsub_client import Connection, fault_of
from laneway.errors import LanewayError
from laneway.manifest import LaneManifest, Manifest
from laneway.message import Message, Outgoing

MAX_ACK_DEADLINE = 600
CHECK_EVERY = 60
PULL_MARGIN = 1  # a pull has no wait but its deadline, which also has to cover the reply
# A worker does its own retrying, and a hung call must not outlast a lease. A publisher leaves retries to the client.
SETTLE_TIMEOUT = 5
SEND_TIMEOUT = 30
SEND_RETRY = Retry(lambda error: fault_of(error) is Fault.UNAVAILABLE, initial=0.2, timeout=5)


@dataclass(slots=True)
class Receipt:
    ack_id: str
    raw: PubsubMessage
    copied_to_dead_letters: bool = False


class PubSubBroker(Broker):
    traits = traits.PUBSUB

    def __init__(self) -> None:
        self._subscriber = Connection(SubscriberClient)
        self._publisher = Connection(PublisherClient)
        self._answered_at = -math.inf

    def receive(self, lane: LaneManifest, count: int, wait: float) -> list[Delivery]:
        with self._subscriber.use() as client:
            try:
                reply = client.pull(subscription=lane.queue, max_messages=count, retry=None, timeout=wait + PULL_MARGIN)
            except DeadlineExceeded:
                self._check_that_it_answers(client, lane)
                return []  # one of the ways in which an empty subscription answers
        deliveries = [_delivery(lane, received, time.time()) for received in reply.received_messages]
        # A pull cannot ask for a lease. If this fails, the subscription's own deadline still holds the messages.
        self.renew(lane, deliveries)
        return deliveries

    def renew(self, lane: LaneManifest, deliveries: Sequence[Delivery]) -> Failures:
        return self.retry(lane, dict.fromkeys(deliveries, lane.lease))

    def acknowledge(self, lane: LaneManifest, deliveries: Sequence[Delivery]) -> Failures:
        with self._subscriber.use() as client:
            client.acknowledge(
                subscription=lane.queue, ack_ids=_ack_ids(deliveries), retry=None, timeout=SETTLE_TIMEOUT
            )
        return {}

    def retry(self, lane: LaneManifest, delays: Mapping[Delivery, float]) -> Failures:
        # A delay is a lease that is left to run out, and a call sets one length for all its messages.
        pending: defaultdict[int, list[Delivery]] = defaultdict(list)
        for delivery, delay in delays.items():
            pending[min(math.ceil(delay), MAX_ACK_DEADLINE)].append(delivery)
        try:
            for seconds in list(pending):
                self._set_deadline(lane, pending[seconds], seconds)
                del pending[seconds]
        except BrokerError as error:
            return {delivery: error for deliveries in pending.values() for delivery in deliveries}
        return {}

    def dead_letter(self, lane: LaneManifest, delivery: Delivery, reason: str) -> None:
        # Pub/Sub has no call for this. Copying before acknowledging means that a crash in between loses nothing.
        receipt: Receipt = delivery.receipt
        if not receipt.copied_to_dead_letters:
            copy = pubsub_format.dead_letter_for(receipt.raw, reason)
            with self._publisher.use() as client:
                client.publish(topic=lane.dead_letter_topic, messages=[copy], retry=None, timeout=SETTLE_TIMEOUT)
            receipt.copied_to_dead_letters = True
        self.acknowledge(lane, [delivery])

    def send(self, lane: LaneManifest, messages: Sequence[Outgoing]) -> list[str | BrokerError]:
        results: dict[int, str | BrokerError] = {}
        valid = {}
        for position, message in enumerate(messages):
            try:
                valid[position] = pubsub_format.message_for(message)
            except BrokerError as error:
                results[position] = error
        results |= self._publish(lane, valid)
        return [results[position] for position in range(len(messages))]

    def resend(self, lane: LaneManifest, deliveries: Sequence[Delivery]) -> Failures:
        results = self._publish(lane, {n: pubsub_format.as_first_sent(d.receipt.raw) for n, d in enumerate(deliveries)})
        return {deliveries[n]: result for n, result in results.items() if isinstance(result, BrokerError)}

    def go_on(self, lane: LaneManifest, delivery: Delivery, state: str) -> None:
        message = pubsub_format.message_to_go_on(delivery.receipt.raw, state)
        if isinstance(answer := self._publish(lane, {0: message})[0], BrokerError):
            raise answer

    def handle_of(self, delivery: Delivery) -> object:
        return delivery.receipt.ack_id

    def delivery_with(self, handle: Any) -> Delivery:
        return Delivery(Message(""), 0, 0, "", Receipt(handle, PubsubMessage()))

    def as_sent(self, delivery: Delivery) -> tuple[str, dict[str, str]]:
        return pubsub_format.content_of(pubsub_format.as_first_sent(delivery.receipt.raw))

    def close(self) -> None:
        self._subscriber.close()
        self._publisher.close()

    def _check_that_it_answers(self, client: SubscriberClient, lane: LaneManifest) -> None:
        """A pull also runs out when Pub/Sub cannot be reached. This call needs no right, and any reply will do."""
        if time.monotonic() - self._answered_at > CHECK_EVERY:
            question = {"resource": lane.queue, "permissions": ["pubsub.subscriptions.consume"]}
            with suppress(ClientError, MethodNotImplemented):
                client.test_iam_permissions(question, retry=None, timeout=SETTLE_TIMEOUT)
            self._answered_at = time.monotonic()

    def _set_deadline(self, lane: LaneManifest, deliveries: Sequence[Delivery], seconds: int) -> None:
        with self._subscriber.use() as client:
            client.modify_ack_deadline(
                subscription=lane.queue,
                ack_ids=_ack_ids(deliveries),
                ack_deadline_seconds=seconds,
                retry=None,
                timeout=SETTLE_TIMEOUT,
            )

    def _publish(self, lane: LaneManifest, messages: Mapping[int, PubsubMessage]) -> dict[int, str | BrokerError]:
        sent: dict[int, str | BrokerError] = {}
        try:
            for batch in pubsub_format.batches(messages):
                with self._publisher.use() as client:
                    reply = client.publish(
                        topic=lane.topic, messages=list(batch.values()), retry=SEND_RETRY, timeout=SEND_TIMEOUT
                    )
                    sent.update(zip(batch, reply.message_ids, strict=True))
        except BrokerError as error:  # the client has retried already, and later batches would only fail as slowly
            return {position: sent.get(position, error) for position in messages}
        return sent


def connect(manifest: Manifest) -> PubSubBroker:
    for lane in manifest.lanes:
        if not (lane.topic and lane.dead_letter_topic):
            raise LanewayError(
                f"The manifest's lane {lane.name!r} needs a topic and a deadLetterTopic on Google Cloud; "
                "`pulumi stack output manifest` prints the one to use."
            )
    return PubSubBroker()


def _delivery(lane: LaneManifest, received: ReceivedMessage, now: float) -> Delivery:
    raw = received.message
    body, attributes = pubsub_format.content_of(raw)
    attempt = max(1, received.delivery_attempt)  # 0 where there is no dead-letter policy, as on a dead-letter queue
    sent_at = PubsubMessage.pb(raw).publish_time.ToMicroseconds() / 1e6
    return Delivery(
        Message(body, raw.message_id, lane.name, attempt, attributes),
        sent_at=sent_at,
        # Pub/Sub records neither of these. The retry delays so far say roughly how long ago the first attempt was.
        first_received_at=max(sent_at, now - sum(lane.retry_delays[: attempt - 1])),
        sender="unknown",
        receipt=Receipt(received.ack_id, raw),
    )


def _ack_ids(deliveries: Sequence[Delivery]) -> list[str]:
    return [delivery.receipt.ack_id for delivery in deliveries]
