"""A lane's dead letters. Kafka cannot delete one record, so their topic is compacted and each has a key of its own.

A later record with that key and no value deletes the letter. No consumer group is involved, since Kafka forgets an
idle group's offsets after a week, and every letter that had been removed would be back.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice, takewhile
from typing import NamedTuple

from laneway.brokers.base import Delivery
from laneway.brokers.kafka.client import Cluster
from laneway.brokers.kafka.cursor import Cursor
from laneway.brokers.kafka.format import Stored
from laneway.manifest import LaneManifest

PAGE = 100


class Letter(NamedTuple):
    key: bytes
    stored: Stored | None


class DeadLetters:
    """A letter that it has given out is hidden only from this process."""

    def __init__(self, cluster: Cluster, lane: LaneManifest) -> None:
        self._lane, self._lock = lane, threading.Lock()
        self._cursor = Cursor(cluster, lane.topic or lane.queue)  # the client needs some group that it may describe
        self._visible: dict[bytes, int] = {}  # offsets by key
        self._hidden: dict[bytes, int] = {}
        self._position = 0

    def count(self) -> int:
        with self._lock:
            self._catch_up()
            return len(self._visible) + len(self._hidden)

    def peek(self) -> Iterator[Delivery]:
        with self._lock:
            self._catch_up()
            offsets = iter(sorted([*self._visible.values(), *self._hidden.values()]))
        while page := set(islice(offsets, PAGE)):
            with self._lock:
                letters = self._read(page)
            yield from letters

    def take(self, count: int) -> list[Delivery]:
        with self._lock:
            if not self._visible:
                self._catch_up()
            page = dict(islice(self._visible.items(), count))
            letters = self._read(set(page.values())) if page else []
            _move(page, self._visible, self._hidden)
            return letters

    def release(self, letters: Iterable[Delivery]) -> None:
        with self._lock:
            _move((letter.receipt.key for letter in letters), self._hidden, self._visible)

    def close(self) -> None:
        self._cursor.close()

    def _catch_up(self) -> None:
        for record in self._cursor.records(self._lane.dead_letter_queue, self._position):
            key, offset = record.key() or b"", record.offset() or 0
            self._hidden.pop(key, None)
            self._visible.pop(key, None)
            if record.value() is not None:
                self._visible[key] = offset
            self._position = offset + 1

    def _read(self, offsets: set[int]) -> list[Delivery]:
        letters, last = [], max(offsets)
        with closing(self._cursor.records(self._lane.dead_letter_queue, min(offsets))) as records:
            for record in takewhile(lambda record: (record.offset() or 0) <= last, records):
                if (offset := record.offset() or 0) in offsets:
                    stored = Stored.of(record, is_copy=True)
                    letters.append(stored.delivery(self._lane, 1, Letter(record.key() or b"", stored)))
                    letters[-1].serial = offset + 1
        return letters


def _move(keys: Iterable[bytes], source: dict[bytes, int], target: dict[bytes, int]) -> None:
    target.update({key: source.pop(key) for key in keys if key in source})
