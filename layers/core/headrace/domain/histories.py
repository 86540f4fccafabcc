"""How far a batch had come at some moments, for the chart of its rate."""

from dataclasses import dataclass, field
from typing import Self

from headrace.domain.records import Key, Record

MOST_SAMPLES = 120
SECONDS_APART = 2.5


@dataclass
class History(Record):
    batch_id: str
    keep_until: int
    samples: list[tuple[float, int]] = field(default_factory=list)  # (time, lines answered)

    @property
    def key(self) -> Key[Self]:
        return Key(type(self), f"batch#{self.batch_id}", "history")

    @property
    def ttl(self) -> int:
        return self.keep_until

    def note(self, answered: int, now: float) -> None:
        """The counts are running totals, so samples may come at any times, and any may be dropped."""
        samples = self.samples
        if samples and (now < samples[-1][0] + SECONDS_APART or answered < samples[-1][1]):
            return
        samples.append((round(now, 1), answered))
        if len(samples) > MOST_SAMPLES:
            del samples[min(range(1, MOST_SAMPLES), key=lambda n: samples[n + 1][0] - samples[n - 1][0])]
