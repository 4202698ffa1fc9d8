"""Which records of a partition are unfinished, and how often each has been delivered.

Jobs finish out of order, and Kafka keeps one offset. So the lowest unfinished one is committed, and the rest goes into
the commit's metadata, where the partition's next owner finds it.
"""

import base64
import json
import zlib
from dataclasses import dataclass, field
from itertools import accumulate, islice, pairwise
from typing import Self

MARK = "laneway1:"
MAX_METADATA = 4095  # Kafka fails a commit with more


@dataclass(slots=True)
class Ledger:
    position: int = 0  # of the next record that this owner will read
    end: int = 0  # no owner has read this far
    unfinished: dict[int, int] = field(default_factory=dict)  # deliveries by offset, lowest first

    @classmethod
    def restored(cls, offset: int, metadata: str | None) -> Self:
        """Metadata that another tool wrote counts as none. Some jobs then run again, and none is lost."""
        offset = max(0, offset)
        try:
            if metadata and metadata.startswith(MARK):
                steps, deliveries = json.loads(zlib.decompress(base64.b85decode(metadata.removeprefix(MARK))))
                *offsets, end = accumulate(map(int, steps))
                if steps[0] == offset:
                    return cls(offset, end, dict(zip(offsets, map(int, deliveries), strict=True)))
        except (ValueError, TypeError, zlib.error):
            pass
        return cls(offset, offset)

    def commit(self) -> tuple[int, str]:
        """An offset and its metadata. If not all fits, it tells of the first records, and the rest count as unread."""
        count = len(self.unfinished)
        while len(metadata := self._metadata(count)) > MAX_METADATA:
            count = count * 3 // 4
        return next(iter(self.unfinished), self.end), metadata

    def read(self, offset: int) -> bool:
        """Returns whether that record is still to be run."""
        self.skip_to(offset)
        self.position = offset + 1
        if offset >= self.end:
            self.end, self.unfinished[offset] = offset + 1, 0
        return offset in self.unfinished

    def skip_to(self, offset: int) -> None:
        """No record lies before it. Retention leaves such gaps, and so do transactions."""
        if offset > self.position:
            if self.position < self.end:
                self.unfinished = {at: n for at, n in self.unfinished.items() if not self.position <= at < offset}
            self.position, self.end = offset, max(self.end, offset)

    def _metadata(self, count: int) -> str:
        offsets = islice([*self.unfinished, self.end], count + 1)
        steps = [later - earlier for earlier, later in pairwise([0, *offsets])]
        text = json.dumps([steps, list(islice(self.unfinished.values(), count))], separators=(",", ":"))
        return MARK + base64.b85encode(zlib.compress(text.encode())).decode()
