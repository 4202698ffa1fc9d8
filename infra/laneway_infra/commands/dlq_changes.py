"""`laneway dlq redrive` and `laneway dlq discard`.

A letter is removed only once its copy is safe, so being cut off in between makes a duplicate and not a loss.
"""

import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path

from laneway import LanewayError
from laneway.brokers import Broker, BrokerError, Delivery, Fault, connect
from laneway.manifest import LaneManifest
from laneway_infra.inputs.problems import printable
from laneway_infra.operations.archive import Archive
from laneway_infra.operations.dead_letters import DeadLetters
from laneway_infra.operations.letters import Filter
from laneway_infra.operations.pace import INTERRUPTED, Pace, progress_bar
from laneway_infra.operations.patience import each_patiently
from laneway_infra.operations.reading import doubts_about, open_dead_letters
from laneway_infra.operations.refusals import refusal
from laneway_infra.operations.target import Target

Act = Callable[[list[Delivery], DeadLetters], Iterator[Delivery]]  # yields those of a batch that it has dealt with


@dataclass
class Run:
    """One pass through a lane's dead letters."""

    target: Target
    broker: Broker
    lane: LaneManifest
    wanted: Filter
    limit: int | None
    pace: Pace
    done: Counter[str] = field(default_factory=Counter, init=False)  # by type
    trouble: str = field(default="", init=False)
    queue: DeadLetters = field(init=False)

    def go(self, purpose: str, act: Act | None = None) -> None:
        """Without `act` it only counts."""
        try:
            with progress_bar() as bar, open_dead_letters(self.target, self.broker, self.lane, self.pace, bar) as queue:
                self.queue = queue
                for letter in self._in_batches(act) if act else islice(queue.look(self.wanted), self.limit):
                    self.done[(letter.message.type or "")[:256]] += 1
        except BrokerError as error:
            self.trouble = refusal(self.target, purpose, error)
            if error.fault is not Fault.UNAVAILABLE and not self.done:
                raise LanewayError(self.trouble) from None
        except OSError as error:
            self.trouble = f"Cannot write the file: {error.strerror}."

    @property
    def is_complete(self) -> bool:
        return self.queue.read_to_the_end and not self.trouble and not self._was_interrupted

    @property
    def status(self) -> int:
        has_finished = self.is_complete or (self.done.total() == self.limit and not self.trouble)
        return INTERRUPTED if self._was_interrupted else int(not has_finished)

    def summary(self, verb: str) -> str:
        kinds = ", ".join(f"{count:,} {kind or 'with no type'}" for kind, count in self.done.most_common(10))
        words = [f"{verb} {self.done.total():,}{': ' if kinds else ''}{kinds}."]
        if self.queue.arrived_since:
            words.append(f"{self.queue.arrived_since:,} arrived after the start, and were left.")
        if not self.is_complete:
            words.append("It did not reach the end of the queue." if self.status else "That is the limit.")
        return printable(" ".join(words))

    def report(self, summary: str, facts: dict[str, object], *, as_json: bool) -> int:
        for words in filter(None, [self.trouble, *doubts_about(self.queue)]):
            print(words, file=sys.stderr)
        if self._was_interrupted and not sys.stdout.isatty():
            self.pace.tell(summary)
        account = {"complete": self.is_complete, "checked": self.queue.was_checked, "byType": self.done}
        print(json.dumps({"system": str(self.target), **facts, **account}, indent=2) if as_json else summary)
        return self.status

    @property
    def _was_interrupted(self) -> bool:
        return self.pace.stopping.is_set()

    def _in_batches(self, act: Act) -> Iterator[Delivery]:
        letters, size = islice(self.queue.take(self.wanted), self.limit), self.broker.traits.batch_size
        while (batch := list(islice(letters, self.pace.batch_size(size)))) and self.pace.wait_for_turn(len(batch)):
            yield from act(batch, self.queue)


def redrive(
    target: Target,
    lane: str,
    wanted: Filter,
    *,
    to: str | None,
    limit: int | None,
    rate: float,
    dry_run: bool,
    as_json: bool,
) -> int:
    def move(batch: list[Delivery], queue: DeadLetters) -> Iterator[Delivery]:
        failures = each_patiently(partial(broker.resend, destination), batch)
        if sent := [letter for letter in batch if letter not in failures]:
            yield from sent
            list(queue.remove(sent))
        for error in failures.values():
            raise error

    source, destination, pace = target.manifest.lane(lane), target.manifest.lane(to or lane), Pace(rate)
    route = f"from the dead letters of lane {source.name} to lane {destination.name} of {target}"
    print(f"{'Counting what would move' if dry_run else f'Moving {rate:g} a second'} {route}.", file=sys.stderr)
    with closing(connect(target.manifest)) as broker:
        run = Run(target, broker, source, wanted, limit, pace)
        run.go(f"move messages {route}", None if dry_run else move)
    facts: dict[str, object] = {"from": lane, "to": destination.name, "dryRun": dry_run, "moved": run.done.total()}
    return run.report(run.summary("Would move" if dry_run else "Moved"), facts, as_json=as_json)


def discard(
    target: Target,
    lane: str,
    wanted: Filter,
    *,
    file: Path | None,
    limit: int | None,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> int:
    def save_and_remove(batch: list[Delivery], queue: DeadLetters) -> Iterator[Delivery]:
        archive.keep(batch)
        return queue.remove(batch)

    def report(verb: str, ending: str = "") -> int:
        facts = {"lane": lane, "dryRun": dry_run, "discarded": run.done.total(), "file": str(path) if ending else None}
        return run.report(run.summary(verb) + ending, facts, as_json=as_json)

    source, purpose = target.manifest.lane(lane), f"discard the dead letters of lane {lane} of {target}"
    path = file or Path(f"dead-letters-{lane}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.jsonl")
    with closing(connect(target.manifest)) as broker:
        run = Run(target, broker, source, wanted, limit, Pace())
        if dry_run or not yes:
            wanted = replace(wanted, before=min(wanted.before, time.time()))  # what comes later was not agreed to
            run.go(purpose)
            if dry_run or run.trouble or run.pace.stopping.is_set() or not run.done:
                return report("Would discard" if dry_run else "Discarded none of")
            print(f"In lane {lane} of {target}:\n{run.summary('It would discard')}", file=sys.stderr)
            if not run.pace.ask(printable(f"Save them to {path}, and delete them?")):
                print("Nothing was discarded.", file=sys.stderr)
                return 1
            run = replace(run, wanted=wanted, limit=limit if run.is_complete else run.done.total())
        with Archive(path, broker, lane) as archive:
            run.go(purpose, save_and_remove)
    return report("Discarded", f"\nThey are in {printable(str(path))}." if path.exists() else "")
