"""A shard's record: which of its lines are done, and who has claimed the rest.

Sets of lines are integers, with one bit for each position in the shard.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from headrace.domain.leases import LEASE, extended
from headrace.domain.recent import Recent
from headrace.domain.records import Key, Record
from headrace.domain.results import Tally


def bits(positions: Iterable[int]) -> int:
    return sum(1 << position for position in positions)


def positions(lines: int) -> Iterator[int]:
    return (position for position, bit in enumerate(reversed(f"{lines:b}")) if bit == "1")


def shard_id(batch_id: str, part: int, number: int) -> str:
    return f"{batch_id}/shards/{part}-{number}"


def place_of_shard(name: str) -> tuple[int, int]:
    """The part and number in a shard's id."""
    part, number = name.rpartition("/")[2].split("-")
    return int(part), int(number)


@dataclass(frozen=True, slots=True)
class Marks:
    """What counts against a line. It outlives the worker."""

    attempts: int = 0  # failures while the endpoint was well
    strikes: int = 0  # crashes of the endpoint while it was in flight
    rebuffs: int = 0  # overload replies while other lines got through
    lone_strikes: int = 0  # of the strikes, those with no other line in flight
    struck_at: int = 0


@dataclass
class Claim:
    lines: int
    epoch: int  # goes into the key of each row, so that a stale worker cannot overwrite a later one's
    until: float


@dataclass
class Shard(Record):
    id: str
    size: int
    keep_until: int
    done: int = 0  # a result counts only once its bit is set here
    failed: int = 0
    tally: Tally = field(default_factory=Tally)
    claims: dict[str, Claim] = field(default_factory=dict)
    marks: dict[int, Marks] = field(default_factory=dict)
    epoch: int = 0
    sealed: bool = False
    recent: Recent = field(default_factory=Recent)

    @classmethod
    def at(cls, shard_id: str) -> Key[Self]:
        return Key(cls, f"shard#{shard_id}")

    @property
    def key(self) -> Key[Self]:
        return self.at(self.id)

    @property
    def ttl(self) -> int:
        return self.keep_until

    @property
    def finished(self) -> bool:
        return self.done.bit_count() == self.size

    def resize(self, size: int) -> None:
        if not self.epoch:
            self.size = size

    def is_claimed(self, now: float) -> bool:
        return bool(self._live_claims(now))

    def free_lines(self, now: float) -> int:
        if self.sealed:
            return 0
        taken = self.done
        for claim in self._live_claims(now).values():
            taken |= claim.lines
        return ((1 << self.size) - 1) & ~taken

    def claim(self, token: str, now: float) -> None:
        """Take every line that is neither done nor under a live claim."""
        if token not in self.claims and (lines := self.free_lines(now)):
            self.epoch += 1
            self.claims = self._live_claims(now) | {token: Claim(lines, self.epoch, now + LEASE)}

    def settle(
        self, token: str, stored: Mapping[int, Tally], marks: Mapping[int, Marks], keep: int, now: float
    ) -> None:
        """Commit the rows that a claim has stored, renew it for the lines to `keep`, and free the rest."""
        claim = self.claims.get(token)
        if claim is None:
            return
        self.marks |= {position: mark for position, mark in marks.items() if claim.lines >> position & 1}
        before = self.tally
        for position, tally in stored.items():
            if claim.lines >> position & 1:
                self.done |= 1 << position
                self.failed |= tally.failed << position
                self.tally += tally
                self.marks.pop(position, None)
        if lines := self.tally.lines - before.lines:
            self.recent += Recent.of(lines, self.tally.tokens - before.tokens, now)
        claim.lines &= keep & ~self.done
        claim.until = extended(claim.until, now)
        if not claim.lines:
            del self.claims[token]

    def seal(self, now: float) -> None:
        """Close it to workers for good, once no claim is live. From then on its results never change."""
        if not self._live_claims(now):
            self.claims, self.sealed = {}, True

    def _live_claims(self, now: float) -> dict[str, Claim]:
        return {token: claim for token, claim in self.claims.items() if claim.until > now}
