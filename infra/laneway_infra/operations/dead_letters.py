"""Going through a dead-letter queue once.

Most queues cannot be paged through. Each letter is received and kept hidden until the end, or it would come round
again. If the process dies, its leases run out and every letter that was not removed is back.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Self

from laneway.brokers import Broker, BrokerError, Delivery
from laneway.manifest import LaneManifest
from laneway_infra.operations.patience import each_patiently, patiently

MAX_HELD = 100_000  # SQS hides about 120,000 at most
MAX_HELD_TEXT = 100_000_000  # where a letter cannot be held without its body
QUIET = 2  # seconds with no letter, after which the queue is asked how many it has
PATIENCE = 65  # for letters that it counts and does not give. SQS's counts can be a minute late
UNCHECKED_PATIENCE = 20  # where it cannot be asked
LONGEST_POLL = 5
THREADS = 16

Key = int | str
Wanted = Callable[[Delivery], bool]


class DeadLetters:
    """A context manager. Leaving it releases the letters that are still held."""

    def __init__(
        self,
        broker: Broker,
        lane: LaneManifest,
        stopping: threading.Event,
        count: Callable[[], int | None] = lambda: None,
        on_read: Callable[[int, int | None], object] = lambda read, expected: None,
    ) -> None:
        """`count` stands in for a broker that cannot count its queue. `on_read` is told of the progress."""
        self._broker, self._queue, self._stopping = broker, broker.dead_letters_of(lane), stopping
        self._other_count, self._on_read = count, on_read
        self._held: dict[Key, object] = {}  # without their bodies
        self._held_text = 0
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._renewer = threading.Thread(target=self._keep_hidden)
        self.arrived_since = 0
        self.read_to_the_end = False
        self.was_checked = True  # against a count of the queue
        self.shortfall = ""  # why it gave up

    def __enter__(self) -> Self:
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._renewer.join()
        self._for_all_held(lambda batch: self._broker.retry(self._queue, dict.fromkeys(batch, 0)))

    def look(self, wanted: Wanted) -> Iterator[Delivery]:
        """For letters that are to stay."""
        if (letters := self._broker.peek(self._queue)) is None:
            yield from self.take(wanted)
            return
        for number, letter in enumerate(letters, 1):
            if self._stopping.is_set():
                return
            self._on_read(number, None)
            if wanted(letter):
                yield letter
        self.read_to_the_end = True

    def take(self, wanted: Wanted) -> Iterator[Delivery]:
        """Those that were there at the start. One that is redriven and fails again must not go round for ever."""
        to_find = patiently(partial(self._peek_for, wanted))
        expected = self._count() if to_find is None else None
        self.was_checked = to_find is not None or expected is not None
        started_at, found_at, read, misses, has_repeats = time.time(), time.monotonic(), 0, 0, False
        while not self._stopping.is_set() and not self.shortfall:
            is_quiet = misses > self._broker.traits.empty_polls_to_trust and time.monotonic() - found_at >= QUIET
            if to_find is not None:
                self._judge(len(to_find), time.monotonic() - found_at)
            elif is_quiet and expected is not None:
                unread = expected - read if expected > read and (self._count() or 0) > len(self._held) else 0
                self._judge(unread, time.monotonic() - found_at)
            elif is_quiet and time.monotonic() - found_at >= UNCHECKED_PATIENCE:
                self.shortfall = "Letters keep coming back, and may be hiding others." if has_repeats else ""
                self.read_to_the_end = not has_repeats
            if self.read_to_the_end or self.shortfall:
                return
            letters = patiently(self._receive)
            new = self._hold(letters, wanted)
            earlier = [letter for letter in new if to_find is not None or letter.sent_at <= started_at]
            self.arrived_since += len(new) - len(earlier)
            self._on_read(read := read + len(earlier), expected)
            for letter in filter(wanted, earlier):
                if to_find is None or to_find.pop(_key(letter), False):
                    yield letter
            misses, has_repeats = (0, False) if earlier else (misses + 1, has_repeats or len(new) < len(letters))
            found_at = time.monotonic() if earlier else found_at

    def remove(self, letters: Sequence[Delivery]) -> Iterator[Delivery]:
        """Yields those that are gone, and then raises for any other."""
        latest = {self._broker.delivery_with(self._held[_key(letter)]): letter for letter in letters}
        failures = each_patiently(partial(self._broker.acknowledge, self._queue), list(latest))
        removed = [letter for delivery, letter in latest.items() if delivery not in failures]
        with self._lock:
            for letter in removed:
                del self._held[_key(letter)]
        yield from removed
        for error in failures.values():
            raise error

    def _judge(self, unread: int, waited: float) -> None:
        self.read_to_the_end = not unread
        if unread and waited >= PATIENCE:
            self.shortfall = (
                f"The queue counts {unread:,} more than it gave. Another command may be hiding them, "
                "or one that was killed in the last 10 minutes."
            )

    def _count(self) -> int | None:
        count = patiently(partial(self._broker.count, self._queue))
        return self._other_count() if count is None else count

    def _peek_for(self, wanted: Wanted) -> dict[Key, bool] | None:
        letters = self._broker.peek(self._queue)
        return None if letters is None else {_key(letter): True for letter in letters if wanted(letter)}

    def _receive(self) -> list[Delivery]:
        traits = self._broker.traits
        return self._broker.receive(self._queue, traits.batch_size, min(traits.shortest_poll, LONGEST_POLL))

    def _hold(self, letters: Sequence[Delivery], wanted: Wanted) -> list[Delivery]:
        """Returns the new ones. A letter whose lease ran out comes again, with another receipt."""
        received = {_key(letter): letter for letter in letters}
        with self._lock:
            new = [letter for key, letter in received.items() if key not in self._held]
            self._held |= {key: self._broker.handle_of(letter) for key, letter in received.items()}
        self._held_text += sum(len(x.message.body) for x in new if self._held[_key(x)] is x and not wanted(x))
        if len(self._held) >= MAX_HELD or self._held_text >= MAX_HELD_TEXT:
            self.shortfall = f"One run can pass over no more than these {len(self._held):,}. Redrive or discard some."
        return new

    def _keep_hidden(self) -> None:
        """The leases grow with the run. Otherwise the renewals would grow with the square of the count."""
        while not self._closed.wait(self._queue.lease / 3):
            lease = max(self._queue.lease, min(3 * self._queue.lease, self._broker.traits.longest_lease))
            self._queue = self._queue.model_copy(update={"lease": lease})
            self._for_all_held(partial(self._broker.renew, self._queue))

    def _for_all_held(self, call: Callable[[list[Delivery]], object]) -> None:
        def attempt(thread: int) -> None:
            for start in range(thread * size, len(handles), THREADS * size):
                with suppress(BrokerError):  # the worst outcome is a letter that shows again too early or too late
                    call(list(map(self._broker.delivery_with, handles[start : start + size])))

        with self._lock:
            handles, size = list(self._held.values()), self._broker.traits.batch_size
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(attempt, range(THREADS)))


def _key(letter: Delivery) -> Key:
    return letter.serial or letter.message.id
