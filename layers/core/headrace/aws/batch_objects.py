"""A batch's own objects in the data bucket."""

from typing import TypeVar

import msgspec

from headrace.aws.s3 import Objects
from headrace.domain.files import Location
from headrace.domain.plans import Cut, ShardLines
from headrace.domain.records import FORMAT, UnknownFormat

T = TypeVar("T")


class BatchObjects:
    """Each object is one byte of format version, then MessagePack."""

    def __init__(self, objects: Objects, bucket: str) -> None:
        self._objects, self._bucket = objects, bucket

    def put_shard(self, shard_id: str, content: ShardLines) -> None:
        self._put(shard_id, content)

    def shard(self, shard_id: str) -> ShardLines:
        return self._get(shard_id, ShardLines)

    def put_cut(self, batch_id: str, cut: Cut) -> None:
        self._put(f"{batch_id}/cuts/{cut.number}", cut)

    def cut(self, batch_id: str, number: int) -> Cut:
        return self._get(f"{batch_id}/cuts/{number}", Cut)

    def put_tails(self, batch_id: str, cuts: int, output: bytes, errors: bytes) -> None:
        """What the assembler had, after `cuts` cuts, that was still too little for a part."""
        self._put(f"{batch_id}/tails/{cuts}", (output, errors))

    def tails(self, batch_id: str, cuts: int) -> tuple[bytes, bytes]:
        return self._get(f"{batch_id}/tails/{cuts}", tuple[bytes, bytes])

    def _put(self, name: str, value: object) -> None:
        self._objects.write(Location(self._bucket, f"batches/{name}"), bytes([FORMAT]) + msgspec.msgpack.encode(value))

    def _get(self, name: str, kind: type[T]) -> T:
        content = self._objects.read(Location(self._bucket, f"batches/{name}"))
        if content[0] != FORMAT:
            raise UnknownFormat(f"Object batches/{name}", content[0])
        return msgspec.msgpack.decode(memoryview(content)[1:], type=kind)
