"""How each broker is best used. They stand apart from the adapters, so that the simulator needs no client library."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    batch_size: int = 10
    shortest_poll: float = 1  # seconds
    empty_polls_to_trust: int = 1  # so many in a row, empty or slow, show that a backlog has ended
    most_parked: int = 20_000  # by one worker from one lane. Each takes a few kilobytes, beside its body
    most_in_flight: int | None = None  # that all workers together may park, where the broker has a limit
    most_attributes: int = 1000  # on one message
    longest_lease: int = 600  # that a renewal may ask for; 0 where it cannot choose


# A poll of 0 seconds would look at only some of its servers. A queue has about 120,000 messages in flight at most,
# and running jobs and retries count too.
SQS = Traits(most_in_flight=100_000, most_attributes=10)
# A pull may come back empty from a backlog. A short one can run out with its messages on their way, and lose them
# until their deadline.
PUBSUB = Traits(shortest_poll=20, empty_polls_to_trust=3, most_attributes=100)
# A poll can wait behind a settlement, on the one connection. Each lock is renewed with a round trip of its own.
SERVICE_BUS = Traits(empty_polls_to_trust=3, most_parked=500, longest_lease=0)

BY_CLOUD = {"aws": SQS, "gcp": PUBSUB, "azure": SERVICE_BUS}
