"""What is still to be erased. It is noted before anything is removed, so the sweeper finishes what is interrupted."""

from dataclasses import dataclass
from typing import Self

from headrace.domain.batches import Batch
from headrace.domain.files import File, Location
from headrace.domain.ids import derived_id
from headrace.domain.records import Key, NamedRecord, Record


@dataclass
class FileErasure(NamedRecord):
    PARTITION = "file-erasure"

    id: str
    owner: str
    location: Location
    upload_id: str | None

    @classmethod
    def of(cls, file: File) -> Self:
        return cls(file.id, file.owner, file.location, file.upload_id)


@dataclass
class BatchErasure(NamedRecord):
    PARTITION = "batch-erasure"

    id: str
    owner: str
    output_prefix: str
    file_ids: list[str]
    retry_of: str | None

    @classmethod
    def of(cls, batch: Batch) -> Self:
        # Derived, since a batch that failed while it was assembled may have a file that it never published.
        file_ids = [derived_id("file-", batch.id, kind) for kind in ("output", "error")]
        return cls(batch.id, batch.owner, batch.output_prefix, file_ids, batch.retry_of)


@dataclass
class Bookmark(Record):
    """Where an erased batch stood in its listing, for a client that deletes as it pages. It does not hold the id."""

    digest: str
    owner: str
    created_at: float
    keep_until: int

    @classmethod
    def of(cls, batch: Batch, now: float) -> Self:
        return cls(derived_id("", batch.id), batch.owner, batch.created_at, int(now) + 86_400)

    @classmethod
    def at(cls, batch_id: str) -> Key[Self]:
        return Key(cls, f"bookmark#{derived_id('', batch_id)}")

    @property
    def key(self) -> Key[Self]:
        return Key(type(self), f"bookmark#{self.digest}")

    @property
    def ttl(self) -> int:
        return self.keep_until
