"""What a commit tells a partition's next owner."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from laneway.brokers.kafka.ledger import MARK, MAX_METADATA, Ledger


def to_run(commit, offsets):
    ledger = Ledger.restored(*commit)
    return {offset: ledger.unfinished[offset] for offset in offsets if offset >= commit[0] and ledger.read(offset)}


@given(st.dictionaries(st.integers(0, 200), st.none() | st.integers(0, 9)), st.integers(0, 200))
def test_the_next_owner_runs_exactly_what_is_unfinished_or_unread(deliveries, read):
    """None stands for a finished record, and a missing offset for a gap in the log."""
    ledger, offsets = Ledger(), sorted(deliveries)
    for offset in offsets[:read]:
        assert ledger.read(offset)
        ledger.unfinished[offset] = deliveries[offset]
        if deliveries[offset] is None:
            del ledger.unfinished[offset]
    assert to_run(ledger.commit(), offsets) == ledger.unfinished | dict.fromkeys(offsets[read:], 0)


def test_when_the_metadata_is_full_jobs_repeat_and_none_is_lost():
    random = Random(0)
    unfinished = {offset: random.randrange(9) for offset in range(100_000) if random.random() < 0.2}
    offset, metadata = Ledger(100_000, 100_000, unfinished).commit()
    again = to_run((offset, metadata), range(100_000))
    assert len(metadata) <= MAX_METADATA
    assert again.keys() > unfinished.keys()
    assert list(again.items())[:1000] == list(unfinished.items())[:1000]


@pytest.mark.parametrize("metadata", [None, "", "another tool's", MARK, MARK + "é", Ledger(9, 9, {3: 1}).commit()[1]])
def test_metadata_that_is_not_of_this_offset_counts_as_none(metadata):
    assert Ledger.restored(5, metadata) == Ledger(5, 5)


def test_a_record_that_retention_has_deleted_no_longer_pins_the_commit():
    ledger = Ledger.restored(*Ledger(9, 9, {3: 1, 7: 1}).commit())
    ledger.skip_to(6)
    assert ledger.commit()[0] == 7
