"""Results in DynamoDB. A row holds those of one flush that lie in one block of a shard's positions.

So the faster a model answers, the fewer writes a line costs, and a page of results still reads little that it does
not want. A row's sort key is `BLOCK#EPOCH#FLUSH#COUNT`, with the writing claim's epoch, so none is ever overwritten.
A row is compressed as a whole, since its results have much in common. In a pack, each result is compressed by itself.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

import msgspec

from headrace.batches.shards.shard import Shard, positions
from headrace.store import formats
from headrace.store.dynamodb import Item, delete_partition, query, write_all
from headrace.store.read_ahead import read_ahead
from headrace.store.records import Location, UnknownFormat
from headrace.store.stack import Stack

ROW_FORMAT = 3
BLOCK = 50  # positions; part of the format
TEXT_PER_UNIT = 2048  # bytes that about fill a write unit, once compressed
PACK_PRICE = 8  # one S3 PUT costs as much as this many write units, of 1 KB each
WHOLE_PACKS_BELOW = 64 << 10  # the mean result size up to which all of a shard's packs fit in memory
LARGEST_CARRIED = 32 << 10  # a longer one is worth a request of its own
LARGE_AT_ONCE = 4
PACKS_AT_ONCE = 8

# By position: the size of a result's text, and the result or its offset and length in the flush's pack.
_Entries = dict[int, tuple[int, bytes | tuple[int, int]]]
_decode_entries = msgspec.msgpack.Decoder(_Entries).decode


class Stored(NamedTuple):
    """A result line."""

    body: bytes  # compressed unless it is plain, and empty while it is only in its pack
    pack: tuple[str, int, int] | None = None  # the pack's name, and an offset and length in it
    size: int | None = None  # of its text, where its row says, which spares `measured` unpacking it
    is_plain: bool = False

    @classmethod
    def of(cls, text: bytes) -> "Stored":
        return cls(text, None, len(text), True)

    @property
    def text(self) -> bytes:
        return self.body if self.is_plain else zlib.decompress(self.body)


class RowKey(NamedTuple):
    block: int
    epoch: int
    flush: int
    results: int

    @classmethod
    def read(cls, sort_key: str) -> "RowKey":
        return cls(*map(int, formats.row_key(sort_key).split("#")))

    def __str__(self) -> str:
        return f"{self.block:04d}#{self.epoch:06d}#{self.flush}#{self.results}"


class RowMissing(LookupError):
    def __init__(self, shard: Shard, position: int) -> None:
        super().__init__(f"The stored result {position} of {shard.id} is missing from the results table.")


class Rows:
    def __init__(self, stack: Stack) -> None:
        self._client, self._table = stack.client("dynamodb"), stack.settings.results_table
        self._objects, self._bucket = stack.objects, stack.settings.data_bucket

    def put(self, shard_id: str, epoch: int, flush: int, texts: Mapping[int, bytes], ttl: int) -> None:
        """Store result lines. Those too long for one write unit share a pack in S3, where that looks cheaper."""
        use_pack, pack = sum(len(text) // TEXT_PER_UNIT for text in texts.values()) > PACK_PRICE, bytearray()
        blocks: defaultdict[int, _Entries] = defaultdict(dict)
        for position, text in texts.items():
            if use_pack and len(text) >= TEXT_PER_UNIT:
                body = zlib.compress(text, 1)
                blocks[_block_of(position)][position] = len(text), (len(pack), len(body))
                pack += body
            else:
                blocks[_block_of(position)][position] = len(text), text
        if pack:
            self._objects.write(self._pack(_pack_name(shard_id, epoch, flush)), bytes(pack))
        rows = (
            {
                "pk": {"S": shard_id},
                "sk": {"S": str(RowKey(block, epoch, flush, len(entries)))},
                "format": {"N": str(ROW_FORMAT)},
                "ttl": {"N": str(ttl)},
                "results": {"B": zlib.compress(msgspec.msgpack.encode(entries), 1)},
            }
            for block, entries in blocks.items()
        )
        write_all(self._client, self._table, [{"PutRequest": {"Item": row}} for row in rows], "store results")

    def erase(self, shard_id: str) -> int:
        """Returns how many results there were. Their packs go with the batch's other objects."""
        return sum(RowKey.read(key).results for key in delete_partition(self._client, self._table, shard_id))

    def texts(self, shard: Shard, wanted: int = -1) -> Iterator[bytes]:
        """The result lines, by position, that the shard's record counts as done and that have a bit in `wanted`."""
        return (result.text for result in self._fetched(shard, wanted & shard.done))

    def measured(self, shard: Shard) -> Iterator[tuple[int, Stored]]:
        """The same for a whole shard, as the size of each line and something small to give to `opened` later."""
        for result in self._fetched(shard, shard.done):
            size = result.size or len(result.text)
            if result.pack:
                result = Stored(b"", result.pack) if len(result.body) > LARGEST_CARRIED else Stored(result.body)
            yield size, result

    def opened(self, results: Sequence[Stored]) -> Iterator[bytes]:
        filled = read_ahead(self._filled, results, LARGE_AT_ONCE) if any(each.pack for each in results) else results
        return (result.text for result in filled)

    def _fetched(self, shard: Shard, wanted: int) -> Iterator[Stored]:
        results = self._committed(shard, wanted) if wanted else []
        if shard.tally.size >= WHOLE_PACKS_BELOW * shard.tally.lines:
            return read_ahead(self._filled, results, LARGE_AT_ONCE)
        spans: dict[str, tuple[int, int]] = {}  # of each pack, from the first wanted result to the end of the last
        for name, offset, length in (result.pack for result in results if result.pack):
            first, end = spans.get(name, (offset, offset))
            spans[name] = min(first, offset), max(end, offset + length)
        wholes = (Stored(b"", (name, first, end - first)) for name, (first, end) in spans.items())
        pieces = dict(zip(spans, read_ahead(self._filled, wholes, PACKS_AT_ONCE), strict=True))

        def cut_out(name: str, offset: int, length: int) -> bytes:
            start = offset - spans[name][0]
            return pieces[name].body[start : start + length]

        return (Stored(cut_out(*it.pack), it.pack, it.size) if it.pack else it for it in results)

    def _committed(self, shard: Shard, wanted: int) -> list[Stored]:
        places = list(positions(wanted))
        pages = query(
            self._client,
            TableName=self._table,
            KeyConditionExpression="pk = :shard AND sk BETWEEN :first AND :end",
            ExpressionAttributeValues={
                ":shard": {"S": shard.id},
                ":first": {"S": f"{_block_of(places[0]):04d}"},
                ":end": {"S": f"{places[-1] + 1:04d}"},
            },
            ConsistentRead=True,
        )
        found: dict[int, Stored] = {}
        # Of several results for one line, that of the last claim is the committed one: no later claim had the line.
        for _, results in sorted((_read(shard.id, row, wanted) for page in pages for row in page), key=itemgetter(0)):
            found |= results
        if missing := [position for position in places if position not in found]:
            raise RowMissing(shard, missing[0])
        return [found[position] for position in places]

    def _filled(self, result: Stored) -> Stored:
        pack = result.pack
        return Stored(self._objects.read(self._pack(pack[0]), pack[1:]), pack, result.size) if pack else result

    def _pack(self, name: str) -> Location:
        return Location(self._bucket, f"batches/{name}")


def _block_of(position: int) -> int:
    return position - position % BLOCK


def _pack_name(shard_id: str, epoch: int, flush: int) -> str:
    return f"{shard_id}.packs/{epoch}-{flush}"


def _read(shard_id: str, row: Item, wanted: int) -> tuple[int, dict[int, Stored]]:
    """A row's epoch, and its wanted results by position."""
    if (written := int(row["format"]["N"])) > ROW_FORMAT:
        raise UnknownFormat(f"A result of {shard_id}", written, ROW_FORMAT)
    row = formats.row_of_format_1(row) if written == 1 else row
    key = RowKey.read(row["sk"]["S"])
    pack = _pack_name(shard_id, key.epoch, key.flush)
    as_one = written > 2  # before, each result was compressed and the row was not
    entries = _decode_entries(zlib.decompress(row["results"]["B"]) if as_one else row["results"]["B"])
    return key.epoch, {
        position: Stored(held, None, size, as_one) if isinstance(held, bytes) else Stored(b"", (pack, *held), size)
        for position, (size, held) in entries.items()
        if wanted >> position & 1
    }
