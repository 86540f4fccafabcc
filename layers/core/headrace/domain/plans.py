"""How a file was cut into shards, and how to put its lines back in order."""

from dataclasses import dataclass, field
from itertools import zip_longest

from headrace.domain.faults import Fault


@dataclass(frozen=True)
class Position:
    line: int = 0
    offset: int = 0  # in the file's text as UTF-8


@dataclass(frozen=True)
class Offer:
    """What the splitter needs to know of a registered model."""

    endpoints: list[str]
    lanes: int


@dataclass
class Part:
    """The lines of a batch that name one model."""

    model: str
    first_line: int
    shards: int = 0
    lines: int = 0


@dataclass
class Plan:
    """How far a file has been cut. It is the splitter's checkpoint, and afterwards the batch's contents."""

    # The registry as the first pass saw it. With it, every pass cuts at the same places, so two that overlap
    # write the same objects.
    catalog: dict[str, Offer]
    position: Position = field(default_factory=Position)
    cuts: int = 0
    parts: list[Part] = field(default_factory=list)
    skipped: int = 0

    @property
    def requests(self) -> int:
        return self.skipped + sum(part.lines for part in self.parts)


@dataclass(frozen=True)
class ShardLines:
    """A shard's object in S3."""

    cut: int
    lines: list[tuple[int, str, bytes]]  # line number, custom_id, body


@dataclass(frozen=True)
class Skipped:
    number: int
    custom_id: str | None
    fault: Fault
    raw: bytes


@dataclass(frozen=True)
class Cut:
    """A cut's object in S3: all that resuming and assembling need, without the bodies."""

    number: int
    shards: dict[str, list[tuple[int, str]]]  # shard id -> line number and custom_id, by position
    skipped: list[Skipped]
    shards_before: list[int]  # for each part that has begun by then

    def is_beyond(self, opened: list[int]) -> bool:
        """Whether no worker has come this far, given how many shards of each part are opened."""
        return all(before >= count for before, count in zip_longest(self.shards_before, opened, fillvalue=0))


@dataclass(frozen=True, slots=True)
class Place:
    """Where a line stands, which is all that storing its result needs."""

    position: int  # in its shard
    cut: int
    number: int  # in the input


@dataclass(frozen=True, slots=True)
class ShardLine:
    """A line as a worker gets it."""

    place: Place
    id: str  # of its result
    custom_id: str
    body: bytes
    shared: int = 0  # about how many characters of its prompt the line before it has too
