"""A batch's plan: its lines in shards, in the order of sending, and in cuts, in the order of the input."""

from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace.domain.faults import Fault
from headrace.domain.shards import shard_id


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
    first_file: str | None = None  # of a folder: the one that `first_line` is in


@dataclass
class Plan:
    """A batch's contents, in counts."""

    catalog: dict[str, Offer]  # the registry when splitting began, so that a task that runs twice judges alike
    cuts: int = 0
    parts: list[Part] = field(default_factory=list)
    skipped: int = 0

    @property
    def requests(self) -> int:
        return self.skipped + sum(part.lines for part in self.parts)


class Request(NamedTuple):
    number: int  # of its line. In a folder, the numbers run on from file to file
    custom_id: str
    body: bytes


@dataclass(frozen=True)
class ShardLines:
    """A shard's object in S3. Workers of any release read it right: the earliest only ignore `order`."""

    cut: int  # for its result ids: see `Cut.named`
    lines: list[Request]  # by position, which is input order
    order: list[tuple[int, int]] = field(default_factory=list)  # of sending: position, and characters shared


@dataclass(frozen=True)
class Skipped:
    number: int
    custom_id: str | None
    fault: Fault
    raw: bytes


class Placed(NamedTuple):
    """A request, and where in the shards it went."""

    number: int
    custom_id: str
    part: int
    shard: int
    position: int

    def shard_id(self, batch_id: str) -> str:
        return shard_id(batch_id, self.part, self.shard)


@dataclass(frozen=True)
class Cut:
    """A cut's object in S3: up to 1,000 consecutive lines of the input, without their bodies."""

    number: int
    lines: list[Placed]
    skipped: list[Skipped]
    owns_shards: bool = False  # in format 1 each shard held lines of one cut, and the only copy of their bodies

    @property
    def named(self) -> int:
        """The cut that its result ids name. Where shards mix cuts that is 0, and `cut_of` finds the true one."""
        return self.number if self.owns_shards else 0

    @property
    def last_number(self) -> int:
        return max([line.number for line in self.lines] + [line.number for line in self.skipped])


def cut_of(starts: list[int], named: int, line: int) -> int:
    """The cut of a result id. `starts` has each cut's first line number, or nothing for a batch in format 1."""
    return max(named, bisect_right(starts, line) - 1)


@dataclass(frozen=True, slots=True)
class ShardLine:
    """A line as a worker gets it."""

    position: int  # in its shard
    id: str  # of its result
    custom_id: str
    body: bytes
    shared: int = 0  # about how many characters of its prompt the line before it has too
