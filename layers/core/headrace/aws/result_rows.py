"""Results in DynamoDB: one row per line, keyed by shard, position and the writing claim's epoch."""

import zlib
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, Any

from headrace.aws.dynamodb import Item, delete_partition, query, write_all
from headrace.aws.read_ahead import read_ahead
from headrace.aws.s3 import Objects
from headrace.domain.files import Location
from headrace.domain.records import FORMAT, UnknownFormat
from headrace.domain.shards import Shard, positions

if TYPE_CHECKING:
    from mypy_boto3_dynamodb import DynamoDBClient

ROW_OVERHEAD = 100  # bytes of keys and attribute names
PACK_PRICE = 8  # one S3 PUT costs as much as this many write units, of 1 KB each
WHOLE_PACKS_BELOW = 64 << 10  # the mean result size up to which all of a cut's packs fit in memory

Found = tuple[Item, Mapping[str, bytes]]  # a row, and the packs that have been fetched whole


def _fetches_whole_packs(shard: Shard) -> bool:
    return shard.tally.size < WHOLE_PACKS_BELOW * shard.tally.lines


class RowMissing(LookupError):
    def __init__(self, shard: Shard, position: int) -> None:
        super().__init__(f"The stored result {position} of {shard.id} is missing from the results table.")


class Rows:
    def __init__(self, client: "DynamoDBClient", table: str, objects: Objects, bucket: str) -> None:
        self._client, self._table, self._objects, self._bucket = client, table, objects, bucket

    def put(self, shard_id: str, epoch: int, flush: int, texts: Mapping[int, bytes], ttl: int) -> None:
        """Store result lines. Those too long for one write unit share a pack in S3, where that is cheaper."""
        bodies = {position: zlib.compress(text, 1) for position, text in texts.items()}
        extra_units = {position: (len(body) + ROW_OVERHEAD) // 1024 for position, body in bodies.items()}
        use_pack = sum(extra_units.values()) > PACK_PRICE
        pack_name, pack, writes = f"{epoch}-{flush}", bytearray(), []
        for position, body in bodies.items():
            row: dict[str, Any] = {
                "pk": {"S": shard_id},
                "sk": {"S": f"{position:04d}#{epoch:06d}"},
                "format": {"N": str(FORMAT)},
                "ttl": {"N": str(ttl)},
            }
            if use_pack and extra_units[position]:
                row["pack"] = {"S": f"{pack_name} {len(pack)} {len(body)}"}
                pack += body
            else:
                row["body"] = {"B": body}
            writes.append({"PutRequest": {"Item": row}})
        if pack:
            self._objects.write(self._pack(shard_id, pack_name), bytes(pack))
        write_all(self._client, self._table, writes, "store results")

    def erase(self, shard_id: str) -> int:
        """Returns how many rows there were. Their packs go with the batch's other objects."""
        return delete_partition(self._client, self._table, shard_id)

    def texts(self, shard: Shard, first: int = 0) -> Iterator[bytes]:
        """The result line of each position from `first` on that the shard's record counts as done."""
        rows = self._committed(shard, first)
        bodies = map(self._body, rows) if _fetches_whole_packs(shard) else read_ahead(self._body, rows, 8)
        return map(zlib.decompress, bodies)

    def _committed(self, shard: Shard, first: int) -> Iterator[Found]:
        rows = groupby(self._rows(shard, first), key=lambda pair: int(pair[0]["sk"]["S"][:4]))
        for position in positions(shard.done >> first << first):
            # Of several rows for one line, the last is the committed one: no later claim had the line.
            attempts = next((list(group) for found, group in rows if found == position), None)
            if not attempts:
                raise RowMissing(shard, position)
            yield attempts[-1]

    def _rows(self, shard: Shard, first: int) -> Iterator[Found]:
        packs: dict[str, bytes] = {}
        for page in query(
            self._client,
            TableName=self._table,
            KeyConditionExpression="pk = :shard AND sk >= :first",
            ExpressionAttributeValues={":shard": {"S": shard.id}, ":first": {"S": f"{first:04d}"}},
            ConsistentRead=True,
        ):
            names = list({row["pack"]["S"].split()[0] for row in page if "pack" in row} - packs.keys())
            if names and _fetches_whole_packs(shard):
                contents = read_ahead(self._objects.read, (self._pack(shard.id, name) for name in names), 8)
                packs.update(zip(names, contents, strict=True))
            yield from ((row, packs) for row in page)

    def _body(self, found: Found) -> bytes:
        row, packs = found
        if (written := int(row["format"]["N"])) > FORMAT:
            raise UnknownFormat(f"A result of {row['pk']['S']}", written)
        if "body" in row:
            return bytes(row["body"]["B"])
        name, *span = row["pack"]["S"].split()
        offset, length = map(int, span)
        if name in packs:
            return packs[name][offset : offset + length]
        return self._objects.read(self._pack(row["pk"]["S"], name), (offset, length))

    def _pack(self, shard_id: str, name: str) -> Location:
        return Location(self._bucket, f"batches/{shard_id}.packs/{name}")
