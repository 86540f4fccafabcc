"""What lets a listing find ended batches by status and model, without reading the others."""

from dataclasses import dataclass
from typing import Self

from headrace.domain.batches import Batch
from headrace.domain.records import Key, Listing, NamedRecord, Record


def listing_name(owner: str, status: str | None = None, model: str | None = None) -> str:
    return f"batches#{owner}#{status or ''}#{model or ''}" if status or model else f"batches#{owner}"


@dataclass
class Tag(Record):
    """An ended batch's place in one filtered listing."""

    batch_id: str
    name: str
    created_at: float
    keep_until: int

    @classmethod
    def all_of(cls, batch: Batch) -> list[Self]:
        names = [
            listing_name(batch.owner, status, model)
            for status in (batch.status, None)
            for model in (*batch.models, None)
            if status or model
        ]
        return [cls(batch.id, name, batch.created_at, batch.keep_until) for name in names]

    @property
    def key(self) -> Key[Self]:
        return Key(type(self), Batch.at(self.batch_id).pk, f"tag#{self.name}")

    @property
    def ttl(self) -> int:
        return self.keep_until

    @property
    def listing(self) -> Listing:
        return Listing.by_age(self.name, self.created_at, self.batch_id)


@dataclass
class Tagging(NamedRecord):
    """How far the sweeper has tagged an owner's earlier batches, which release 0.1 left without tags."""

    PARTITION = "tagging"

    owner: str
    past: str | None = None
    done: bool = False

    def advance(self, past: str | None, done: bool) -> None:
        self.past, self.done = past, self.done or done
