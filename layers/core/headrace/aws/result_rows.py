"""Results in DynamoDB: one row per line, keyed by shard, position and the writing claim's epoch."""

import zlib
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.aws.dynamodb import Item, delete_partition, query, write_all
from headrace.aws.read_ahead import read_ahead
from headrace.aws.s3 import Objects
from headrace.domain.files import Location
from headrace.domain.records import UnknownFormat
from headrace.domain.shards import Shard, positions

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

ROW_FORMAT = 1
ROW_OVERHEAD = 100  # bytes of keys and attribute names
PACK_PRICE = 8  # one S3 PUT costs as much as this many write units, of 1 KB each
WHOLE_PACKS_BELOW = 64 << 10  # the mean result size up to which all of a shard's packs fit in memory
LARGEST_CARRIED = 32 << 10  # a longer one is worth a request of its own
LARGE_AT_ONCE = 4


class Row(NamedTuple):
    """A result line, compressed."""

    body: bytes  # empty while it is only in its pack
    pack: tuple[str, int, int] | None = None  # the pack's name, and an offset and length in it

    @classmethod
    def of(cls, text: bytes) -> "Row":
        # For a short line, setting up a full window takes longer than compressing.
        return cls(zlib.compress(text, 1, min(max(len(text).bit_length(), 10), zlib.MAX_WBITS)))


class RowMissing(LookupError):
    def __init__(self, shard: Shard, position: int) -> None:
        super().__init__(f"The stored result {position} of {shard.id} is missing from the results table.")


class Rows:
    def __init__(self, client: "DynamoDBClient", table: str, objects: Objects, bucket: str) -> None:
        self._client, self._table, self._objects, self._bucket = client, table, objects, bucket

    def put(self, shard_id: str, epoch: int, flush: int, texts: Mapping[int, bytes], ttl: int) -> None:
        """Store result lines. Those too long for one write unit share a pack in S3, where that is cheaper."""
        bodies = {position: Row.of(text).body for position, text in texts.items()}
        extra_units = {position: (len(body) + ROW_OVERHEAD) // 1024 for position, body in bodies.items()}
        use_pack = sum(extra_units.values()) > PACK_PRICE
        pack_name, pack, writes = f"{epoch}-{flush}", bytearray(), []
        for position, body in bodies.items():
            row: dict[str, Any] = {
                "pk": {"S": shard_id},
                "sk": {"S": f"{position:04d}#{epoch:06d}"},
                "format": {"N": str(ROW_FORMAT)},
                "ttl": {"N": str(ttl)},
            }
            if use_pack and extra_units[position]:
                row["pack"] = {"S": f"{pack_name} {len(pack)} {len(body)}"}
                pack += body
            else:
                row["body"] = {"B": body}
            writes.append({"PutRequest": {"Item": row}})
        if pack:
            self._objects.write(self._pack(_pack_name(shard_id, pack_name)), bytes(pack))
        write_all(self._client, self._table, writes, "store results")

    def erase(self, shard_id: str) -> int:
        """Returns how many rows there were. Their packs go with the batch's other objects."""
        return delete_partition(self._client, self._table, shard_id)

    def texts(self, shard: Shard, wanted: int = -1) -> Iterator[bytes]:
        """The result lines, by position, that the shard's record counts as done and that have a bit in `wanted`."""
        return (zlib.decompress(row.body) for row in self._fetched(shard, wanted & shard.done))

    def measured(self, shard: Shard) -> Iterator[tuple[int, Row]]:
        """The same for a whole shard, as the size of each line and a small row to give to `opened` later."""
        for row in self._fetched(shard, shard.done):
            is_large = row.pack and len(row.body) > LARGEST_CARRIED
            yield len(zlib.decompress(row.body)), Row(b"", row.pack) if is_large else Row(row.body)

    def opened(self, rows: Sequence[Row]) -> Iterator[bytes]:
        filled = read_ahead(self._filled, rows, LARGE_AT_ONCE) if any(row.pack for row in rows) else rows
        return (zlib.decompress(row.body) for row in filled)

    def _fetched(self, shard: Shard, wanted: int) -> Iterator[Row]:
        rows = self._committed(shard, wanted) if wanted else []
        if shard.tally.size >= WHOLE_PACKS_BELOW * shard.tally.lines:
            return read_ahead(self._filled, rows, LARGE_AT_ONCE)
        spans: dict[str, tuple[int, int]] = {}  # of each pack, from the first wanted row to the end of the last
        for name, offset, length in (row.pack for row in rows if row.pack):
            first, end = spans.get(name, (offset, offset))
            spans[name] = min(first, offset), max(end, offset + length)
        wholes = (Row(b"", (name, first, end - first)) for name, (first, end) in spans.items())
        pieces = dict(zip(spans, read_ahead(self._filled, wholes, 8), strict=True))

        def cut_out(name: str, offset: int, length: int) -> bytes:
            start = offset - spans[name][0]
            return pieces[name].body[start : start + length]

        return (Row(cut_out(*row.pack), row.pack) if row.pack else row for row in rows)

    def _committed(self, shard: Shard, wanted: int) -> list[Row]:
        places = list(positions(wanted))
        pages = query(
            self._client,
            TableName=self._table,
            KeyConditionExpression="pk = :shard AND sk BETWEEN :first AND :end",
            ExpressionAttributeValues={
                ":shard": {"S": shard.id},
                ":first": {"S": f"{places[0]:04d}"},
                ":end": {"S": f"{places[-1] + 1:04d}"},
            },
            ProjectionExpression="sk, #format, #body, #pack",
            ExpressionAttributeNames={f"#{name}": name for name in ("format", "body", "pack")},
            ConsistentRead=True,
        )
        # Of several rows for one line, the last is the committed one: no later claim had the line.
        items = {int(item["sk"]["S"][:4]): item for page in pages for item in page}
        if missing := [position for position in places if position not in items]:
            raise RowMissing(shard, missing[0])
        return [_row(shard.id, items[position]) for position in places]

    def _filled(self, row: Row) -> Row:
        return Row(self._objects.read(self._pack(row.pack[0]), row.pack[1:]), row.pack) if row.pack else row

    def _pack(self, name: str) -> Location:
        return Location(self._bucket, f"batches/{name}")


def _pack_name(shard_id: str, flush: str) -> str:
    return f"{shard_id}.packs/{flush}"


def _row(shard_id: str, item: Item) -> Row:
    if (written := int(item["format"]["N"])) > ROW_FORMAT:
        raise UnknownFormat(f"A result of {shard_id}", written, ROW_FORMAT)
    if "body" in item:
        return Row(b64decode(item["body"]["B"]))
    flush, offset, length = item["pack"]["S"].split()
    return Row(b"", (_pack_name(shard_id, flush), int(offset), int(length)))
