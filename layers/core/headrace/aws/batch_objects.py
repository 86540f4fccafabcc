"""A batch's own objects in the data bucket."""

from dataclasses import dataclass
from typing import TypeVar

import msgspec

from headrace.aws.s3 import Gone, Objects
from headrace.domain.files import Location
from headrace.domain.plans import Cut, Placed, Request, ShardLines, Skipped
from headrace.domain.records import FORMAT, UnknownFormat
from headrace.domain.shards import place_of_shard

T = TypeVar("T")

SHARD_FORMAT = 1  # workers outlive an upgrade, so a shard stays readable to them


class BatchObjects:
    """Each object is one byte of format version, then MessagePack."""

    def __init__(self, objects: Objects, bucket: str) -> None:
        self._objects, self._bucket = objects, bucket

    def put_shard(self, shard_id: str, content: ShardLines) -> None:
        self._put(shard_id, content, SHARD_FORMAT)

    def shard(self, shard_id: str) -> ShardLines:
        return self._get(shard_id, ShardLines)

    def put_cut(self, batch_id: str, cut: Cut) -> None:
        self._put(f"{batch_id}/cuts/{cut.number}", cut)

    def cut(self, batch_id: str, number: int) -> Cut:
        written, content = self._read(f"{batch_id}/cuts/{number}")
        if written == 1:
            return msgspec.msgpack.decode(content, type=_FirstCut).migrated()
        return msgspec.msgpack.decode(content, type=Cut)

    def put_requests(self, batch_id: str, cut: int, requests: list[Request]) -> None:
        self._put(f"{batch_id}/requests/{cut}", requests)

    def bodies(self, batch_id: str, cut: Cut) -> dict[int, bytes]:
        """Of a cut's requests, by line number."""
        if cut.owns_shards:
            shards = map(self.shard, {line.shard_id(batch_id) for line in cut.lines})
            return {request.number: request.body for shard in shards for request in shard.lines}
        return {
            request.number: request.body for request in self._get(f"{batch_id}/requests/{cut.number}", list[Request])
        }

    def put_cut_starts(self, batch_id: str, starts: list[int]) -> None:
        self._put(f"{batch_id}/cut-starts", starts)

    def cut_starts(self, batch_id: str) -> list[int]:
        """For `plans.cut_of`."""
        try:
            return self._get(f"{batch_id}/cut-starts", list[int])
        except Gone:
            return []

    def _put(self, name: str, value: object, written: int = FORMAT) -> None:
        self._objects.write(Location(self._bucket, f"batches/{name}"), bytes([written]) + msgspec.msgpack.encode(value))

    def _get(self, name: str, kind: type[T]) -> T:
        return msgspec.msgpack.decode(self._read(name)[1], type=kind)

    def _read(self, name: str) -> tuple[int, memoryview]:
        content = self._objects.read(Location(self._bucket, f"batches/{name}"))
        if content[0] > FORMAT:
            raise UnknownFormat(f"Object batches/{name}", content[0])
        return content[0], memoryview(content)[1:]


@dataclass(frozen=True)
class _FirstCut:
    """A cut in format 1."""

    number: int
    shards: dict[str, list[tuple[int, str]]]  # shard id -> line number and custom_id, by position
    skipped: list[Skipped]

    def migrated(self) -> Cut:
        lines = (
            Placed(number, custom_id, *place_of_shard(shard_id), position)
            for shard_id, members in self.shards.items()
            for position, (number, custom_id) in enumerate(members)
        )
        return Cut(self.number, sorted(lines), self.skipped, owns_shards=True)
