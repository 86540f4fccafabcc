import random
import zlib

import msgspec
import pytest

from headrace.batches.results.rows import RowMissing, Rows, Stored
from headrace.batches.shards.shard import Shard, Tally, bits
from headrace.store.clients import Busy


def shard_of(texts):
    tally = Tally(completed=len(texts), size=sum(map(len, texts.values())))
    return Shard("batch_1/shards/0-0", 1000, 0, done=bits(texts), tally=tally)


def store(stack, texts, epoch=1, flush=1):
    Rows(stack).put("batch_1/shards/0-0", epoch, flush, texts, ttl=2_000_000_000)


def packs(stack):
    return stack.client("s3").list_objects_v2(Bucket=stack.settings.data_bucket)["KeyCount"]


@pytest.mark.parametrize(
    ("size", "count", "in_packs"), [(100, 60, 0), (2047, 60, 0), (2048, 8, 0), (2048, 9, 1), (500_000, 3, 1)]
)
def test_results_come_back_whole_from_rows_or_from_a_pack(stack, size, count, in_packs):
    texts = {position * 7: random.Random(position).randbytes(size) for position in range(count)} | {999: b"short"}
    store(stack, texts)
    assert list(Rows(stack).texts(shard_of(texts))) == list(texts.values())
    assert list(Rows(stack).texts(shard_of(texts), bits([7, 14]))) == list(texts.values())[1:3]
    sizes, rows = zip(*Rows(stack).measured(shard_of(texts)), strict=True)
    assert (list(sizes), list(Rows(stack).opened(rows))) == ([*map(len, texts.values())], [*texts.values()])
    assert max(len(row.body) for row in rows) < 2100
    assert packs(stack) == in_packs


def test_what_a_rows_results_have_in_common_is_stored_once(stack):
    common = random.Random(0).randbytes(1000)
    store(stack, {position: b"%d" % position + common for position in range(50)})
    (row,) = stack.client("dynamodb").scan(TableName="test-results")["Items"]
    assert len(row["results"]["B"]) < 4000


def test_a_result_that_an_earlier_release_had_gathered_still_opens(stack):
    gathered = msgspec.msgpack.encode([(zlib.compress(b"old"), None, None)])
    assert list(Rows(stack).opened(msgspec.msgpack.decode(gathered, type=list[Stored]))) == [b"old"]


def test_a_stale_workers_late_rows_are_never_read(stack):
    store(stack, {1: b"committed"}, epoch=10)
    store(stack, {0: b"stale", 1: b"stale", 2: b"stale"}, epoch=9)
    assert list(Rows(stack).texts(shard_of({1: b"committed"}))) == [b"committed"]


def test_a_row_of_format_1_gives_way_to_a_later_claims(stack):
    for position in (3, 7):
        item = {"pk": {"S": "batch_1/shards/0-0"}, "sk": {"S": f"{position:04d}#000001"}, "format": {"N": "1"}}
        stack.client("dynamodb").put_item(TableName="test-results", Item=item | {"body": {"B": zlib.compress(b"old")}})
    store(stack, {7: b"new"}, epoch=2)
    assert list(Rows(stack).texts(shard_of({3: b"old", 7: b"new"}))) == [b"old", b"new"]
    assert Rows(stack).erase("batch_1/shards/0-0") == 3


def test_neighbours_of_one_flush_share_a_row_and_a_later_flush_leaves_it_alone(stack):
    texts = {position: b"%d" % position for position in range(1000)}
    store(stack, {position: text for position, text in texts.items() if position % 2}, flush=9)
    store(stack, {position: text for position, text in texts.items() if not position % 2}, flush=10)
    assert stack.client("dynamodb").scan(TableName="test-results")["Count"] == 40
    assert list(Rows(stack).texts(shard_of(texts))) == list(texts.values())
    assert list(Rows(stack).texts(shard_of(texts), bits([49, 50, 999]))) == [b"49", b"50", b"999"]
    assert Rows(stack).erase("batch_1/shards/0-0") == 1000
    assert stack.client("dynamodb").scan(TableName="test-results")["Count"] == 0


def test_a_committed_row_that_is_gone_is_a_fault_and_not_a_shifted_answer(stack):
    store(stack, {1: b"one"})
    with pytest.raises(RowMissing):
        next(Rows(stack).texts(shard_of({0: b"zero", 1: b"one"})))


def test_unprocessed_rows_are_written_again_and_never_dropped_in_silence(stack, monkeypatch):
    client, texts = stack.client("dynamodb"), {position: b"%d" % position for position in range(0, 2000, 50)}
    write = client.batch_write_item

    def write_ten(RequestItems):
        ((table, writes),) = RequestItems.items()
        assert len(writes) <= 25
        write(RequestItems={table: writes[:10]})
        return {"UnprocessedItems": {table: writes[10:]} if writes[10:] else {}}

    monkeypatch.setattr(client, "batch_write_item", write_ten)
    store(stack, texts)
    assert list(Rows(stack).texts(shard_of(texts))) == list(texts.values())
    monkeypatch.setattr(client, "batch_write_item", lambda RequestItems: {"UnprocessedItems": RequestItems})
    with pytest.raises(Busy):
        store(stack, texts)
