"""Amazon SQS."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import boto3

from laneway.brokers import sqs_format, traits
from laneway.brokers.base import Broker, BrokerError, Delivery, Failures, Fault
from laneway.brokers.sqs_client import Clients, fault_of
from laneway.manifest import LaneManifest, Manifest
from laneway.message import Message, Outgoing

# SQS hides a message for 12 hours from its receive at most, and refuses a request for more rather than shorten it.
MAX_HOLD = 12 * 3600 - 10


@dataclass(slots=True)
class Receipt:
    raw: Mapping[str, Any]
    ceiling: float
    copied_to_dead_letters: bool = False


class SqsBroker(Broker):
    traits = traits.SQS

    def __init__(self, region: str, *, session: boto3.Session | None = None, endpoint_url: str | None = None) -> None:
        self._clients = Clients(region, session, endpoint_url)

    def receive(self, lane: LaneManifest, count: int, wait: float) -> list[Delivery]:
        ceiling = time.monotonic() + MAX_HOLD
        with self._clients.to("poll") as sqs:
            reply = sqs.receive_message(
                QueueUrl=lane.queue,
                MaxNumberOfMessages=count,
                WaitTimeSeconds=math.ceil(wait),
                VisibilityTimeout=lane.lease,
                MessageAttributeNames=["All"],
                MessageSystemAttributeNames=["All"],
            )
            return [_delivery(lane, Receipt(raw, ceiling)) for raw in reply.get("Messages", ())]

    def renew(self, lane: LaneManifest, deliveries: Sequence[Delivery]) -> Failures:
        return self.retry(lane, dict.fromkeys(deliveries, lane.lease))

    def acknowledge(self, lane: LaneManifest, deliveries: Sequence[Delivery]) -> Failures:
        entries: Any = [_entry(index, delivery) for index, delivery in enumerate(deliveries)]
        with self._clients.to("settle") as sqs:
            return _failures(deliveries, sqs.delete_message_batch(QueueUrl=lane.queue, Entries=entries))

    def retry(self, lane: LaneManifest, delays: Mapping[Delivery, float]) -> Failures:
        deliveries, now = list(delays), time.monotonic()
        entries: Any = [
            _entry(index, delivery) | {"VisibilityTimeout": _within_ceiling(delay, delivery.receipt, now)}
            for index, (delivery, delay) in enumerate(delays.items())
        ]
        with self._clients.to("settle") as sqs:
            return _failures(deliveries, sqs.change_message_visibility_batch(QueueUrl=lane.queue, Entries=entries))

    def dead_letter(self, lane: LaneManifest, delivery: Delivery, reason: str) -> None:
        # SQS has no call for this. Copying before deleting means that a crash in between loses nothing.
        receipt: Receipt = delivery.receipt
        with self._clients.to("settle") as sqs:
            if not receipt.copied_to_dead_letters:
                entry = sqs_format.dead_letter_entry(receipt.raw, reason)
                if "MessageId" not in sqs.send_message(QueueUrl=lane.dead_letter_queue, **entry):
                    raise _unanswered()
                receipt.copied_to_dead_letters = True
            sqs.delete_message(QueueUrl=lane.queue, ReceiptHandle=receipt.raw["ReceiptHandle"])

    def send(self, lane: LaneManifest, messages: Sequence[Outgoing]) -> list[str | BrokerError]:
        results: dict[int, str | BrokerError] = {}
        entries = []
        for index, message in enumerate(messages):
            try:
                entries.append({"Id": str(index), **sqs_format.entry_for(message)})
            except BrokerError as error:
                results[index] = error
        return self._send_entries(lane, entries, len(messages), results)

    def _send_entries(
        self, lane: LaneManifest, entries: list[dict[str, Any]], count: int, results: dict[int, str | BrokerError]
    ) -> list[str | BrokerError]:
        unsent = _unanswered()
        try:
            for batch in self._batches(entries):
                results |= self._send_batch(lane, batch)
        except BrokerError as error:
            unsent = error  # boto3 has retried already, and the batches that follow would only fail as slowly
        return [results.get(index, unsent) for index in range(count)]

    def resend(self, lane: LaneManifest, deliveries: Sequence[Delivery]) -> Failures:
        entries = [{"Id": str(n), **sqs_format.entry_to_resend(d.receipt.raw)} for n, d in enumerate(deliveries)]
        results = self._send_entries(lane, entries, len(entries), {})
        return {d: result for d, result in zip(deliveries, results, strict=True) if isinstance(result, BrokerError)}

    def go_on(self, lane: LaneManifest, delivery: Delivery, state: str) -> None:
        entry = {"Id": "0", **sqs_format.entry_to_go_on(delivery.receipt.raw, state)}
        if isinstance(answer := self._send_entries(lane, [entry], 1, {})[0], BrokerError):
            raise answer

    def count(self, lane: LaneManifest) -> int:
        names: Any = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
        with self._clients.to("settle") as sqs:
            counts = sqs.get_queue_attributes(QueueUrl=lane.queue, AttributeNames=names)["Attributes"]
            return sum(int(counts[name]) for name in names)

    def handle_of(self, delivery: Delivery) -> object:
        return delivery.receipt.raw["ReceiptHandle"]

    def delivery_with(self, handle: Any) -> Delivery:
        return Delivery(Message(""), 0, 0, "", Receipt({"ReceiptHandle": handle}, time.monotonic() + MAX_HOLD))

    def as_sent(self, delivery: Delivery) -> tuple[str, dict[str, str]]:
        return sqs_format.as_sent(delivery.receipt.raw)

    def close(self) -> None:
        self._clients.close()

    def _send_batch(self, lane: LaneManifest, batch: Any) -> dict[int, str | BrokerError]:
        with self._clients.to("send") as sqs:
            reply = sqs.send_message_batch(QueueUrl=lane.queue, Entries=batch)
            sent = {int(entry["Id"]): entry["MessageId"] for entry in reply.get("Successful", ())}
            return {**sent, **dict(_failed_entries(reply))}

    def _batches(self, entries: Sequence[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
        batch: list[dict[str, Any]] = []
        room = sqs_format.MAX_BYTES
        for entry in entries:
            size = sqs_format.size_of(entry["MessageBody"], entry["MessageAttributes"])
            if len(batch) == self.traits.batch_size or size > room:
                yield batch
                batch, room = [], sqs_format.MAX_BYTES
            batch.append(entry)
            room -= size
        if batch:
            yield batch


def connect(manifest: Manifest) -> SqsBroker:
    return SqsBroker(manifest.region)


def _delivery(lane: LaneManifest, receipt: Receipt) -> Delivery:
    body, attributes = sqs_format.content_of(receipt.raw)
    system = receipt.raw["Attributes"]
    return Delivery(
        Message(body, receipt.raw["MessageId"], lane.name, int(system["ApproximateReceiveCount"]), attributes),
        sent_at=int(system["SentTimestamp"]) / 1000,
        first_received_at=int(system["ApproximateFirstReceiveTimestamp"]) / 1000,
        sender=system.get("SenderId", "unknown").partition(":")[0],  # the role's id, without the session's name
        receipt=receipt,
    )


def _entry(index: int, delivery: Delivery) -> dict[str, Any]:
    return {"Id": str(index), "ReceiptHandle": delivery.receipt.raw["ReceiptHandle"]}


def _within_ceiling(seconds: float, receipt: Receipt, now: float) -> int:
    return max(0, min(math.ceil(seconds), int(receipt.ceiling - now)))


def _unanswered() -> BrokerError:
    return BrokerError(Fault.UNAVAILABLE, "SQS did not say what became of it")


def _failures(deliveries: Sequence[Delivery], reply: Mapping[str, Any]) -> Failures:
    succeeded = {int(entry["Id"]) for entry in reply.get("Successful", ())}
    failed = dict(_failed_entries(reply))
    return {each: failed.get(index) or _unanswered() for index, each in enumerate(deliveries) if index not in succeeded}


def _failed_entries(reply: Mapping[str, Any]) -> Iterator[tuple[int, BrokerError]]:
    for entry in reply.get("Failed", ()):
        fault = fault_of(entry["Code"], Fault.INVALID if entry["SenderFault"] else Fault.UNAVAILABLE)
        yield int(entry["Id"]), BrokerError(fault, f"{entry['Code']}: {entry.get('Message', '')}")
